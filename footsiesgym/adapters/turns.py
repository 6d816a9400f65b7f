"""One `BatchGame` in which seats take turns, as a PettingZoo AEC env."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from pettingzoo import AECEnv

from footsiesgym.adapters.parallel import AgentSpaces
from footsiesgym.batch import BatchGame, allocate_zeros, validate_actions
from footsiesgym.errors import InputError, ResetNeededError, make_unknown_name_error
from footsiesgym.screen.render_modes import (
    RenderMode,
    get_render_metadata,
    render_env,
    wrap_for_render_mode,
)


class TurnGameEnv(AECEnv, ABC):
    """Exposes a game with masked Discrete actions, whose seats end together, as an AEC env.

    A subclass implements `observe`, since a `Step` has no observations for waiting seats.
    """

    def __init__(
        self, game: BatchGame, observation_space: Space[Any], render_mode: RenderMode
    ) -> None:
        spec = game.spec
        self.game, self.render_mode = wrap_for_render_mode(game, render_mode), render_mode
        self.metadata = {
            "name": f"{spec.name}_v{spec.rules_version}",
            "is_parallelizable": False,
            **get_render_metadata(game),
        }
        self.possible_agents = list(spec.seats)
        self.agents: list[str] = []
        self.observation_spaces = AgentSpaces.from_space(observation_space, spec.seats)
        self.action_spaces = AgentSpaces.from_space(spec.action_space, spec.seats)
        self.observation_space, self.action_space = self.observation_spaces, self.action_spaces
        self._actions = allocate_zeros(spec.action_space, (1, len(spec.seats)))

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> None:
        self._latest_step = self.game.reset(seed=seed)
        self.agents = self.possible_agents.copy()
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self._skip_agent_selection = None
        self._update_agents(illegal_agent=None)

    def step(self, action: Any) -> None:
        if not self.agents:
            raise ResetNeededError("No episode is running: call reset() before step().")
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        seat, masks = self.get_seat_index(agent), self._latest_step.masks
        assert masks is not None
        self._actions[0, seat] = index = validate_actions(action, (), self._actions.dtype).item()
        if not 0 <= index < masks.shape[-1]:
            raise InputError(f"The action {index} is outside the space {self.action_space[agent]}.")
        illegal_agent = None if masks[0, seat, index] else agent
        self._latest_step = self.game.step(self._actions)
        self._cumulative_rewards[agent] = 0.0
        self._update_agents(illegal_agent)

    def get_seat_index(self, agent: str) -> int:
        """Return the seat index of `agent`."""
        if agent not in self.possible_agents:
            raise make_unknown_name_error("agent", agent, self.possible_agents)
        return self.possible_agents.index(agent)

    def render(self) -> np.ndarray | None:
        return render_env(self.game, self.render_mode)

    def close(self) -> None:
        self.game.close()

    @abstractmethod
    def _build_info(self, agent: str, was_illegal: bool) -> dict[str, Any]: ...

    def _update_agents(self, illegal_agent: str | None) -> None:
        step = self._latest_step
        self.rewards, self.terminations, self.truncations = (
            dict(zip(self.agents, values[0].tolist(), strict=True))
            for values in (step.rewards, step.terminated, step.truncated)
        )
        self._accumulate_rewards()
        if not step.game_over[0]:
            self.agent_selection: str = self.possible_agents[step.acting[0].argmax()]
        self.infos = {
            agent: self._build_info(agent, agent == illegal_agent) for agent in self.agents
        }
