"""Crossy Road: hop across endless roads, rivers and rails, alone or in a race."""
