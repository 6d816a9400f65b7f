# @package _global_
# Self-play with none of the default recipe's reward shaping or training-only settings: the baseline.
defaults:
  - footsies_quick

env:
  max_t: 4000
algorithm:
  timeout_cost: 0.0
  entropy: 0.01
  entropy_decay_to: 1.0
self_play:
  scripted_share: 0.0
