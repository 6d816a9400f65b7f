# @package _global_
# A larger network for a longer run.
model:
  hidden: [256, 256]
algorithm:
  lr: 1.5e-3
stop:
  minutes: 10
