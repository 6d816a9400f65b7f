"""Numba functions that the kernels of several games inline."""
