"""The state and buffers that Footsies keeps in this process, with any backend."""

import numpy as np

from footsiesgym.batch import BatchGame, Seed, Step
from footsiesgym.errors import ResetNeededError
from footsiesgym.footsies import engine
from footsiesgym.footsies.config import FRAME_RATE, FootsiesConfig
from footsiesgym.footsies.observations import view_as_records
from footsiesgym.footsies.rendering.scenes import Scoreboard, decode_fighters, draw_scene
from footsiesgym.footsies.state import (
    EVENTS,
    INITIAL_FIGHTS,
    INITIAL_ROUNDS,
    LANES,
    SEAT_NAMES,
    count_blocks,
)
from footsiesgym.jit.step_buffers import (
    ALL_IN_RANGE,
    allocate_step,
    find_invalid_env_index,
    make_action_range_error,
)
from footsiesgym.screen.canvas import PaletteImage


class FootsiesBatch(BatchGame):
    """The base of the embedded and served batches. Seeds affect only `varied_starts`."""

    def __init__(self, config: FootsiesConfig, num_games: int) -> None:
        super().__init__(config.describe(), num_games)
        self.config = config
        self.step_rate = FRAME_RATE / config.frame_skip
        self._state, self._rules = create_initial_state(config, num_games), pack_rules(config)
        self._none_idle = np.zeros(num_games, bool)
        self._result, outcomes = allocate_step(self.spec, num_games, EVENTS)
        # Both seats always act. The bounds check must not use an array that callers can modify.
        outcomes = outcomes._replace(acting=np.ones_like(outcomes.acting))
        arrays = self._result.observations, self._result.final_observations
        self._observations, final_records = (view_as_records(np.asarray(array)) for array in arrays)
        self._outputs = engine.Outputs(self._observations, final_records, outcomes)

    def draw(self, game: int = 0) -> PaletteImage:
        if not self._started:
            raise ResetNeededError("No episode is running: call reset() before draw().")
        step, game = self._result, self._validate_env_index(game)
        observations = step.final_observations if step.game_over[game] else step.observations
        return draw_scene(decode_fighters(np.asarray(observations)[game]), Scoreboard())

    def _reset(self, games: np.ndarray, seed: Seed) -> Step:
        self._result.clear_outcomes()
        engine.reset_envs(games, self._state, self._observations)
        return self._result

    def _check_actions(self, actions: np.ndarray, idle: np.ndarray) -> None:
        acting = self._outputs.outcomes.acting
        env_index = find_invalid_env_index(actions, acting, idle, self.config.num_actions)
        if env_index != ALL_IN_RANGE:
            raise make_action_range_error(self.spec, actions, env_index)


def create_initial_state(config: FootsiesConfig, env_count: int) -> engine.State:
    """Allocate the state of `env_count` envs at the standard start of a round."""
    block_count = count_blocks(env_count)
    queues = np.zeros((block_count, len(SEAT_NAMES), config.pending_actions, LANES), np.int32)
    fights, rounds = INITIAL_FIGHTS.repeat(block_count), INITIAL_ROUNDS.repeat(block_count)
    return engine.State(fights, rounds, queues)


def pack_rules(config: FootsiesConfig) -> np.ndarray:
    """Return the settings that the kernels read, as RULES [1]."""
    guard_cost = config.guard_break_reward if config.use_reward_budget else 0
    timing = config.num_actions, config.frame_skip, config.max_t
    rewards = config.win_reward_scaling_coeff, config.guard_break_reward, guard_cost
    return np.array([timing + rewards], engine.RULES)
