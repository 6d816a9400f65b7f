"""Resource planning, Ray clusters and collective operations."""
