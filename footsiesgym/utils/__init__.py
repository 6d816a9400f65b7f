"""Utilities that are independent of any game."""
