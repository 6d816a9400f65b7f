# history's settings, and these. With a win rate x against it, a snapshot is sampled in proportion to
# (1 - x) ** power under `hard`, and to x * (1 - x) under `even`.
defaults:
  - history

name: pfsp
latest_share: 0.5
weighting: hard
power: 2.0
