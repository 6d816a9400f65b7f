"""The rendering of Footsies."""
