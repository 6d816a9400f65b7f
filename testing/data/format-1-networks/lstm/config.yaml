format_version: 1
env:
  name: footsies
  backend: null
  threads: 1
  launch_binaries: true
  host: localhost
  port: null
  ports: null
  evaluation_ports: null
  evaluation: false
  server_timeout: 30.0
  platform: linux
  headless: true
  binary_path: null
  max_t: 600
  frame_skip: 4
  action_delay: 8
  use_special_charge_action: false
  action_slots: 7
  win_reward_scaling_coeff: 1.0
  guard_break_reward: 0.0
  use_reward_budget: false
  varied_starts: 0.7
algorithm:
  name: ppo
  games: 8
  steps: 32
  epochs: 1
  minibatch: 64
  lr: 0.02
  lr_decay_to: 0.05
  entropy: 0.12
  entropy_decay_to: 0.35
  gamma: 0.995
  gae_lambda: 0.95
  clip: 0.2
  value_weight: 4.0
  max_grad_norm: 0.5
  timeout_cost: 0.0
  step_cost: 0.001
  magnet_kl: 0.3
  magnet_rate: 0.01
model:
  name: lstm
  hidden:
  - 6
  memory: 5
  mirror: true
  magnify: true
  pending_actions: true
  precision: auto
self_play:
  name: latest
  scripted_share: 0.15
  scripted:
  - random
resources:
  runners: 0
  learners: 0
  evaluation_runners: 0
  threads: 1
  device: auto
  address: null
stop:
  minutes: null
  env_steps: 2048
logging:
  checkpoint_seconds: 60.0
  snapshot_seconds: 30.0
  evaluation_seconds: 60.0
  evaluation_games: 0
  final_games: 0
  wandb: null
  callbacks: []
seed: 0
start_from: null
