"""Scripted players on tensors, for a `DeviceGame`."""

from abc import ABC, abstractmethod

import torch

from footsiesgym.batch import GameSpec
from footsiesgym.device.validation import check_tensor, resolve_device
from footsiesgym.players import get_action_counts


class DevicePlayer(ABC):
    """Chooses actions for a fixed number of rows, with no host synchronization.

    Its random numbers come from torch's global generator for `device`.

    Args:
        spec: the game's, whose observations are a float32 Box and whose actions are Discrete.
        row_count: the number of rows in every call of `act`.
        device: where its inputs and outputs are.
    """

    def __init__(self, spec: GameSpec, row_count: int, device: torch.device) -> None:
        self.row_count, self.device = row_count, resolve_device(device)
        self._observation_shape = (row_count, *(spec.observation_space.shape or ()))

    def act(self, observations: torch.Tensor, episode_starts: torch.Tensor) -> torch.Tensor:
        """Choose an action for each row. The call can be captured in a CUDA graph.

        Args:
            observations: float32 [row, feature], of any strides.
            episode_starts: bool [row], True at an episode's first step, which clears a row's state.

        Returns:
            A new tensor, int64 [row].
        """
        shape, device = self._observation_shape, self.device
        check_tensor(observations, "observations", shape, torch.float32, device)
        check_tensor(episode_starts, "episode_starts", shape[:1], torch.bool, device)
        return self._act(observations, episode_starts)

    def get_state_tensors(self) -> list[torch.Tensor]:
        """Return the live recurrent state tensors. Save with `clone`, restore with `copy_`."""
        return []

    @abstractmethod
    def _act(self, observations: torch.Tensor, episode_starts: torch.Tensor) -> torch.Tensor: ...


class DeviceRandomPlayer(DevicePlayer):
    """Samples actions uniformly."""

    def __init__(self, spec: GameSpec, row_count: int, device: torch.device) -> None:
        super().__init__(spec, row_count, device)
        self._action_count = int(get_action_counts(spec.action_space))

    def _act(self, observations: torch.Tensor, episode_starts: torch.Tensor) -> torch.Tensor:
        return torch.randint(self._action_count, (self.row_count,), device=self.device)


class DeviceConstantPlayer(DevicePlayer):
    """Always returns `action`."""

    def __init__(
        self, spec: GameSpec, row_count: int, device: torch.device, *, action: int
    ) -> None:
        super().__init__(spec, row_count, device)
        self._action = action

    def _act(self, observations: torch.Tensor, episode_starts: torch.Tensor) -> torch.Tensor:
        return torch.full((self.row_count,), self._action, device=self.device)
