"""Polyterra as a `BatchGame`."""

from typing import Any

import numpy as np

from footsiesgym.batch import Seed, Step
from footsiesgym.jit.step_buffers import ALL_IN_RANGE, make_action_range_error
from footsiesgym.kernels import specialize_kernel
from footsiesgym.polyterra import engine, rendering
from footsiesgym.polyterra.config import PolyterraConfig
from footsiesgym.polyterra.state import ENV_STATE, EVENTS, NUM_SLOTS
from footsiesgym.records import RecordGame
from footsiesgym.screen.canvas import PaletteImage

STEP_RATE = 10


class Polyterra(RecordGame):
    """Steps a batch of Polyterra envs. `records` is ENV_STATE [env]."""

    step_rate = STEP_RATE

    def __init__(self, config: PolyterraConfig, num_games: int, seed: Seed = None) -> None:
        super().__init__(config, np.zeros(num_games, ENV_STATE), seed, EVENTS, NUM_SLOTS)
        result: Any = self._result
        result.masks[:] = False
        shaping = float(config.score_reward), float(config.lead_reward)
        self._arguments = (
            *(self.records, self._final_records, shaping, self._step_buffers, result.masks),
            *map(_wrap_observations, (result.observations, result.final_observations)),
        )
        # BatchGame converts its inputs to C-ordered int64 actions and bool masks.
        self._no_actions = np.zeros(result.acting.shape, np.int64)
        self._advance_envs = specialize_kernel(
            engine.advance_envs, engine.STEP, self._no_actions, self._none_idle, *self._arguments
        )

    def draw(self, game: int = 0) -> PaletteImage:
        return rendering.draw_state(self.get_last_state(game))

    def _restart(self, games: np.ndarray) -> None:
        config, records = self.config, self.records
        records["size"], records["num_players"] = config.map_size, config.num_players
        records["max_turns"] = config.max_turns
        records["is_domination"] = config.game_mode == "domination"
        self._advance_envs(engine.RESTART, self._no_actions, ~games, *self._arguments)

    def _step(self, actions: np.ndarray, idle: np.ndarray | None) -> Step:
        idle = self._none_idle if idle is None else idle
        invalid_env_index = self._advance_envs(engine.STEP, actions, idle, *self._arguments)
        if invalid_env_index != ALL_IN_RANGE:
            raise make_action_range_error(self.spec, actions, invalid_env_index)
        return self._result


def _wrap_observations(observations: dict[str, np.ndarray]) -> engine.ObservationBuffers:
    planes = observations["map"]
    return engine.ObservationBuffers(
        **observations | {"map": planes.reshape(*planes.shape[:3], -1)}
    )
