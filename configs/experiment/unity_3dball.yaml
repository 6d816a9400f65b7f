# @package _global_
# Unity's 3DBall, which needs little exploration.
defaults:
  - override /env: unity

env:
  env_id: 3DBall
algorithm:
  lr: 3.0e-4
  entropy: 0.001
