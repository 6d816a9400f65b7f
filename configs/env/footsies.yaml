# @package _global_
# The default recipe. docs/training.md gives the reasons. Evaluation uses none of it.
env:
  name: footsies
  max_t: 600
  varied_starts: null  # 0.7, or 0 on a game server, which cannot set a start state

algorithm:
  minibatch: 2048
  lr: 1.5e-3
  gamma: 0.995       # with a lower discount factor, the agent learns to attack recklessly
  gae_lambda: 0.95   # the critic misses much of what decides an exchange
  value_weight: 4.0
  step_cost: 0.001
  entropy: 0.12
  entropy_decay_to: 0.35
  magnet_kl: 0.3
  magnet_rate: null  # 0.01, or 0 with no magnet

self_play:
  scripted_share: 0.15
  scripted: [random]
