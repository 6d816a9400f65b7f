"""A policy head that scores each legal action from its features."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import Tensor, nn

from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError


class ActionScoringHead(nn.Module):
    """An MLP that is applied to each action candidate.

    The candidates of one observation share a context vector, which the rest of the network
    computes from the other observations, and which is added to the first layer.

    It computes in fp32: the number of candidates differs at every call, and for bf16 oneDNN
    compiles and caches code for each size.
    """

    scale: Tensor

    def __init__(self, spec: GameSpec, widths: Sequence[int]) -> None:
        super().__init__()
        self.key, upper_bounds = _find_action_features(spec)
        self.context_size = widths[0]
        self.register_buffer("scale", torch.from_numpy(1 / np.maximum(upper_bounds[1:], 1)).float())
        self.categories = nn.Parameter(torch.empty(int(upper_bounds[0]) + 1, widths[0]))
        self.amounts = nn.Linear(len(upper_bounds) - 1, widths[0], bias=False)
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise([*widths, 1]))

    def reset_parameters(self) -> None:
        """Initialize the policy close to uniform."""
        nn.init.normal_(self.categories, std=0.5)
        nn.init.normal_(self.amounts.weight, std=0.5)
        layer: Any
        for layer in self.layers:
            nn.init.orthogonal_(layer.weight, 0.01 if layer is self.layers[-1] else 2**0.5)
            nn.init.zeros_(layer.bias)

    def drop_action_features(self, observations: dict[str, Any]) -> dict[str, Any]:
        """Return the observations, or their spaces, that the encoder receives."""
        return {key: part for key, part in observations.items() if key != self.key}

    def forward(self, observations: dict[str, Tensor], context: Tensor) -> Tensor:
        """Return logits [batch, action] from `context` [batch, context_size]. Illegal: 0."""
        candidates = observations[self.key]
        batch_size, action_count = candidates.shape[:2]
        rows, actions = candidates[:, :, 0].nonzero(as_tuple=True)
        features = candidates.flatten(0, 1).index_select(0, rows * action_count + actions)
        hidden = context.contiguous().index_select(0, rows)
        hidden = hidden + self.categories.index_select(0, features[:, 0].long())
        hidden = torch.addmm(hidden, features[:, 1:] * self.scale, self.amounts.weight.T)
        for layer in self.layers:
            hidden = layer(hidden.relu_())
        logits = context.new_zeros(action_count, batch_size)
        return logits.index_put_((actions, rows), hidden[:, 0]).T


def _find_action_features(spec: GameSpec) -> tuple[str, np.ndarray]:
    """Return their key in the observations, and the upper bound of each feature."""
    key, observations = spec.hints.action_features, spec.observation_space
    if key is None:
        raise InputError(f"{spec.name} does not describe its actions. Leave out model.scorer.")
    has_other_keys = isinstance(observations, Dict) and len(observations) > 1
    candidates = observations.get(key) if has_other_keys else None  # type: ignore[attr-defined]
    if not (
        isinstance(candidates, Box)
        and isinstance(spec.action_space, Discrete)
        and candidates.shape[:-1] == (spec.action_space.n,)
        and candidates.is_bounded()
    ):
        raise InputError(
            f"The action_features of {spec.name} need Discrete actions, and a Dict of observations "
            f"that has the state, and under {key!r} a bounded Box with a row for each action."
        )
    return key, candidates.high.max(axis=0)
