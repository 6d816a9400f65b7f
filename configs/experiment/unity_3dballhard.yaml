# @package _global_
# Unity's 3DBallHard, which hides the ball's velocity.
defaults:
  - override /env: unity
  - override /model: lstm

env:
  env_id: 3DBallHard
algorithm:
  lr: 3.0e-4
  entropy: 0.001
