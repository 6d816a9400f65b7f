# @package _global_
# docs/polyterra.md has the game's settings. Two players on a small map learn fastest.
env:
  name: polyterra
  num_players: 2
  map_size: 11
  lead_reward: 0.001  # if rewarded only for their own scores, both players learn never to attack

model:
  scorer: [64, 32]

algorithm:
  games: 128
  steps: 64
  minibatch: 1024
  lr: 2.0e-3
  entropy: 0.02
  gamma: 0.995
  gae_lambda: 0.9

self_play:
  scripted_share: 0.0

logging:
  evaluation_games: 20
  final_games: 200
