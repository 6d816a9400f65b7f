"""One observation space and one action space for all of a scene's behaviors."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space

from footsiesgym.errors import InputError
from footsiesgym.unity.behaviors import Behavior
from footsiesgym.unity.scene import BehaviorAgents

VECTOR_KEY = "vector"
# The values of a discretized continuous action, in a scene that also has discrete actions.
LEVELS = np.linspace(-1, 1, 9, dtype=np.float32)

type SeatRange = tuple[int, slice]  # an index into [env, seat, ...]: one behavior in one env


class SceneSpaces:
    """Pads differing behaviors to the largest, and appends a one-hot code of the behavior name.

    Attributes:
        branch_sizes: the discrete branches of the action space. Empty if that is a `Box`.
        branch_offsets: the index in an action mask at which each branch starts.
    """

    def __init__(self, layout: Sequence[Behavior]) -> None:
        if len({behavior.cameras for behavior in layout}) > 1:
            raise InputError("To train in one run, all behaviors must have the same cameras.")
        self._cameras = layout[0].cameras
        self._names = sorted({behavior.name for behavior in layout})
        self._max_floats = max(behavior.floats for behavior in layout)
        self._vector_size = self._max_floats + len(self._names) * (len(self._names) > 1)
        self._continuous_size = max(behavior.continuous for behavior in layout)
        sizes_by_branch = itertools.zip_longest(*(b.branches for b in layout), fillvalue=1)
        self._discrete_sizes = list(map(max, sizes_by_branch))
        # Networks have no hybrid distribution, so hybrid scenes discretize continuous actions.
        level_counts = [len(LEVELS)] * self._continuous_size if self._discrete_sizes else []
        self.branch_sizes = self._discrete_sizes + level_counts
        self.branch_offsets = np.cumsum([0, *self.branch_sizes])[:-1]
        has_observations = self._vector_size or self._cameras
        if not (has_observations and (self.branch_sizes or self._continuous_size)):
            raise InputError("The scene's agents need both observations and actions.")

    def create_observation_space(self) -> Space[Any]:
        """Return a `Box`, or a `Dict` if the scene has cameras."""
        spaces = {
            f"camera{index}": Box(0, 255, camera.shape, np.uint8)
            if camera.is_png
            else Box(-np.inf, np.inf, camera.shape)
            for index, camera in enumerate(self._cameras)
        }
        if self._vector_size:
            spaces[VECTOR_KEY] = Box(-np.inf, np.inf, (self._vector_size,))
        return Dict(list(spaces.items())) if self._cameras else spaces[VECTOR_KEY]

    def create_action_space(self) -> Space[Any]:
        """Return a `Discrete` or `MultiDiscrete`, or a `Box` if all actions are continuous."""
        if not (sizes := self.branch_sizes):
            return Box(-1, 1, (self._continuous_size,))
        return Discrete(sizes[0]) if len(sizes) == 1 else MultiDiscrete(sizes)

    def write_observations(self, agents: BehaviorAgents, output: Any, seats: SeatRange) -> None:
        """Write the observations of `agents` into `output` [env, seat, ...], at `seats`."""
        behavior = agents.behavior
        for index, images in enumerate(agents.images):
            output[f"camera{index}"][seats] = images
        if self._vector_size:
            vectors = (output[VECTOR_KEY] if self._cameras else output)[seats]
            vectors[:, : behavior.floats] = agents.vectors
            if self._vector_size > self._max_floats:
                vectors[:, self._max_floats + self._names.index(behavior.name)] = 1

    def write_masks(self, agents: BehaviorAgents, output: np.ndarray) -> None:
        """Write action masks into `output` [seat, action]. A padding branch allows only 0."""
        behavior, source_offset = agents.behavior, 0
        if list(behavior.branches) == self.branch_sizes:
            output[:] = agents.masks
            return
        output[:] = False
        output[:, self.branch_offsets] = True
        for start, size in zip(self.branch_offsets, behavior.branches, strict=False):
            output[:, start : start + size] = agents.masks[:, source_offset : source_offset + size]
            source_offset += size
        output[:, sum(self._discrete_sizes) :][:, : behavior.continuous * len(LEVELS)] = True

    def write_actions(self, actions: np.ndarray, agents: BehaviorAgents) -> None:
        """Write `actions` [seat, branch or continuous action] into `agents.actions`."""
        continuous, discrete = agents.actions
        discrete[:] = actions[:, : discrete.shape[1]]
        if size := continuous.shape[1]:
            values = actions[:, len(self._discrete_sizes) :][:, :size]
            continuous[:] = LEVELS.take(values, mode="clip") if self.branch_sizes else values
