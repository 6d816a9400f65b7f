"""The stand-in: a mock Unity player with a few small scenes."""
