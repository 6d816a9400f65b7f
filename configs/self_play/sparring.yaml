# pfsp's settings, and an exploiter whose episodes the main agent also learns from, online.
defaults:
  - pfsp

name: sparring
latest_share: 0.7
freeze_steps: 20_000_000
exploiter_share: 0.5         # fraction of all episodes
exploiter_steps: 6_000_000   # env steps of the run, after which it is reset to the main agent's weights
exploiter_lr: 1.0e-3
exploiter_entropy: 0.02
