# What --debug changes: a few small iterations, in one process and one thread.
algorithm:
  games: 32
  minibatch: 512
resources:
  runners: 0
  learners: 0
  evaluation_runners: 0
  address: null
  threads: 1
stop:
  env_steps: 8192
logging:
  evaluation_games: 0
  final_games: 10
