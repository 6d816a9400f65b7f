"""Default seeds that --help shows. This module must not import torch."""

# Not a typical run seed: a best response with its target's seed would share its initial weights.
BEST_RESPONSE_SEED = 1000
