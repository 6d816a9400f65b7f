# @package _global_
# An entropy schedule alone. It is higher than the default's, since there is no magnet.
algorithm:
  entropy: 0.2
  entropy_decay_to: 0.5
  magnet_kl: 0.0
