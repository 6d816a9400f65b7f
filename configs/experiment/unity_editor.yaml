# @package _global_
# The scene that is open in the Unity Editor, which is a single env, so evaluation is disabled.
defaults:
  - override /env: unity

env:
  editor: true
  timeout: 600  # seconds in which to press Play
algorithm:
  games: 1
resources:
  runners: 0
logging:
  evaluation_games: 0
  final_games: 0
