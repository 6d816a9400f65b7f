"""One seat of any game as an OpenEnv environment."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from openenv.core.env_server import Action, Environment, Observation, State
from pydantic import Field

from footsiesgym.adapters.one_seat import OneSeatEnv
from footsiesgym.adapters.openenv.server import Service, resolve_episode_id
from footsiesgym.batch import map_arrays, validate_actions
from footsiesgym.errors import InputError
from footsiesgym.players import get_branch_sizes
from footsiesgym.utils.validation import SeedInteger, validate_value


class GameAction(Action):
    """The action of the client's seat."""

    action: Any = Field(description="A number, or a list of them, in the state's action_space")


class GameObservation(Observation):
    """The result of a reset or a step, for the client's seat."""

    observation: Any = Field(description="Nested lists of numbers, or an object of those")
    action_mask: Any = Field(None, description="In a game with masks, 1 for each legal action")
    truncated: bool = Field(False, description="Whether a time limit ended the episode")


class GameState(State):
    """The episode's id and step count, and the two spaces as strings."""

    observation_space: str = ""
    action_space: str = ""


class GameEnvironment(Environment):
    """One session. OpenEnv runs each on its own thread, so a slow env does not block the others."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, create_env: Callable[[], OneSeatEnv]) -> None:
        super().__init__()
        self._env = create_env()
        self._episode_id: str | None = None
        self._step_count = 0
        self._mask: np.ndarray | None = None

    def reset(self, seed: Any = None, episode_id: Any = None, **extras: Any) -> GameObservation:
        episode_id = resolve_episode_id(episode_id, extras)
        observation, info = self._env.reset(seed=validate_value(SeedInteger | None, seed, "seed"))
        self._episode_id, self._step_count = episode_id, 0
        return self._build_observation(observation, info, 0.0, False, False)

    def step(self, action: GameAction, timeout_s: Any = None, **_: Any) -> GameObservation:
        self._check_action_mask(action.action)
        observation, reward, terminated, truncated, info = self._env.step(action.action)
        self._step_count += 1
        return self._build_observation(
            observation, info, reward, terminated or truncated, truncated
        )

    @property
    def state(self) -> GameState:
        return GameState(
            episode_id=self._episode_id,
            step_count=self._step_count,
            observation_space=str(self._env.observation_space),
            action_space=str(self._env.action_space),
        )

    def close(self) -> None:
        self._env.close()

    def _check_action_mask(self, action: Any) -> None:
        """Reject an illegal action, which the game might otherwise treat as a skipped turn."""
        space: Any = self._env.action_space
        if self._mask is None or isinstance(space, Box):
            return
        branches = np.split(self._mask, np.cumsum(get_branch_sizes(space))[:-1])
        action_indices = validate_actions(action, space.shape, space.dtype).ravel()
        for index, branch_mask in zip(action_indices, branches, strict=True):
            if 0 <= index < len(branch_mask) and not branch_mask[index]:
                raise InputError(f"The action {action} is not legal now. See action_mask.")

    def _build_observation(
        self, observation: Any, info: dict[str, Any], reward: float, done: bool, truncated: bool
    ) -> GameObservation:
        self._mask = None if done else info.get("action_mask")
        # Omit the trailing empty action slots, which would be most of the message.
        if key := self._env.game_spec.hints.action_features:
            slot_count = len(np.trim_zeros(observation[key][:, 0], "b"))
            observation = observation | {key: observation[key][:slot_count]}
        return GameObservation(
            observation=map_arrays(lambda array: array.tolist(), observation),
            action_mask=None if self._mask is None else self._mask.tolist(),
            reward=reward,
            done=done,
            truncated=truncated,
        )


class InlineGameEnvironment(GameEnvironment):
    """Steps in the server's event loop, for games whose step is faster than a thread switch."""

    async def step_async(self, action: GameAction, timeout_s: Any = None, **_: Any) -> Any:
        return self.step(action)


def create_game_service(create_env: Callable[[], OneSeatEnv], step_inline: bool) -> Service:
    """Return a service with one env per session. `step_inline` steps it in the event loop."""
    env_type = InlineGameEnvironment if step_inline else GameEnvironment
    return Service(partial(env_type, create_env), GameAction, GameObservation, GameState)
