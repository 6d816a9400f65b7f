"""Rendering for any game: images, a window, GIFs and live matches."""
