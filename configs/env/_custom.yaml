# @package _global_
# For a custom game. It is likely to be slow, so each batch is trained on for several epochs.
env:
  name: null

algorithm:
  games: 32
  steps: 32
  epochs: 4
  minibatch: 256
  lr: 1.0e-3
  entropy: 0.01
  gae_lambda: 0.95

self_play:
  scripted_share: 0.0

logging:
  evaluation_games: 20
  final_games: 100
