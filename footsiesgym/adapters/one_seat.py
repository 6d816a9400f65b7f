"""One seat of any game as a Gymnasium env or vector env. An opponent plays the other seats."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from footsiesgym.adapters.parallel import copy_seat
from footsiesgym.batch import Step, map_arrays, validate_actions
from footsiesgym.driver import NO_PLAYER, EnvDriver
from footsiesgym.errors import InputError, ResetNeededError, make_unknown_name_error
from footsiesgym.players import Player, get_action_counts, get_branch_sizes
from footsiesgym.registry import find_game, make_host_batch, make_opponent
from footsiesgym.screen.render_modes import (
    RENDER_MODES,
    RenderMode,
    get_render_metadata,
    render_env,
    wrap_for_render_mode,
)

ALL_ENVS = slice(None)
MAX_SKIPPED_EPISODES = 100


class OneSeatVectorEnv(VectorEnv[Any, Any, Any]):
    """Exposes one seat of a batch of envs through Gymnasium's vector API.

    An env whose episode ends is reset in the same step. Its last observation is infos["final_obs"].

    Args:
        game: a registered name, or a reference to a user's code.
        num_envs: the number of envs.
        opponent: the name of a scripted opponent, or any `Player`, such as a trained agent.
        seat: the name of the caller's seat. The default is the first.
        render_mode: "human", "rgb_array" or None.
        config: the game's settings.
    """

    closed = True  # until `game` exists: Gymnasium closes an env even if __init__ fails

    def __init__(
        self,
        game: str,
        num_envs: int = 1,
        opponent: str | Player = "random",
        seat: str | None = None,
        render_mode: RenderMode = None,
        **config: Any,
    ) -> None:
        keys = [field.name for field in dataclasses.fields(find_game(game).config)]
        for key in config.keys() - keys:
            raise make_unknown_name_error("key", key, [*keys, "num_envs", "opponent", "seat"])
        self.game = wrap_for_render_mode(make_host_batch(game, num_envs, **config), render_mode)
        self.closed, self.render_mode = False, render_mode
        spec = self.game.spec
        if seat is not None and seat not in spec.seats:
            raise make_unknown_name_error("seat", seat, spec.seats)
        self._seat = 0 if seat is None else spec.seats.index(seat)
        self._opponent = opponent if isinstance(opponent, Player) else make_opponent(opponent, spec)
        self._opponent.check_game(spec)
        player_indices = np.zeros((self.game.num_games, len(spec.seats)), int)
        player_indices[:, self._seat] = NO_PLAYER
        self._driver = EnvDriver(self.game, [self._opponent], player_indices)
        self._is_running = False

        self.num_envs = self.game.num_games
        self.metadata = {
            "autoreset_mode": AutoresetMode.SAME_STEP,
            **get_render_metadata(self.game),
        }
        self.single_observation_space = spec.observation_space
        self.single_action_space = spec.action_space
        self.observation_space = batch_space(spec.observation_space, self.num_envs)
        self.action_space = batch_space(spec.action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        game_seed = None  # reseeding can restart the game's process, so avoid it if possible
        if seed is not None or not self._is_running:
            game_seed, opponent_seed = self.np_random.integers(2**63, size=2).tolist()
            self._opponent.seed(opponent_seed)
        self._driver.reset(game_seed)
        for _ in self._step_opponents():
            pass
        step = self._driver.latest
        self._is_running = True
        return copy_seat(step.observations, ALL_ENVS, self._seat), self._build_mask_info(step)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._is_running:
            raise ResetNeededError("No episode is running: call reset() before step().")
        seat, driver = self._seat, self._driver
        driver.actions[:, seat] = self._validate_actions(actions)
        step = driver.step()
        rewards = step.rewards[:, seat].copy()
        terminated, truncated = step.terminated[:, seat].copy(), step.truncated[:, seat].copy()
        ended = terminated | truncated
        final = self._merge_final_observations(None, step, ended)
        for step in self._step_opponents():
            rewards += step.rewards[:, seat] * ~ended
            terminated |= step.terminated[:, seat] & ~ended
            truncated |= step.truncated[:, seat] & ~ended
            final = self._merge_final_observations(final, step, (terminated | truncated) & ~ended)
            ended = terminated | truncated
        infos = self._build_mask_info(step)
        if final is not None:
            infos |= {
                "final_obs": final,
                "_final_obs": ended,
                "final_info": {},
                "_final_info": ended,
            }
            if np.count_nonzero(step.aborted):
                infos |= {"aborted": step.aborted.copy(), "_aborted": step.aborted.copy()}
        return copy_seat(step.observations, ALL_ENVS, seat), rewards, terminated, truncated, infos

    def render(self) -> tuple[Any, ...] | None:
        """Return an image of each env. In "human" mode, the window shows only the first."""
        if self.render_mode != "rgb_array":
            return render_env(self.game, self.render_mode)
        return tuple(render_env(self.game, "rgb_array", index) for index in range(self.num_envs))

    def action_masks(self) -> np.ndarray:
        """Return bool [env, action], True where legal."""
        if not self._is_running:
            raise ResetNeededError("No episode is running: call reset() before action_masks().")
        if (masks := self._driver.latest.masks) is None:
            return np.ones((self.num_envs, sum(get_branch_sizes(self.single_action_space))), bool)
        return masks[:, self._seat].copy()

    def close_extras(self, **kwargs: Any) -> None:
        self.game.close()

    def _validate_actions(self, actions: Any) -> np.ndarray:
        """Reject invalid actions before the opponent's state advances."""
        space: Any = self.single_action_space
        actions = validate_actions(actions, (self.num_envs, *space.shape), space.dtype)
        if isinstance(space, gymnasium.spaces.Box):
            return actions
        if np.count_nonzero(invalid := (actions < 0) | (actions >= get_action_counts(space))):
            raise InputError(f"The action {actions[invalid][0]} is outside the space {space}.")
        return actions

    def _step_opponents(self) -> Iterator[Step]:
        """Step the envs in which this seat is waiting or eliminated, until it acts in all."""
        step, skipped_count = self._driver.latest, 0
        while np.count_nonzero(is_acting := step.acting[:, self._seat]) < self.num_envs:
            if skipped_count > MAX_SKIPPED_EPISODES * self.num_envs:
                self._is_running, name = False, self.game.spec.seats[self._seat]
                raise InputError(f"Episodes keep ending with no turn for {name}. Change `seat`.")
            yield (step := self._driver.step(idle=is_acting))
            skipped_count += int(np.count_nonzero(step.game_over))

    def _merge_final_observations(self, final: Any, step: Step, env_mask: np.ndarray) -> Any:
        """Add the final observations of `env_mask` to `final`, which is None until any exist."""
        if not np.count_nonzero(env_mask):  # several times faster than any() on a small array
            return final
        latest = copy_seat(step.final_observations, ALL_ENVS, self._seat)
        if final is None:
            return latest
        map_arrays(lambda old, new: old.__setitem__(env_mask, new[env_mask]), final, latest)
        return final

    def _build_mask_info(self, step: Step) -> dict[str, Any]:
        if step.masks is None:
            return {}
        masks = step.masks[:, self._seat].astype(np.int8)
        return {"action_mask": masks, "_action_mask": np.ones(self.num_envs, bool)}


class OneSeatEnv(gymnasium.Env[Any, Any]):
    """Exposes one seat of a single env to Gymnasium. See `OneSeatVectorEnv` for the arguments."""

    metadata = {"render_modes": RENDER_MODES}  # noqa: RUF012 - Gymnasium reads it on the class

    def __init__(self, game: str, **arguments: Any) -> None:
        self._vector_env = OneSeatVectorEnv(game, 1, **arguments)
        self.game_spec = self._vector_env.game.spec
        self.observation_space = self._vector_env.single_observation_space
        self.action_space = self._vector_env.single_action_space
        self.metadata = get_render_metadata(self._vector_env.game)
        self.render_mode = self._vector_env.render_mode
        self._is_running = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, infos = self._vector_env.reset(seed=seed)
        self._is_running = True
        return _unbatch(observations, infos)

    def action_masks(self) -> np.ndarray:
        """Return bool [action], True where legal, as sb3-contrib's MaskablePPO requires."""
        return self._vector_env.action_masks()[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._is_running:
            raise ResetNeededError("No episode is running: call reset() before step().")
        space: Any = self.action_space
        actions = validate_actions(action, space.shape, space.dtype)[None]
        observations, rewards, terminated, truncated, infos = self._vector_env.step(actions)
        self._is_running = "final_obs" not in infos
        observation, info = _unbatch(infos.get("final_obs", observations), infos)
        return observation, rewards.item(), terminated.item(), truncated.item(), info

    def render(self) -> Any:
        return render_env(self._vector_env.game, self.render_mode)

    def close(self) -> None:
        self._vector_env.close()


def _unbatch(observations: Any, infos: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    info: dict[str, Any] = {
        key: infos[key][0] for key in ("action_mask", "aborted") if key in infos
    }
    return map_arrays(lambda array: array[0], observations), info
