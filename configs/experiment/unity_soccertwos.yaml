# @package _global_
# Unity's SoccerTwos: two against two, also against past snapshots.
defaults:
  - override /env: unity
  - override /self_play: history

env:
  env_id: SoccerTwos
algorithm:
  lr: 3.0e-4
  minibatch: 2048
self_play:
  freeze_steps: 20_000
