# @package _global_
# Trains the champion that ships in the package: sparring, larger and for longer.
defaults:
  - footsies_sparring

model:
  hidden: [192, 192]
algorithm:
  games: 1024
  minibatch: 4096
  lr: 1.2e-3
  entropy_decay_to: 0.3
self_play:
  exploiter_steps: 10_000_000
resources:
  runners: 0
  threads: 1
stop:
  env_steps: 560_000_000
logging:
  snapshot_seconds: 600
  evaluation_seconds: 300
