# pfsp's settings, and exploiters that train concurrently with the main agent.
defaults:
  - pfsp

name: league
latest_share: 0.35
main_exploiters: 1           # how many train against the current main agent
league_exploiters: 1         # how many train against the whole pool
exploiter_share: 0.4         # fraction of all episodes, split evenly among the exploiters
exploiter_steps: 20_000_000  # env steps of the run, after which an exploiter joins the pool
exploiter_score: 0.7         # win rate against its targets at which it joins earlier
