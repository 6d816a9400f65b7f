# @package _global_
# The whole system: a league on remote runners with their own game servers, and parallel evaluation.
defaults:
  - override /self_play: league

env:
  backend: server
self_play:
  scripted_share: 0.4
resources:
  runners: 2
  evaluation_runners: 1
stop:
  minutes: 30
