"""RLlib callbacks. Each adds to an iteration's result, for those after it to use."""
