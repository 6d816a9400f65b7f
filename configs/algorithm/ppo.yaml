name: ppo
games: 512              # parallel envs (num_envs), split among the runners
steps: 32               # per env in each batch (rollout_fragment_length)
epochs: 1               # passes over each batch
minibatch: 4096         # transitions per gradient step, approximately: a batch is split evenly
lr: 3.0e-3
lr_decay_to: 0.05       # the fraction of lr that is left at the end of the run
entropy: 0.03           # the weight of the entropy bonus
entropy_decay_to: 0.15
gamma: 0.99
gae_lambda: 0.85
clip: 0.2
value_weight: 1.0
max_grad_norm: 0.5
timeout_cost: 0.0       # truncation penalty for every seat; above 0, a timeout is terminal
step_cost: 0.0          # penalty per env step for every seat
proximal_kl: 0.0        # the weight of the KL divergence from the policy that sampled the batch
magnet_kl: 0.0          # the weight of the KL divergence from the magnet, initially the first weights
magnet_rate: 0.0        # the EMA rate at which the magnet moves toward the latest weights
magnet_period: 0        # iterations between magnet updates; 0 updates it every iteration
