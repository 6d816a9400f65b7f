"""Action distributions: what `action_dist_inputs` mean for each kind of action space."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor
from torch.distributions import Normal, kl_divergence

from footsiesgym.errors import InputError
from footsiesgym.players import get_branch_sizes

# Finite, so that an illegal action adds 0 × logit = 0 to an entropy or a KL, and not NaN.
ILLEGAL_LOGIT = -1e9
LOG_STD_RANGE = (-5.0, 2.0)
MIN_UNIFORM = 2.0**-24  # the normal quantile of 0 is infinite


class ActionDistribution(ABC):
    """A batch of distributions over whole actions. Each result is [batch], unless stated."""

    @abstractmethod
    def sample(self, uniforms: Tensor) -> Tensor:
        """Return actions [batch, ...] from `uniforms` [action component, batch] in [0, 1).

        The caller supplies the random numbers, so that the actions do not depend on how a batch
        is split among threads, or on whether this method is compiled.
        """

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of `actions` [batch, ...]."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """Return the entropy in nats."""

    @abstractmethod
    def kl(self, other: Self) -> Tensor:
        """Return the exact KL(self ‖ other) in nats."""


class MultiCategorical(ActionDistribution):
    """An independent categorical distribution for each branch of a discrete action.

    It works on [action, batch], where a softmax over a few actions is vectorized. torch's
    `Categorical` takes 2.5 times as long in a loss and 8 times as long to sample, at 1,024 rows.
    """

    def __init__(self, logits: Tensor, sizes: list[int], shape: tuple[int, ...]) -> None:
        branches = logits.T.split(sizes) if len(sizes) > 1 else [logits.T]
        self._log_probs = [branch.log_softmax(0) for branch in branches]
        self._probs = [log_probs.exp() for log_probs in self._log_probs]
        self._shape = shape

    def sample(self, uniforms: Tensor) -> Tensor:
        indices = []
        for branch_index, probs in enumerate(self._probs):
            cumulative = probs.cumsum(0)
            # Scaled by the rounded total, no threshold selects an action of probability 0.
            indices.append((cumulative <= uniforms[branch_index] * cumulative[-1]).sum(0))
        return torch.stack(indices, 1).view(-1, *self._shape) if self._shape else indices[0]

    def log_prob(self, actions: Tensor) -> Tensor:
        indices = actions.flatten(1).T.split(1) if self._shape else [actions.unsqueeze(0)]
        pairs = zip(self._log_probs, indices, strict=True)
        return _add_terms([log_probs.gather(0, index) for log_probs, index in pairs]).squeeze(0)

    def entropy(self) -> Tensor:
        pairs = zip(self._probs, self._log_probs, strict=True)
        return -_add_terms([torch.linalg.vecdot(*pair, dim=0) for pair in pairs])

    def kl(self, other: Self) -> Tensor:
        triples = zip(self._probs, self._log_probs, other._log_probs, strict=True)
        return _add_terms(
            [torch.linalg.vecdot(p, log_p - log_q, dim=0) for p, log_p, log_q in triples]
        )


class DiagonalGaussian(ActionDistribution):
    """Independent normal components. The inputs are the means, then the log standard deviations."""

    def __init__(self, inputs: Tensor, shape: tuple[int, ...]) -> None:
        self.mean, log_std = inputs.chunk(2, dim=1)
        self.log_std = log_std.clamp(*LOG_STD_RANGE)
        self.normal = Normal(self.mean, self.log_std.exp(), validate_args=False)
        self._shape = shape

    def sample(self, uniforms: Tensor) -> Tensor:
        return self.normal.icdf(uniforms.T.clamp(min=MIN_UNIFORM)).reshape(-1, *self._shape)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.normal.log_prob(actions.reshape(self.mean.shape)).sum(1)

    def entropy(self) -> Tensor:
        return self.normal.entropy().sum(1)

    def kl(self, other: Self) -> Tensor:
        return kl_divergence(self.normal, other.normal).sum(1)


class DistributionFactory:
    """Creates the action distributions of one action space.

    Attributes:
        input_size: the width of `action_dist_inputs`.
        component_count: the number of scalars in one action.
    """

    def __init__(self, space: Any) -> None:
        self.is_continuous = isinstance(space, Box)
        if not self.is_continuous and (
            not isinstance(space, Discrete | MultiDiscrete) or np.any(space.start)
        ):
            raise InputError(
                f"Actions must be Box, or Discrete or MultiDiscrete from 0, not {space}."
            )
        self._space, self._shape = space, space.shape
        self._sizes = [] if self.is_continuous else get_branch_sizes(space)
        self.component_count = math.prod(space.shape)
        self.input_size = sum(self._sizes) or 2 * self.component_count

    def __call__(self, inputs: Tensor, mask: Tensor | None = None) -> ActionDistribution:
        """Return the distribution of `inputs` [batch, input_size], restricted to a bool `mask`."""
        if self.is_continuous:
            return DiagonalGaussian(inputs, self._shape)
        return MultiCategorical(mask_logits(inputs, mask), self._sizes, self._shape)

    def check_mask(self, mask: np.ndarray, batch_size: int) -> None:
        """Raise an `InputError` unless `mask` [batch, input_size] allows an action in each row."""
        if mask.shape != (shape := (batch_size, self.input_size)):
            raise InputError(f"The mask must have shape {shape}, not {mask.shape}.")
        branch_starts = np.cumsum([0, *self._sizes[:-1]])
        if not np.logical_or.reduceat(mask, branch_starts, axis=1).all():
            raise InputError("A mask allows no action. A seat that acts needs at least one.")

    def clip_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return sampled actions within the bounds of the space, as the game must receive them."""
        return actions.clip(self._space.low, self._space.high) if self.is_continuous else actions


def mask_logits(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Return `logits` with ILLEGAL_LOGIT wherever the bool `mask` is False."""
    return logits if mask is None else logits.where(mask, ILLEGAL_LOGIT)


def _add_terms(terms: Iterable[Tensor]) -> Tensor:
    """The built-in `sum` would spend an operation on its initial 0."""
    return functools.reduce(torch.add, terms)
