# PPO's settings, and these.
defaults:
  - ppo

name: appo
vtrace_rho: 1.0  # clips a transition's importance ratio in its value target
vtrace_c: 1.0    # clips the importance ratios in the trace of later TD errors
# Samples are one update stale, so PPO's clip range would already clip many ratios.
clip: 0.6
