"""The validated configuration of a training run."""
