# The attempts of `footsies exploit`. What is not set here comes from the game's experiment
# below, or else from its default recipe.
experiments:
  footsies: footsies_quick

# Settings of games that change no rule, and so are kept under standard_rules.
units: [reward_scale]

all:
  standard_rules: false  # true resets training-only game settings, such as short rounds
  algorithm:
    gae_lambda: 0.95     # a lower value relies on the critic, which misses small advantages
    lr_decay_to: 0.05
    entropy_decay_to: 0.15
    proximal_kl: 0.0
    magnet_kl: 0.0
    magnet_rate: 0.0
    magnet_period: 0
  logging:
    evaluation_games: 0
    final_games: 0

kinds:
  own weights:
    standard_rules: true
    algorithm: {lr: 1.0e-3, lr_decay_to: 0.3, entropy: 0.02, timeout_cost: 0.0, step_cost: 0.0}
  fresh, patient:
    standard_rules: true
    algorithm: {lr: 3.0e-3, entropy: 0.02, gamma: 0.998, timeout_cost: 0.0, step_cost: 0.0}
  fresh:
    algorithm: {lr: 3.0e-3, entropy: 0.05}
  fresh, exploring:
    algorithm: {lr: 3.0e-3, entropy: 0.1, entropy_decay_to: 0.05}
