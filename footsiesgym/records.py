"""The base of embedded games that keep all their state in an array of NumPy records."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from footsiesgym.batch import BatchGame, GameSpec, Seed, Step
from footsiesgym.errors import ResetNeededError
from footsiesgym.jit.rng import create_rng_states
from footsiesgym.jit.step_buffers import allocate_step
from footsiesgym.utils.checksums import StateSerializer


class RecordGame(BatchGame):
    """Runs kernels on `records` [env, ...], whose field `rng_state` is each env's RNG state.

    The kernels copy an env's final state to a second array before they reset it.

    Args:
        config: the game's config, whose `describe` returns its `GameSpec`.
        records: a structured array with the state of all envs.
        seed: for the envs' RNG states.
        events: the names of `Step.events`.
        choices: the length of an action mask, or 0 for no masks.
    """

    def __init__(
        self,
        config: Any,
        records: np.ndarray,
        seed: Seed,
        events: Sequence[str],
        choices: int = 0,
    ) -> None:
        spec: GameSpec = config.describe()
        super().__init__(spec, len(records))
        self.config, self.records = config, records
        self._final_records = np.zeros(records.shape, records.dtype)
        self._none_idle = np.zeros(len(records), bool)
        self._result, self._step_buffers = allocate_step(spec, len(records), events, choices)
        self._serializer = StateSerializer(
            len(records), (spec.rules_version, spec.settings, records.shape, records.dtype)
        )
        self._seed(seed)

    def get_last_state(self, game: int = 0) -> Any:
        """Return the record of env `game`, or its final record if its episode just ended."""
        if not self._started:
            raise ResetNeededError("No episode is running: call reset() first.")
        game = self._validate_env_index(game)
        return (self._final_records if self._result.game_over[game] else self.records)[game]

    def get_state(self) -> dict[str, np.ndarray]:
        self.get_last_state()
        return self._serializer.save({"records": self.records.view(np.uint8)})

    def set_state(self, state: Mapping[str, np.ndarray]) -> Step:
        self._serializer.restore(state, {"records": self.records.view(np.uint8)})
        self._started = True
        return self._reset(self._none_idle, None)

    def __reduce__(self) -> tuple[Any, ...]:
        # Rebuilt, not copied field by field: the result's arrays are views of each other.
        game_over = self._result.game_over
        state = self._started, self.records, game_over, self._final_records[game_over]
        return type(self), (self.config, self.num_games), state

    def __setstate__(self, state: tuple[bool, np.ndarray, np.ndarray, np.ndarray]) -> None:
        self._started, self.records[...], game_over, final_records = state
        if self._started:
            self._reset(self._none_idle, None)
            self._result.game_over[:], self._final_records[game_over] = game_over, final_records

    @abstractmethod
    def _restart(self, games: np.ndarray) -> None:
        """Start a new episode where `games`, bool [env], is True, and write all observations."""

    def _reset(self, games: np.ndarray, seed: Seed) -> Step:
        if seed is not None:
            self._seed(seed, games)
        self._result.clear_outcomes()
        self._restart(games)
        return self._result

    def _seed(self, seed: Seed, games: Any = slice(None)) -> None:
        """Reseed `games` and zero their records, so that earlier episodes have no effect."""
        self.records.view(np.uint8).reshape(self.num_games, -1)[games] = 0
        self.records["rng_state"].T[..., games] = create_rng_states(seed, self.num_games)[games]
