# @package _global_
# Unity's GridWorld, with short episodes and a camera, which needs a display.
defaults:
  - override /env: unity

env:
  env_id: GridWorld
algorithm:
  lr: 3.0e-4
  gamma: 0.9
