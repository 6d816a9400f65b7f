"""A `BatchGame` as a PettingZoo parallel env. With several envs, each value has a batch axis."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from pettingzoo import ParallelEnv

from footsiesgym.batch import BatchGame, Step, allocate_zeros, map_arrays, validate_actions
from footsiesgym.errors import InputError, ResetNeededError
from footsiesgym.screen.render_modes import (
    RenderMode,
    get_render_metadata,
    render_env,
    wrap_for_render_mode,
)

PerAgent = dict[str, Any]
Transition = tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]
ALL_AGENTS = "__all__"


class AgentSpaces(dict[str, Any]):
    """Maps agents to spaces, as `spaces[agent]` and as PettingZoo's `spaces(agent)`."""

    __call__ = dict.__getitem__

    @classmethod
    def from_space(cls, space: Any, agents: Sequence[str]) -> Self:
        """Give each agent a copy of `space`, so that each has its own RNG."""
        return cls((agent, copy.deepcopy(space)) for agent in agents)


class AgentFlags(dict[str, Any]):
    """Maps agents to flags. "__all__" is computed, since PettingZoo allows only agents as keys."""

    __slots__ = ()

    def __missing__(self, key: str) -> Any:
        if key != ALL_AGENTS:
            raise KeyError(key)
        return functools.reduce(lambda a, b: a & b, self.values())

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key == ALL_AGENTS else super().get(key, default)


class ParallelGameEnv(ParallelEnv):
    """Exposes `game` through PettingZoo's parallel API. `step` and `reset` return copies.

    Args:
        game: a game whose seats act simultaneously.
        describe: returns additional infos, [env] each, from one seat's observations.
        render_mode: "human", "rgb_array" or None.
    """

    def __init__(
        self,
        game: BatchGame,
        describe: Callable[[Any], dict[str, np.ndarray]] | None = None,
        render_mode: RenderMode = None,
    ) -> None:
        spec = game.spec
        if spec.takes_turns:
            raise InputError(f"Seats take turns in {spec.name}, so it cannot be a parallel env.")
        self.game, self.render_mode = wrap_for_render_mode(game, render_mode), render_mode
        self.num_envs = game.num_games
        self.metadata = {"name": f"{spec.name}_v{spec.rules_version}", **get_render_metadata(game)}
        self.possible_agents = list(spec.seats)
        self.agents: list[str] = []
        self.observation_spaces = AgentSpaces.from_space(spec.observation_space, spec.seats)
        self.action_spaces = AgentSpaces.from_space(spec.action_space, spec.seats)
        self.observation_space, self.action_space = self.observation_spaces, self.action_spaces
        self._describe = describe
        self._envs = 0 if self.num_envs == 1 else slice(None)  # a single env has no batch axis
        self._seats = {agent: seat for seat, agent in enumerate(spec.seats)}
        self._ignored_action = allocate_zeros(spec.action_space, ())

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[PerAgent, PerAgent]:
        step = self.game.reset(seed=seed)
        self.agents = self.possible_agents.copy()
        has_infos = step.masks is not None or self._describe is not None
        self._is_flat = not has_infos and not isinstance(step.observations, dict)
        return self._split_by_agent(step.observations), self._build_infos(step, step.observations)

    def step(self, actions: Mapping[str, Any]) -> Transition:
        if not self.agents:
            raise ResetNeededError("No episode is running: call reset() before step().")
        step = self._step_game(actions)
        if self.num_envs == 1:
            return self._build_single_transition(step)
        has_aborted = bool(np.count_nonzero(step.aborted))
        return self._build_batch_transition(step, get_next_observations(step), has_aborted)

    def render(self) -> np.ndarray | None:
        """Render the first env."""
        return render_env(self.game, self.render_mode)

    def close(self) -> None:
        self.game.close()

    def _step_game(self, actions: Mapping[str, Any]) -> Step:
        try:
            if len(actions) != len(self.agents):
                raise KeyError
            if len(actions) < len(self._seats):
                finished_agents = self._seats.keys() - self.agents
                actions = {**actions, **dict.fromkeys(finished_agents, self._ignored_action)}
            seat_actions = [actions[agent] for agent in self._seats]
        except KeyError, TypeError, IndexError:
            raise InputError(f"Give a dict with one action for each of {self.agents}.") from None
        if self.num_envs > 1:
            columns = self._validate_actions(seat_actions, (self.num_envs,))
            return self.game.step(np.stack(columns, axis=1))
        try:
            return self.game.step([seat_actions])
        except InputError:
            self._validate_actions(seat_actions, ())  # reports a wrong shape without the batch axes
            raise

    def _validate_actions(self, actions: list[Any], batch_shape: tuple[int, ...]) -> list[Any]:
        space: Any = self.game.spec.action_space
        shape = (*batch_shape, *space.shape)
        return [validate_actions(action, shape, space.dtype) for action in actions]

    def _build_single_transition(self, step: Step) -> Transition:
        """Return a single env's transition. For latency, the common case is one loop over lists."""
        (seat_rewards,) = step.rewards.tolist()
        (terminated,), (truncated,) = step.terminated.tolist(), step.truncated.tolist()
        any_ended = True in terminated or True in truncated
        arrays = get_next_observations(step) if any_ended else step.observations
        is_flat = self._is_flat
        observations: PerAgent = {}
        infos: PerAgent = {}
        rewards, terminateds, truncateds = {}, AgentFlags(), AgentFlags()
        for agent in self.agents:
            seat = self._seats[agent]
            rewards[agent] = seat_rewards[seat]
            terminateds[agent], truncateds[agent] = terminated[seat], truncated[seat]
            if is_flat:
                observations[agent], infos[agent] = arrays[0, seat].copy(), {}  # type: ignore[index]
        if not is_flat:
            observations, infos = self._split_by_agent(arrays), self._build_infos(step, arrays)
        if any_ended:
            for info in infos.values() if step.aborted[0] else ():
                info["aborted"] = True
            self.agents = [a for a in self.agents if not (terminateds[a] or truncateds[a])]
        return observations, rewards, terminateds, truncateds, infos

    def _build_batch_transition(self, step: Step, final: Any, has_aborted: bool) -> Transition:
        """Return a batched transition, whose infos hold views of the observations `final`."""
        infos = self._build_infos(step, step.observations)
        for agent, seat in self._seats.items():
            infos[agent]["final_obs"] = map_arrays(lambda array, s=seat: array[:, s], final)
            if has_aborted:
                infos[agent]["aborted"] = copy.deepcopy(step.aborted)  # an array or a tensor
        return (
            self._split_by_agent(step.observations),
            self._split_by_agent(step.rewards),
            AgentFlags(self._split_by_agent(step.terminated)),
            AgentFlags(self._split_by_agent(step.truncated)),
            infos,
        )

    def _split_by_agent(self, arrays: Any) -> PerAgent:
        return {agent: copy_seat(arrays, self._envs, self._seats[agent]) for agent in self.agents}

    def _build_infos(self, step: Step, observations: Any) -> PerAgent:
        infos: PerAgent = {agent: {} for agent in self.agents}
        for agent, info in infos.items():
            seat = self._seats[agent]
            if self._describe:
                values = self._describe(copy_seat(observations, slice(None), seat))
                info.update(
                    {k: v.item() for k, v in values.items()} if self.num_envs == 1 else values
                )
            if step.masks is not None:
                info["action_mask"] = step.masks[self._envs, seat].astype(np.int8)
        return infos


def copy_seat(arrays: Any, envs: int | slice, seat: int) -> Any:
    """Return a copy of `arrays[envs, seat]`, for an array or a dict of arrays."""
    return map_arrays(lambda array: array[envs, seat].copy(), arrays)


def get_next_observations(step: Step) -> Any:
    """Return a copy of the step's next observations, from before finished envs were reset."""
    ended = (step.terminated | step.truncated).nonzero()

    def merge_final(current: np.ndarray, final: np.ndarray) -> np.ndarray:
        merged = current.copy()
        merged[ended] = final[ended]
        return merged

    return map_arrays(merge_final, step.observations, step.final_observations)
