"""A user's PettingZoo or Gymnasium env, as a `BatchGame`."""

import copy
import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Annotated, Any

import gymnasium
import numpy as np
from pettingzoo import AECEnv

from footsiesgym.adapters.seat_spaces import SeatActions, SeatObservations
from footsiesgym.batch import BatchGame, GameSpec, Seed, Step, rank_by_team
from footsiesgym.errors import InputError
from footsiesgym.utils.validation import Range

GYMNASIUM_SEAT = "player"  # the only seat of a Gymnasium env
Factory = Callable[..., Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImportedConfig:
    """Configures a user's PettingZoo or Gymnasium env."""

    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)  # for the env's constructor
    teams: tuple[int, ...] | None = None  # each seat's team; by default, one per seat
    max_t: Annotated[int, Range(1, 10**9)] = 100_000  # truncates an episode at this many steps


def describe_imported(name: str, factory: Factory, config: ImportedConfig) -> GameSpec:
    """Return the `GameSpec`, called `name`, of the env that `factory` creates."""
    seats, observations, actions, takes_turns = _inspect_env(factory, json.dumps(config.kwargs))
    teams = tuple(range(len(seats))) if config.teams is None else config.teams
    if len(teams) != len(seats) or set(teams) != set(range(len(set(teams)))):
        raise InputError(
            f"env.teams must give each of the {len(seats)} seats a team, numbered from 0 with no "
            f"gap, not {list(teams)}."
        )
    return GameSpec(
        name=name,
        rules_version=1,
        seats=tuple(map(str, seats)),
        teams=teams,
        observation_space=observations.space,
        action_space=actions.space,
        settings=dataclasses.asdict(config),
        takes_turns=takes_turns,
    )


def build_imported(
    name: str, factory: Factory, config: ImportedConfig, num_games: int, seed: Seed
) -> BatchGame:
    """Create a batch of `num_games` envs from `factory`."""
    takes_turns = describe_imported(name, factory, config).takes_turns
    game_class = AECBatchGame if takes_turns else PettingZooBatchGame
    return game_class(name, factory, config, num_games, seed)


class PettingZooBatchGame(BatchGame):
    """Steps a list of PettingZoo parallel envs, one after another.

    A seat's score is its return. Teams rank by the mean score of their seats.
    """

    def __init__(
        self, name: str, factory: Factory, config: ImportedConfig, num_games: int, seed: Seed
    ) -> None:
        super().__init__(describe_imported(name, factory, config), num_games)
        kwargs_json = json.dumps(config.kwargs)
        seats, self._observations, self._actions, _ = _inspect_env(factory, kwargs_json)
        self._seats = {agent: seat for seat, agent in enumerate(seats)}
        self._max_t = config.max_t
        self._envs = [_make_env(factory, config.kwargs) for _ in range(num_games)]
        self._rng = np.random.default_rng(seed)
        self._is_seeded = np.zeros(num_games, bool)
        self._step_counts = np.zeros(num_games, int)
        self._result = Step.allocate(self.spec, num_games, {}, self._actions.mask_size)
        self._returns = np.zeros(self._result.rewards.shape)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _reset(self, games: np.ndarray, seed: Seed) -> Step:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
            self._is_seeded[games] = False
        self._result.clear_outcomes()
        for env_index in np.flatnonzero(games).tolist():
            self._start_episode(env_index)
        return self._result

    def _step(self, actions: np.ndarray, idle: np.ndarray | None) -> Step:
        self._result.clear_outcomes()
        for env_index in range(self.num_games):
            if idle is None or not idle[env_index]:
                self._step_env(env_index, actions[env_index])
        return self._result

    def _start_episode(self, env_index: int) -> None:
        seed = None if self._is_seeded[env_index] else int(self._rng.integers(2**31))
        self._is_seeded[env_index] = True
        self._step_counts[env_index] = self._returns[env_index] = 0
        self._reset_env(env_index, seed)

    def _reset_env(self, env_index: int, seed: int | None) -> None:
        observations, infos = self._envs[env_index].reset(seed=seed)
        self._write_observations(env_index, self._envs[env_index].agents, observations, infos)

    def _step_env(self, env_index: int, actions: np.ndarray) -> None:
        env, step = self._envs[env_index], self._result
        agent_actions = {
            agent: self._actions.convert_action(seat, actions[seat])
            for agent, seat in self._seats.items()
            if step.acting[env_index, seat]
        }
        observations, rewards, terminated, truncated, infos = env.step(agent_actions)
        self._step_counts[env_index] += 1
        self._add_rewards(env_index, rewards)
        is_timeout = self._step_counts[env_index] >= self._max_t
        live_agents = [
            agent
            for agent in env.agents
            if not (is_timeout or terminated.get(agent) or truncated.get(agent))
        ]
        for agent in agent_actions.keys() - live_agents:
            self._end_seat(env_index, agent, observations.get(agent), terminated.get(agent))
        if live_agents:
            self._write_observations(env_index, live_agents, observations, infos)
        else:
            self._finish_episode(env_index)

    def _add_rewards(self, env_index: int, rewards: dict[Any, float]) -> None:
        for agent in rewards.keys() & self._seats.keys():
            self._result.rewards[env_index, self._seats[agent]] += rewards[agent]
            self._returns[env_index, self._seats[agent]] += rewards[agent]

    def _end_seat(self, env_index: int, agent: Any, observation: Any, terminated: Any) -> None:
        step, seat = self._result, self._seats[agent]
        if terminated or observation is None:  # bootstrapping needs an observation
            step.terminated[env_index, seat] = True
        else:
            step.truncated[env_index, seat] = True
        if observation is not None:
            self._observations.write(step.final_observations, env_index, seat, observation)

    def _write_observations(
        self, env_index: int, agents: list[Any], observations: Any, infos: Any
    ) -> None:
        step = self._result
        step.acting[env_index] = False
        for agent in agents:
            seat, observation = self._seats[agent], observations[agent]
            step.acting[env_index, seat] = True
            self._observations.write(step.observations, env_index, seat, observation)
            if step.masks is not None:
                mask = step.masks[env_index, seat]
                self._actions.write_mask(mask, seat, observation, infos.get(agent))

    def _finish_episode(self, env_index: int) -> None:
        step, teams = self._result, np.array(self.spec.teams)
        step.game_over[env_index], step.scores[env_index] = True, self._returns[env_index]
        means = np.bincount(teams, self._returns[env_index]) / np.bincount(teams)
        step.ranks[env_index] = rank_by_team(teams, means)
        self._start_episode(env_index)


class AECBatchGame(PettingZooBatchGame):
    """Steps a list of PettingZoo AEC envs. A step is one seat's action."""

    def _reset_env(self, env_index: int, seed: int | None) -> None:
        self._envs[env_index].reset(seed=seed)
        if not self._advance_turn(env_index):
            raise InputError("The env's episode was over before any agent could act.")

    def _step_env(self, env_index: int, actions: np.ndarray) -> None:
        env = self._envs[env_index]
        seat = self._seats[env.agent_selection]
        env.step(self._actions.convert_action(seat, actions[seat]))
        self._step_counts[env_index] += 1
        self._add_rewards(env_index, env.rewards)
        if self._step_counts[env_index] >= self._max_t:
            for agent in env.agents:
                self._end_seat(env_index, agent, env.observe(agent), env.terminations[agent])
            self._finish_episode(env_index)
        elif not self._advance_turn(env_index):
            self._finish_episode(env_index)

    def _advance_turn(self, env_index: int) -> bool:
        """Remove finished agents, then observe for the next. Return whether there is one."""
        env = self._envs[env_index]
        for _ in range(len(self._seats) + 1):
            if not env.agents:
                return False
            agent, (observation, _, terminated, truncated, info) = env.agent_selection, env.last()
            if not (terminated or truncated):
                self._write_observations(env_index, [agent], {agent: observation}, {agent: info})
                return True
            self._end_seat(env_index, agent, observation, terminated)
            env.step(None)
            self._add_rewards(env_index, env.rewards)
        raise InputError(
            f"The env keeps {agent!r} after its last step. Call _was_dead_step in its step()."
        )


class _GymnasiumAdapter:
    """Gives a Gymnasium env the part of PettingZoo's parallel API that this module uses."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._env = env
        self.possible_agents = self.agents = [GYMNASIUM_SEAT]
        self.observation_space = lambda _: env.observation_space
        self.action_space = lambda _: env.action_space
        self.close = env.close

    def reset(self, seed: int | None) -> list[dict[str, Any]]:
        return [{GYMNASIUM_SEAT: value} for value in self._env.reset(seed=seed)]

    def step(self, actions: dict[str, Any]) -> list[dict[str, Any]]:
        return [{GYMNASIUM_SEAT: value} for value in self._env.step(actions[GYMNASIUM_SEAT])]


def _make_env(factory: Factory, kwargs: dict[str, Any]) -> Any:
    env = factory(**copy.deepcopy(kwargs))
    if isinstance(env, gymnasium.Env):
        return _GymnasiumAdapter(env)
    if not hasattr(env, "possible_agents"):
        raise InputError(
            "env must make a Gymnasium env, or a PettingZoo env with possible_agents, "
            f"but it made a {type(env).__name__}."
        )
    return env


@functools.cache
def _inspect_env(
    factory: Factory, kwargs: str
) -> tuple[list[Any], SeatObservations, SeatActions, bool]:
    """Return an env's seats, spaces and whether it takes turns. Creating an env can be slow."""
    try:
        env = _make_env(factory, json.loads(kwargs))
    except (TypeError, ImportError, gymnasium.error.Error) as error:
        raise InputError(f"Cannot make the env with env.kwargs={kwargs}: {error}") from None
    try:
        seats = list(env.possible_agents)
        observations = SeatObservations([env.observation_space(agent) for agent in seats])
        actions = SeatActions([env.action_space(agent) for agent in seats])
        return seats, observations, actions, isinstance(env, AECEnv)
    finally:
        env.close()
