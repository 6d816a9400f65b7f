# @package _global_
# The fastest way to beat fixed opponents. Its agents are easy to exploit.
defaults:
  - footsies_entropy

env:
  max_t: 200
  varied_starts: 0
algorithm:
  timeout_cost: 1.0
  step_cost: 0.0
  lr: 3.0e-3
  gae_lambda: 0.9
  value_weight: 1.0
  entropy: 0.05
  entropy_decay_to: 0.15
self_play:
  scripted_share: 0.6
  # Rounds against random are short, so it is listed more often to balance the env steps.
  scripted: [random, random, random, random, random, random, noop, back]
