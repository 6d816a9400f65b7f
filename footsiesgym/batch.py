"""`BatchGame`: the interface between the games and all other code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space

from footsiesgym.errors import InputError, ResetNeededError
from footsiesgym.hints import Hints
from footsiesgym.utils.validation import Range, validate_value

if TYPE_CHECKING:
    from footsiesgym.screen.canvas import PaletteImage

Observations = np.ndarray | dict[str, np.ndarray]
Seed = int | np.random.SeedSequence | None

MAX_ENV_COUNT = 1_000_000


def map_arrays(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to arrays, or key by key to dicts of arrays."""
    if isinstance(first, dict):
        return {key: function(first[key], *(other[key] for other in others)) for key in first}
    return function(first, *others)


@dataclass(frozen=True, kw_only=True)
class GameSpec:
    """Describes a game's seats and spaces to players and trainers. All seats share the spaces."""

    name: str
    rules_version: int
    seats: tuple[str, ...]
    teams: tuple[int, ...]  # each seat's team, numbered from 0
    observation_space: Space[Any]
    action_space: Space[Any]
    # The settings that change what observations and actions mean. A game created with only
    # these has the standard rules.
    settings: Mapping[str, Any] = field(default_factory=dict)
    takes_turns: bool = False
    hints: Hints = field(default_factory=Hints)
    # For display, if observations are a flat Box and actions are Discrete.
    feature_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()

    @property
    def num_teams(self) -> int:
        """The number of teams."""
        return max(self.teams) + 1


@dataclass(frozen=True, kw_only=True, slots=True)
class Step:
    """Holds the result of a step. The next step may reuse the arrays, so copy any that you keep.

    An env whose episode ended has already been reset, so `observations`, `acting` and `masks`
    belong to its new episode, and all other fields to the finished one.
    """

    observations: Observations  # [env, seat, ...], valid where `acting`
    acting: np.ndarray  # bool [env, seat]: whose action the next step reads
    # float32 [env, seat]: the reward in this step, whether or not the seat acted. An action's
    # reward is the sum until the seat acts again. A seat's last reward must come no later than its
    # episode's end, so a game with only terminal rewards must not end any seat early.
    rewards: np.ndarray
    # bool [env, seat]: set once per episode, when the seat is eliminated or the episode ends.
    terminated: np.ndarray
    truncated: np.ndarray
    final_observations: Observations  # [env, seat, ...], valid where either is set

    game_over: np.ndarray  # bool [env]. The four fields below are valid where it is set.
    ranks: np.ndarray  # int32 [env, seat]: 0 is best, and equal ranks are a draw
    scores: np.ndarray  # float32 [env, seat]: the game's own score, without reward shaping
    events: Mapping[str, np.ndarray]  # int32 [env, seat] each: totals for the episode
    aborted: np.ndarray  # bool [env]: its server failed. It is truncated and has no outcome.

    # bool [env, seat, action]: True where legal. MultiDiscrete branches are concatenated.
    masks: np.ndarray | None = None

    @classmethod
    def allocate(
        cls, spec: GameSpec, num_games: int, events: Mapping[str, np.ndarray], choices: int = 0
    ) -> Self:
        """Allocate a zeroed step, in which every seat acts and every action is legal.

        Args:
            spec: the game's seats and spaces.
            num_games: the number of envs.
            events: an int32 [env, seat] buffer for each event name.
            choices: the length of an action mask, or 0 for no masks.
        """
        shape = (num_games, len(spec.seats))
        return cls(
            observations=allocate_zeros(spec.observation_space, shape),
            acting=np.ones(shape, bool),
            rewards=np.zeros(shape, np.float32),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            final_observations=allocate_zeros(spec.observation_space, shape),
            game_over=np.zeros(num_games, bool),
            ranks=np.zeros(shape, np.int32),
            scores=np.zeros(shape, np.float32),
            events=events,
            aborted=np.zeros(num_games, bool),
            masks=np.ones((*shape, choices), bool) if choices else None,
        )

    def clear_outcomes(self) -> None:
        """Zero the rewards and all end-of-episode flags."""
        for array in (self.rewards, self.terminated, self.truncated, self.game_over, self.aborted):
            array.fill(0)


def rank_by_team(teams: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return each seat's rank, from `teams` [seat] and their mean scores, `means` [team].

    Means that are equal in float32 are a draw.
    """
    rounded = means.astype(np.float32)
    return (rounded[teams, None] < rounded).sum(axis=1)


def allocate_zeros(space: Any, batch_shape: tuple[int, ...]) -> Any:
    """Return zeros [*batch_shape, *space.shape], or a dict of them for a Dict space."""
    if isinstance(space, Mapping):
        return {key: allocate_zeros(subspace, batch_shape) for key, subspace in space.items()}
    return np.zeros((*batch_shape, *space.shape), space.dtype)


class BatchGame(ABC):
    """Steps a batch of envs together, on arrays shaped [env, seat, ...].

    This class validates shapes and dtypes. A subclass validates the values of the actions that it
    reads, before it changes any state.
    """

    step_rate: float | None = None  # steps per second in real time, if `draw` is implemented

    def __init__(self, spec: GameSpec, num_games: int) -> None:
        self.spec = spec
        self.num_games = num_games
        self._started = False
        self._action_shape = (num_games, len(spec.seats), *(spec.action_space.shape or ()))
        self._action_dtype = np.dtype(spec.action_space.dtype)

    def reset(self, games: Any = None, *, seed: Seed = None) -> Step:
        """Start a new episode in every env, or in those where `games`, bool [env], is True."""
        if games is None:
            games = np.ones(self.num_games, bool)
        elif not self._started:
            raise ResetNeededError("The first reset must cover every env: call reset().")
        step = self._reset(self._validate_env_mask(games, "games"), seed)
        self._started = True
        return step

    def step(self, actions: Any, idle: Any = None) -> Step:
        """Apply `actions` [env, seat, ...], except in the envs where `idle`, bool [env], is True.

        The actions of idle envs, and of seats that are not acting, are ignored.
        """
        if not self._started:
            raise ResetNeededError("No episode is running: call reset() before step().")
        if idle is not None:
            idle = self._validate_env_mask(idle, "idle")
        return self._step(validate_actions(actions, self._action_shape, self._action_dtype), idle)

    def get_state(self) -> dict[str, np.ndarray]:
        """Return a copy of every env's state, for `set_state`."""
        raise InputError(f"The game {self.spec.name} cannot save its state.")

    def set_state(self, state: Mapping[str, np.ndarray]) -> Step:
        """Restore a state from `get_state`, and return a step with its observations."""
        raise InputError(f"The game {self.spec.name} cannot restore a state.")

    def draw(self, game: int = 0) -> PaletteImage:
        """Render the env with index `game`. If its episode just ended, render the final state."""
        raise InputError(f"The game {self.spec.name} cannot draw itself.")

    def close(self) -> None:  # noqa: B027 - embedded games have no resources
        """Release the envs' resources."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @abstractmethod
    def _reset(self, games: np.ndarray, seed: Seed) -> Step: ...

    @abstractmethod
    def _step(self, actions: np.ndarray, idle: np.ndarray | None) -> Step: ...

    def _validate_env_index(self, game: Any) -> int:
        Range(0, self.num_games - 1).check(index := validate_value(int, game, "game"), "game")
        return int(index)

    def _validate_env_mask(self, value: Any, name: str) -> np.ndarray:
        # A copy, since the caller may pass `step.game_over`, which the game overwrites.
        mask = np.array(value, order="C")
        if mask.dtype != bool or mask.shape != (self.num_games,):
            raise InputError(
                f"{name} must hold one bool for each of the {self.num_games} envs, "
                f"not {mask.dtype} of shape {mask.shape}."
            )
        return mask


def validate_actions(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """Return `value` as an array of `shape` and `dtype`, without broadcasting or rounding."""
    try:
        actions = np.asarray(value, order="C")
    except ValueError:
        raise InputError(f"Actions must have shape {shape}, but these are ragged.") from None
    if actions.shape != shape:
        raise InputError(f"Actions must have shape {shape}, not {actions.shape}.")
    if actions.dtype is dtype:
        return actions
    expected, kinds = ("numbers", "iuf") if dtype.kind == "f" else ("integers", "iu")
    if actions.dtype.kind not in kinds:
        raise InputError(f"Actions must be {expected}, not {actions.dtype}.")
    return actions.astype(dtype)
