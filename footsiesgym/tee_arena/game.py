"""The Tee arena as a `BatchGame`."""

import numpy as np

from footsiesgym.batch import Seed, Step
from footsiesgym.jit.step_buffers import ALL_IN_RANGE, make_action_range_error
from footsiesgym.kernels import specialize_kernel
from footsiesgym.records import RecordGame
from footsiesgym.screen.canvas import PaletteImage
from footsiesgym.tee_arena import engine, rendering
from footsiesgym.tee_arena.arena import make_arena
from footsiesgym.tee_arena.config import TeeArenaConfig
from footsiesgym.tee_arena.state import EPISODE, EVENTS, TICK_RATE, TICKS_PER_STEP


class TeeArena(RecordGame):
    """Runs a batch of Tee arena envs on the Numba engine."""

    step_rate = TICK_RATE / TICKS_PER_STEP

    def __init__(self, config: TeeArenaConfig, num_games: int, seed: Seed = None) -> None:
        super().__init__(config, np.zeros(num_games, EPISODE), seed, EVENTS)
        self.arena = make_arena(config.map)
        self._tick_states = np.zeros(0, EPISODE)
        rules = engine.RuleParameters(
            config.num_players, config.loadout == "all", config.max_steps, config.damage_reward
        )
        result = self._result
        self._reset_args = (
            self.arena,
            rules,
            self.records,
            self._step_buffers,
            result.observations,
        )
        self._step_args = *self._reset_args, self._final_records, result.final_observations
        # BatchGame converts its inputs to C-ordered int64 actions and bool masks.
        actions, mask = np.zeros(self._action_shape, np.int64), self._none_idle
        self._step_kernel = specialize_kernel(
            engine.step_envs, actions, mask, self._tick_states, *self._step_args
        )
        self._reset_kernel = specialize_kernel(engine.reset_envs, mask, *self._reset_args)

    def record_ticks(self) -> np.ndarray:
        """Start recording a single env. Return EPISODE [tick], which each step overwrites."""
        self._tick_states = np.zeros(TICKS_PER_STEP, EPISODE)
        return self._tick_states

    def draw(self, game: int = 0) -> PaletteImage:
        return rendering.draw_episode(self.config.map, self.get_last_state(game))

    def _restart(self, games: np.ndarray) -> None:
        self._reset_kernel(games, *self._reset_args)

    def _step(self, actions: np.ndarray, idle: np.ndarray | None) -> Step:
        idle = self._none_idle if idle is None else idle
        invalid_env_index = self._step_kernel(actions, idle, self._tick_states, *self._step_args)
        if invalid_env_index != ALL_IN_RANGE:
            raise make_action_range_error(self.spec, actions, invalid_env_index)
        return self._result
