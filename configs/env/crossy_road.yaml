# @package _global_
# docs/crossy-road.md has the game's settings. With env.num_players=2 it is a race.
env:
  name: crossy_road
  reward_scale: 0.01

algorithm:
  lr: 2.0e-3
  entropy: 0.02
  gae_lambda: 0.9

self_play:
  scripted_share: 0.0
