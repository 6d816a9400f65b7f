"""Evaluation during training, tournaments and their statistics."""
