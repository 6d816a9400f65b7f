# @package _global_
# docs/unity.md has the scene's settings. Each env is a Unity process, so a batch gets several epochs.
env:
  name: unity

model:
  conv: [16, 32]

algorithm:
  games: 2
  steps: 128
  epochs: 8
  minibatch: 128
  lr: 1.0e-3
  entropy: 0.01
  gae_lambda: 0.95

self_play:
  scripted_share: 0.0

logging:
  evaluation_games: 10
  final_games: 50
