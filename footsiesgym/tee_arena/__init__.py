"""A platform shooter on the physics of Teeworlds 0.7. docs/tee-arena.md has the rules."""
