"""The trainers that the benchmark compares."""
