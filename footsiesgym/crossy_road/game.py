"""Crossy Road as a `BatchGame`."""

from typing import Any

import numpy as np

from footsiesgym.batch import Seed, Step
from footsiesgym.crossy_road import engine, rendering
from footsiesgym.crossy_road.config import UNSEEN_VALUE, CrossyRoadConfig
from footsiesgym.crossy_road.state import EVENTS, PLAYER_STATE, create_world_configs
from footsiesgym.jit.step_buffers import ALL_IN_RANGE, make_action_range_error
from footsiesgym.kernels import specialize_kernel
from footsiesgym.records import RecordGame
from footsiesgym.screen.canvas import PaletteImage

STEP_RATE = 30


class CrossyRoad(RecordGame):
    """Steps a batch of Crossy Road envs. `records` is PLAYER_STATE [env, seat]."""

    step_rate = STEP_RATE

    def __init__(self, config: CrossyRoadConfig, num_games: int, seed: Seed = None) -> None:
        records = np.zeros((num_games, config.num_players), PLAYER_STATE)
        super().__init__(config, records, seed, EVENTS)
        self.world_configs = create_world_configs(config)
        result: Any = self._result
        observations, final_observations = (
            array.reshape(*self.records.shape, -1)
            for array in (result.observations, result.final_observations)
        )
        observations[:] = final_observations[:] = UNSEEN_VALUE
        self._step_arguments = (
            self.world_configs,
            self.records,
            self._final_records,
            self._step_buffers,
            observations,
            final_observations,
        )
        self._restart_arguments = self.world_configs, self.records, result.acting, observations
        # BatchGame converts its inputs to C-ordered int64 actions and bool masks.
        actions, mask = np.zeros(self.records.shape, np.int64), self._none_idle
        self._step_envs = specialize_kernel(engine.step_envs, actions, mask, *self._step_arguments)
        self._restart_envs = specialize_kernel(engine.restart_envs, mask, *self._restart_arguments)

    def draw(self, game: int = 0) -> PaletteImage:
        return rendering.draw_players(self.world_configs, self.get_last_state(game))

    def _restart(self, games: np.ndarray) -> None:
        self._restart_envs(games, *self._restart_arguments)

    def _step(self, actions: np.ndarray, idle: np.ndarray | None) -> Step:
        idle = self._none_idle if idle is None else idle
        invalid_env_index = self._step_envs(actions, idle, *self._step_arguments)
        if invalid_env_index != ALL_IN_RANGE:
            raise make_action_range_error(self.spec, actions, invalid_env_index)
        return self._result
