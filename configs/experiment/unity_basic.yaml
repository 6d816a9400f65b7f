# @package _global_
# Unity's Basic, whose small reward is nearer than its large one.
defaults:
  - override /env: unity

env:
  env_id: Basic
algorithm:
  entropy: 0.03
