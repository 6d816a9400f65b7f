"""Games and scripted opponents on torch tensors, for a GPU. Its modules import torch."""
