# @package _global_
# The default recipe, with half of its episodes against an exploiter that trains concurrently.
defaults:
  - override /self_play: sparring
