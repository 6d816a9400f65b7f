"""A game whose steps hold torch tensors, as a PettingZoo parallel env."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from footsiesgym.adapters.parallel import ParallelGameEnv, PerAgent, Transition
from footsiesgym.batch import Step
from footsiesgym.device.game import DeviceGame
from footsiesgym.device.host_game import HostTensorGame
from footsiesgym.device.validation import check_tensor
from footsiesgym.errors import InputError, ResetNeededError
from footsiesgym.screen.render_modes import RenderMode

INTEGER_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class TensorParallelEnv(ParallelGameEnv):
    """Takes and returns tensors on `device`, [env, ...] for each agent, even for a single env.

    An env whose episode ends is reset in the same step. `step` and `reset` return copies. On a GPU,
    `step` does not synchronize with the host.

    Args:
        game: one with Discrete actions and flat observations, whose seats all end together.
        describe: returns extra infos, [env] each, from one seat's observations [env, feature].
        render_mode: as in `ParallelGameEnv`, except that "human" needs the CPU.
    """

    def __init__(
        self,
        game: DeviceGame | HostTensorGame,
        describe: Callable[[Any], dict[str, Any]] | None = None,
        render_mode: RenderMode = None,
    ) -> None:
        if render_mode == "human" and isinstance(game, DeviceGame):
            raise InputError('render_mode="human" needs device="cpu". Use "rgb_array" on a GPU.')
        super().__init__(game, describe, render_mode)
        self.device = game.device

    def step(self, actions: Mapping[str, Any]) -> Transition:
        """Apply `actions`, an integer tensor [env] for each agent.

        Returns:
            Each agent's observations [env, feature], rewards [env], terminated and truncated
            flags [env], and infos, whose "final_obs" is the observation before any reset.
        """
        if not self.agents:
            raise ResetNeededError("No episode is running: call reset() before step().")
        step: Any = self.game.step(self._stack_actions(actions))
        has_ended = step.game_over[:, None, None]
        final_observations = torch.where(has_ended, step.final_observations, step.observations)
        has_aborted = self.device.type == "cpu" and bool(step.aborted.any())  # a server failed
        return self._build_batch_transition(step, final_observations, has_aborted)

    def _stack_actions(self, actions: Mapping[str, Any]) -> torch.Tensor:
        if not isinstance(actions, Mapping) or actions.keys() != self._seats.keys():
            raise InputError(f"Give a dict with one action for each of {self.agents}.")
        columns = []
        for agent in self._seats:
            column = actions[agent]
            if isinstance(column, torch.Tensor) and column.dtype in INTEGER_DTYPES:
                column = column.long()
            check_tensor(column, f"actions[{agent!r}]", (self.num_envs,), torch.int64, self.device)
            columns.append(column)
        return torch.stack(columns, dim=1)

    def _split_by_agent(self, arrays: Any) -> PerAgent:
        return dict(zip(self._seats, arrays.clone().unbind(1), strict=True))

    def _build_infos(self, step: Step, observations: Any) -> PerAgent:
        return {
            agent: self._describe(observations[:, seat]) if self._describe else {}
            for agent, seat in self._seats.items()
        }
