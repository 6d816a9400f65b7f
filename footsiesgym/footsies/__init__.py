"""The fighting game Footsies."""
