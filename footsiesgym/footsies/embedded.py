"""Footsies as a `BatchGame` that the engine simulates in this process."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from footsiesgym.batch import Seed, Step
from footsiesgym.errors import ResetNeededError
from footsiesgym.footsies import engine
from footsiesgym.footsies.config import FootsiesConfig
from footsiesgym.footsies.games import FootsiesBatch
from footsiesgym.footsies.rules import make_workspace
from footsiesgym.footsies.starts import vary_starts
from footsiesgym.footsies.state import LANES, count_blocks
from footsiesgym.jit.rng import create_rng_states
from footsiesgym.jit.step_buffers import ALL_IN_RANGE, StepBuffers, make_action_range_error
from footsiesgym.kernels import specialize_kernel
from footsiesgym.utils.checksums import StateSerializer
from footsiesgym.utils.cpus import count_usable_cpus
from footsiesgym.utils.threads import parallel_map, split_rows

MIN_ENVS_PER_THREAD = 1024  # with fewer, dispatching to a thread costs more than it saves


class EmbeddedFootsies(FootsiesBatch):
    """Steps `num_games` envs, in shards on up to `config.threads` threads."""

    def __init__(self, config: FootsiesConfig, num_games: int, seed: Seed = None) -> None:
        super().__init__(config, num_games)
        self._rng_states = np.zeros(num_games, np.uint64)
        self._state_arrays = self._state._asdict() | {"rng_states": self._rng_states}
        self._serializer = StateSerializer(num_games, (self.spec.rules_version, self.spec.settings))
        self._seed(seed)
        thread_count = config.threads or count_usable_cpus()
        slices = split_rows(num_games, thread_count, MIN_ENVS_PER_THREAD, LANES)
        self._shards = [(envs, self._slice_arguments(envs)) for envs in slices]
        # BatchGame.step always passes C-ordered int64 actions and bool masks.
        actions = np.zeros(self._result.acting.shape, np.int64)
        self._step_kernel = specialize_kernel(
            engine.step_envs, actions, self._none_idle, *self._shards[0][1]
        )

    def _reset(self, games: np.ndarray, seed: Seed) -> Step:
        if seed is not None:
            self._seed(seed)
        step = super()._reset(games, seed)
        self._vary_starts(games)
        return step

    def _seed(self, seed: Seed) -> None:
        if self.config.varied_starts:  # otherwise equal envs would have different saved states
            self._rng_states[:] = create_rng_states(seed, self.num_games)

    def _vary_starts(self, env_mask: np.ndarray) -> None:
        if probability := self.config.varied_starts:
            vary_starts(env_mask, probability, self._rng_states, self._state, self._observations)

    def _step(self, actions: np.ndarray, idle: np.ndarray | None) -> Step:
        idle = self._none_idle if idle is None else idle
        if len(self._shards) > 1:
            self._step_on_threads(actions, idle)
        elif (env_index := self._step_kernel(actions, idle, *self._shards[0][1])) != ALL_IN_RANGE:
            raise make_action_range_error(self.spec, actions, env_index)
        self._vary_starts(self._result.game_over)
        return self._result

    def _step_on_threads(self, actions: np.ndarray, idle: np.ndarray) -> None:
        def step_shard(shard: tuple[slice, tuple[Any, ...]]) -> None:
            envs, arguments = shard
            self._step_kernel(actions[envs], idle[envs], *arguments)

        self._check_actions(actions, idle)  # no shard may advance if another has an invalid action
        parallel_map(step_shard, self._shards, len(self._shards))

    def _slice_arguments(self, envs: slice) -> tuple[Any, ...]:
        """Return the arguments of `step_envs` after `idle`, for `envs` that start at a block."""
        blocks = slice(envs.start // LANES, count_blocks(envs.stop))
        state = engine.State._make(array[blocks] for array in self._state)
        observations, final_observations, outcomes = self._outputs
        buffers = StepBuffers._make(array[envs] for array in outcomes)
        outputs = engine.Outputs(observations[envs], final_observations[envs], buffers)
        return state, self._rules, make_workspace(), outputs

    def get_state(self) -> dict[str, np.ndarray]:
        if not self._started:
            raise ResetNeededError("No episode is running: call reset() before get_state().")
        return self._serializer.save(self._state_arrays)

    def set_state(self, state: Mapping[str, np.ndarray]) -> Step:
        self._serializer.restore(state, self._state_arrays)
        self._started = True
        return self._reset(self._none_idle, None)

    def __reduce__(self) -> tuple[Any, ...]:
        # Rebuilt, not copied field by field: the result's arrays are views of each other.
        state = self.get_state() if self._started else None
        return type(self), (self.config, self.num_games), state

    def __setstate__(self, state: Mapping[str, np.ndarray]) -> None:
        self.set_state(state)
