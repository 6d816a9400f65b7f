# @package _global_
# Magnetic mirror descent: each update has a KL penalty toward the policy that sampled the batch.
defaults:
  - footsies_entropy

algorithm:
  proximal_kl: 1.0
