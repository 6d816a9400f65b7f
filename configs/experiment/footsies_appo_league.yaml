# @package _global_
defaults:
  - footsies_ppo_league
  - override /algorithm: appo
