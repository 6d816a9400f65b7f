"""The opponent pool and matchmaking."""
