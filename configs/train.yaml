# Later entries take precedence: a game overrides the groups above it, and an experiment overrides all.
defaults:
  - _self_
  - algorithm: ppo
  - model: mlp
  - resources: local
  - env: footsies
  - self_play: latest
  - experiment: null

seed: 0
start_from: null  # an agent, such as my-run@3, whose weights a new run begins with

self_play:
  scripted_share: 0.25  # fraction of the main agent's episodes
  scripted: null        # names, sampled uniformly (repeat one to weight it); null is all that are not held out

# Training ends at whichever limit comes first. With neither, it takes 3 minutes.
stop:
  minutes: null
  env_steps: null

logging:
  checkpoint_seconds: 60  # between checkpoints, from which a run can resume
  snapshot_seconds: 30    # between agent files; the end of the run always gets one
  evaluation_seconds: 60  # between evaluations against the scripted opponents
  evaluation_games: 100   # episodes per opponent; 0 disables these evaluations
  final_games: 1000       # episodes per opponent in the final evaluation; 0 disables it
  wandb: null             # a Weights & Biases project that also receives the metrics
  callbacks: []           # custom RLlib callbacks, such as [mine.py:Watcher]
