"""`Player`: the interface of scripted opponents and trained agents."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from footsiesgym.batch import GameSpec, Observations, Seed
from footsiesgym.errors import InputError


class Player(ABC):
    """Chooses actions for a batch of seats, one per row."""

    version = 1  # Increment it when a scripted policy changes: stored results are keyed by it.

    def __init__(self, seed: Seed = None) -> None:
        self.seed(seed)

    def seed(self, seed: Seed) -> None:
        """Reseed the player's RNG."""
        self.rng = np.random.default_rng(seed)

    def check_game(self, spec: GameSpec) -> None:  # noqa: B027 - most players fit any game
        """Raise `InputError` if the player is incompatible with `spec`."""

    @abstractmethod
    def act(
        self,
        observations: Observations,
        first: np.ndarray,
        mask: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return an action for each row, as [row, ...].

        Args:
            observations: [row, ...].
            first: bool [row], True at an episode's first action, which resets the row's state.
            mask: bool [row, action], True where legal.
            rows: int [row], the index under which each row's recurrent state is stored. Pass it if
                the acting seats differ between calls. The default is 0, 1, 2...
        """


class RandomPlayer(Player):
    """Samples uniformly from the legal actions."""

    def __init__(self, spec: GameSpec, seed: Seed = None) -> None:
        super().__init__(seed)
        self._space = spec.action_space

    def act(
        self,
        observations: Observations,
        first: np.ndarray,
        mask: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        space: Any = self._space
        shape = (count_rows(first), *space.shape)
        if isinstance(space, Box):
            if not space.is_bounded():
                return self.rng.normal(size=shape).clip(space.low, space.high).astype(space.dtype)
            return self.rng.uniform(space.low, space.high, shape).astype(space.dtype)
        if mask is None:
            return self.rng.integers(get_action_counts(space), size=shape)
        priorities = np.where(mask, self.rng.random(mask.shape), -1)
        branches = np.split(priorities, np.cumsum(get_branch_sizes(space))[:-1], axis=1)
        return np.stack([branch.argmax(axis=1) for branch in branches], axis=1).reshape(shape)


class ConstantPlayer(Player):
    """Always returns `action`."""

    def __init__(self, spec: GameSpec, seed: Seed = None, *, action: int) -> None:
        super().__init__(seed)
        self._action = action

    def act(
        self,
        observations: Observations,
        first: np.ndarray,
        mask: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        return np.full(count_rows(first), self._action)


class StateBuffer:
    """Stores a player's recurrent state for each row. It is zero at an episode's start."""

    def __init__(self, shape: tuple[int, ...], dtype: type) -> None:
        self._states: np.ndarray = np.zeros((0, *shape), dtype)

    def read(self, first: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        """Return a copy of the state of `rows`. The arguments are those of `Player.act`."""
        self._rows = np.arange(len(first)) if rows is None else np.asarray(rows)
        if self._rows.shape != (len(first),):
            raise InputError(f"rows must have the shape of first, not {self._rows.shape}.")
        try:
            state = self._states.take(self._rows, axis=0)
        except IndexError:  # new rows
            new_row_count = int(self._rows.max()) + 1 - len(self._states)
            self._states = np.pad(
                self._states, [(0, new_row_count)] + [(0, 0)] * (self._states.ndim - 1)
            )
            state = self._states.take(self._rows, axis=0)
        state[np.asarray(first, bool)] = 0
        return state

    def write(self, state: np.ndarray) -> None:
        """Store `state` for the rows of the last `read`."""
        self._states[self._rows] = state


def get_action_counts(space: Any) -> Any:
    """Return the size of a Discrete space, or the sizes of a MultiDiscrete one."""
    return space.n if isinstance(space, Discrete) else space.nvec


def get_branch_sizes(space: Any) -> list[int]:
    """Return `get_action_counts` as a flat list, in which a Discrete space is one branch."""
    return np.ravel(get_action_counts(space)).tolist()


def count_rows(first: Any) -> int:
    """Return the batch size of a call of `Player.act`, from its argument `first`."""
    if np.ndim(first) != 1:
        raise InputError(f"first must hold one bool for each row, such as [True], not {first!r}.")
    return len(first)


def validate_batch(value: Any, space: Any, row_count: int, name: str = "observations") -> Any:
    """Return a user's `value` as [row_count, *space.shape], or raise `InputError` about `name`."""
    if hasattr(space, "spaces"):
        if not isinstance(value, dict) or value.keys() != space.keys():
            raise InputError(f"{name} must be a dict with the keys {sorted(space.keys())}.")
        return {
            key: validate_batch(value[key], space[key], row_count, f"{name}[{key!r}]")
            for key in space
        }
    array = np.asarray(value, space.dtype, order="C")
    if array.shape != (row_count, *space.shape):
        raise InputError(
            f"{name} must have shape {(row_count, *space.shape)}, a row for each entry of `first`, "
            f"not {array.shape}."
        )
    return array
