# @package _global_
# docs/tee-arena.md has the game's settings.
env:
  name: tee_arena
  damage_reward: 0.05

algorithm:
  minibatch: 2048
  lr: 1.5e-3
  entropy: 0.01
  gae_lambda: 0.9

self_play:
  scripted_share: 0.1
