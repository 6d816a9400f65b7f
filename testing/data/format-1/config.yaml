format_version: 1
env:
  name: footsies
  max_t: 200
  frame_skip: 4
  action_delay: 8
  use_special_charge_action: false
  action_slots: 7
  win_reward_scaling_coeff: 1.0
  guard_break_reward: 0.0
  use_reward_budget: false
  backend: embedded
algorithm:
  name: ppo
  games: 32
  steps: 32
  epochs: 1
  minibatch: 512
  lr: 0.003
  lr_decay_to: 0.05
  entropy: 0.03
  entropy_decay_to: 0.15
  gamma: 0.99
  gae_lambda: 0.85
  clip: 0.2
  value_weight: 1.0
  max_grad_norm: 0.5
  timeout_cost: 1.0
model:
  name: mlp
  hidden:
  - 8
  precision: auto
self_play:
  name: latest
  scripted_share: 0.4
  scripted:
  - random
  - random
  - random
  - noop
  - back
  - back
resources:
  runners: 0
  threads: 1
  device: auto
stop:
  minutes: null
  env_steps: 8192
logging:
  checkpoint_seconds: 60.0
  snapshot_seconds: 30.0
  evaluation_seconds: 60.0
  evaluation_games: 0
  final_games: 0
seed: 0
start_from: null
