"""Turns a game's observations into network inputs, following the game's `Hints`."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space
from torch import Tensor, nn

from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError
from footsiesgym.hints import Magnifier, Mirror
from models.architecture import Architecture


class ObservationPreprocessor(nn.Module):
    """Mirrors and scales the features, then appends feature bins and the recent actions.

    It is the identity unless the architecture enables a hint that the game offers.

    Attributes:
        space: the space of its outputs.
        history_length: how many of a seat's recent actions it appends.
        history_size: the total width of their one-hot encodings.
    """

    affine_table: Tensor  # [is_mirrored, 2 × feature]: the scales, then the shifts
    bin_centers: Tensor

    def __init__(self, architecture: Architecture, spec: GameSpec) -> None:
        super().__init__()
        hints = spec.hints
        mirror = hints.mirror if architecture.mirror else None
        magnifier = hints.magnifier if architecture.magnify else None
        self.history_length = hints.pending_actions if architecture.pending_actions else 0
        self.history_size = self.action_count = 0
        self.space: Space[Any] = spec.observation_space
        self.is_identity = not (mirror or magnifier or self.history_length)
        if self.is_identity:
            return
        mirror = mirror or Mirror(flag=0, negated=(), toggled=())
        magnifier = magnifier or Magnifier(measured=0, first_mark=0, spacing=1, marks=0)
        feature_count, self.action_count = _check_hints(spec, mirror, magnifier)
        self.history_size = self.history_length * self.action_count
        self.space = Box(-np.inf, np.inf, (feature_count + magnifier.marks + self.history_size,))
        self._side_feature, self._binned_feature = mirror.flag, magnifier.measured
        self._bin_slope = 1 / magnifier.spacing
        tables = {
            "affine_table": _build_affine_table(feature_count, mirror, magnifier),
            "bin_centers": magnifier.first_mark + magnifier.spacing * np.arange(magnifier.marks),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table).float(), persistent=False)

    def forward(self, observations: Any, action_history: Tensor | None = None) -> Any:
        """Return the network inputs [batch, ...].

        Args:
            observations: [batch, ...] in the game's observation space.
            action_history: [batch, history_size], from `push_actions`. Zero at an episode's start.
        """
        if self.is_identity:
            return observations
        observations = observations.float()
        is_mirrored = (observations[:, self._side_feature] == 0).long()
        scale, shift = self.affine_table.index_select(0, is_mirrored).chunk(2, dim=1)
        parts = [torch.addcmul(shift, observations, scale)]
        if self.bin_centers.shape[0]:
            offsets = observations.narrow(1, self._binned_feature, 1) - self.bin_centers
            parts.append((offsets * self._bin_slope).clamp(-1, 1))
        if action_history is not None:
            parts.append(action_history)
        return torch.cat(parts, dim=1)

    def push_actions(self, action_history: Tensor, actions: Tensor) -> Tensor:
        """Return the history with the one-hot of `actions` [batch] first, and without its last."""
        shifted = nn.functional.pad(action_history, (self.action_count, -self.action_count))
        return shifted.scatter_(1, actions.unsqueeze(1), 1.0)


def _check_hints(spec: GameSpec, mirror: Mirror, magnifier: Magnifier) -> tuple[int, int]:
    """Return the numbers of features and of actions, if the hints fit the spaces."""
    observations, actions = spec.observation_space, spec.action_space
    is_flat = isinstance(observations, Box) and len(observations.shape) == 1
    if not (is_flat and observations.shape and isinstance(actions, Discrete)):
        raise InputError(
            f"A game's hints need a flat Box of observations and Discrete actions, which "
            f"{spec.name} lacks. Leave them out of its GameSpec."
        )
    named = {mirror.flag, *mirror.negated, *mirror.toggled, magnifier.measured, *magnifier.gains}
    if missing := named - set(range(observations.shape[0])):
        raise InputError(f"The hints of {spec.name} name feature {min(missing)}, which it lacks.")
    return observations.shape[0], int(actions.n)


def _build_affine_table(feature_count: int, mirror: Mirror, magnifier: Magnifier) -> np.ndarray:
    scale, shift = np.ones((2, feature_count)), np.zeros((2, feature_count))
    scale[1, [*mirror.negated, *mirror.toggled]] = -1
    shift[1, list(mirror.toggled)] = 1
    for feature, gain in magnifier.gains.items():
        scale[:, feature] *= gain
        shift[:, feature] *= gain
    return np.concatenate([scale, shift], axis=1)
