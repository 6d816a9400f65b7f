"""Losses, advantages, optimizers and the RLlib learners that apply them."""
