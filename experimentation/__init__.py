"""The commands, one thin module each. They import torch and Ray lazily, so that --help is fast."""
