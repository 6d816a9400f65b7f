# Against the latest policy, and uniformly sampled past snapshots.
name: history
latest_share: 0.8        # fraction of the episodes that are not against a scripted opponent
freeze_steps: 1_000_000  # env steps between the snapshots that join the pool
pool: []                 # other agents that the pool begins with, such as [other-run@all]
