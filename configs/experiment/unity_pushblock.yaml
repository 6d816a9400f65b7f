# @package _global_
# Unity's PushBlock, whose reward is sparse and delayed.
defaults:
  - override /env: unity

env:
  env_id: PushBlock
algorithm:
  lr: 3.0e-4
  minibatch: 1024
