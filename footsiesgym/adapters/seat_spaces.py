"""One observation space and one action space for all the seats of a user's env.

A `BatchGame`'s seats share their spaces, so that one network can play them all. The env's
original spaces are kept if all seats have the same ones and a network supports them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from footsiesgym.errors import InputError
from footsiesgym.players import get_branch_sizes


class SeatObservations:
    """Converts each seat's observations to the shared `space`.

    If the original space cannot be kept, they are flattened, zero-padded, and followed by a one-hot
    seat index.
    """

    def __init__(self, seat_spaces: Sequence[Any]) -> None:
        self._seat_spaces = seat_spaces
        first = seat_spaces[0]
        self._is_unchanged = is_supported_space(first) and all(
            space == first for space in seat_spaces
        )
        self.space = first if self._is_unchanged else self._build_padded_space()

    def write(self, arrays: Any, env_index: int, seat: int, observation: Any) -> None:
        """Write one seat's `observation` to `arrays` [env, seat, ...]."""
        if not self._is_unchanged:
            flat: Any = spaces.flatten(self._seat_spaces[seat], observation)
            row = arrays[env_index, seat]
            row[: len(flat)], row[seat - len(self._seat_spaces)] = flat, 1
        elif isinstance(arrays, dict):
            for key, array in arrays.items():
                _write_checked(array, env_index, seat, observation[key])
        else:
            _write_checked(arrays, env_index, seat, observation)

    def _build_padded_space(self) -> Box:
        for space in self._seat_spaces:
            if not space.is_np_flattenable:
                raise InputError(f"Observations must have a fixed size, not {space}. Wrap the env.")
        width = max(map(spaces.flatdim, self._seat_spaces)) + len(self._seat_spaces)
        return Box(-np.inf, np.inf, (width,), np.float32)


class SeatActions:
    """Converts actions from the shared `space` to each seat's space.

    A smaller Discrete space has the extra actions masked. A smaller Box takes the leading values.
    """

    def __init__(self, seat_spaces: Sequence[Any]) -> None:
        self._seat_spaces = seat_spaces
        self.space = _merge_action_spaces(seat_spaces)
        self.mask_size = 0 if isinstance(self.space, Box) else sum(get_branch_sizes(self.space))

    def convert_action(self, seat: int, action: np.ndarray) -> Any:
        """Convert `action` from the shared space to the space of `seat`."""
        space = self._seat_spaces[seat]
        if isinstance(space, Discrete):
            return int(action + space.start)
        values = action.ravel()[: math.prod(space.shape)].reshape(space.shape)
        if isinstance(space, Box):
            return values.clip(space.low, space.high).astype(space.dtype)
        return (values + getattr(space, "start", 0)).astype(space.dtype)

    def write_mask(self, out: np.ndarray, seat: int, observation: Any, info: Any) -> None:
        """Fill `out`, bool [action], from any `action_mask` in `observation` or `info`."""
        space = self._seat_spaces[seat]
        legal = out[: space.n] if isinstance(space, Discrete) else out
        out[:], legal[:] = False, True
        for source in (info, observation):
            if isinstance(source, Mapping) and (mask := source.get("action_mask")) is not None:
                legal[:] = np.concatenate(mask) if isinstance(mask, tuple) else mask
        if not legal.any():  # a seat that waits for its turn, whose action is ignored
            legal[:] = np.arange(len(legal)) == 0 if isinstance(space, Discrete) else True


def is_supported_space(space: Any) -> bool:
    """Return whether a network can read observations of `space` without conversion."""
    subspaces = space.values() if isinstance(space, Dict) else [space]
    return all(isinstance(subspace, Box | Discrete | MultiBinary) for subspace in subspaces)


def _write_checked(array: np.ndarray, env_index: int, seat: int, value: Any) -> None:
    if np.size(value) != math.prod(array.shape[2:]):  # NumPy would broadcast some
        raise InputError(
            f"The env gave an observation of shape {np.shape(value)}, but its observation space "
            f"has shape {array.shape[2:]}."
        )
    array[env_index, seat] = value


def _merge_action_spaces(seat_spaces: Sequence[Any]) -> Any:
    first, all_equal = seat_spaces[0], all(space == seat_spaces[0] for space in seat_spaces)
    if all(isinstance(space, Discrete) for space in seat_spaces):
        return Discrete(max(space.n for space in seat_spaces))
    if all(isinstance(space, Box) and space.dtype.kind == "f" for space in seat_spaces):  # type: ignore[union-attr]
        if all_equal:
            return first
        low, high = min(s.low.min() for s in seat_spaces), max(s.high.max() for s in seat_spaces)
        return Box(low, high, (max(map(spaces.flatdim, seat_spaces)),), first.dtype)
    if all_equal and isinstance(first, MultiDiscrete):
        return MultiDiscrete(first.nvec)
    if all_equal and isinstance(first, MultiBinary):
        return MultiDiscrete(np.full(first.shape, 2))
    actual = ", ".join(dict.fromkeys(map(str, seat_spaces)))
    raise InputError(
        "The seats' actions must be all Discrete, all Box of floats, or all the same "
        f"MultiDiscrete or MultiBinary, not {actual}. Wrap the env."
    )
