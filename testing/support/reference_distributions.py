"""Stock torch.distributions, as the reference for the action distributions and the loss."""

from gymnasium.spaces import Box, MultiDiscrete
from torch.distributions import Categorical, Normal


def create_torch_distributions(space, inputs, mask):
    """Return a distribution [batch] for each action component, from `inputs` [batch, input]."""
    if isinstance(space, Box):
        means, log_stds = inputs.T.chunk(2)
        return list(map(Normal, means, log_stds.clamp(-5, 2).exp(), strict=True))
    sizes = space.nvec.flatten().tolist() if isinstance(space, MultiDiscrete) else [space.n]
    return [Categorical(logits=part) for part in inputs.masked_fill(~mask, -1e9).split(sizes, 1)]
