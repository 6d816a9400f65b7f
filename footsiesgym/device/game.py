"""`DeviceGame`: a `BatchGame` whose state and results are torch tensors on one device."""

from abc import abstractmethod
from typing import Any

import torch

from footsiesgym.batch import BatchGame, GameSpec, Seed, Step
from footsiesgym.device.validation import check_tensor, resolve_device
from footsiesgym.errors import InputError, ResetNeededError
from footsiesgym.players import get_action_counts

NO_INVALID_ENV = -1


class DeviceGame(BatchGame):
    """Steps envs with Discrete actions on `device`, with no host synchronization.

    `reset` and `step` always return the same `Step`. Its fields are tensors on `device` that keep
    their storage, with the shapes and dtypes that `Step` documents. They need not be contiguous.

    Args:
        spec: the game's seats and spaces.
        num_games: the number of envs.
        device: a GPU, or the CPU.
    """

    def __init__(self, spec: GameSpec, num_games: int, device: torch.device) -> None:
        super().__init__(spec, num_games)
        self.device = device = resolve_device(device)
        # A subclass's kernel writes an env's index here instead of applying an action that is out
        # of range. It is pinned host memory, which a GPU can write and the host can read at once.
        self._invalid_env_index = torch.full(
            (1,), NO_INVALID_ENV, device="cpu", pin_memory=device.type == "cuda"
        )
        self._invalid_env_view = self._invalid_env_index.numpy()

    def reset(self, games: Any = None, *, seed: Seed = None) -> Step:
        """Start a new episode in every env, or where `games`, bool [env], is True.

        `games` is a tensor on the device or a host array. `seed` reseeds every env.
        """
        self.check_actions()
        if games is None:
            games = torch.ones(self.num_games, dtype=torch.bool, device=self.device)
        elif not self._started:
            raise ResetNeededError("The first reset must cover every env: call reset().")
        elif not isinstance(games, torch.Tensor):
            games = torch.from_numpy(self._validate_env_mask(games, "games")).to(self.device)
        check_tensor(games, "games", (self.num_games,), torch.bool, self.device)
        step = self._reset(games, seed)
        self._started = True
        return step

    def step(self, actions: Any, idle: Any = None) -> Step:
        """Enqueue a step on torch's current stream. It can be captured in a CUDA graph.

        Args:
            actions: int64 [env, seat] on the device, of any strides. An env that gets an action
                out of range stays unchanged, and a later call raises: see `check_actions`.
            idle: bool [env] on the device, True for the envs that stay unchanged.
        """
        if not self._started:
            raise ResetNeededError("No episode is running: call reset() before step().")
        self.check_actions()
        check_tensor(actions, "actions", self._action_shape, torch.int64, self.device)
        if idle is not None:
            check_tensor(idle, "idle", (self.num_games,), torch.bool, self.device)
        return self._step(actions, idle)

    def check_actions(self) -> None:
        """Raise an `InputError`, once, if a step that has finished got an action out of range.

        It does not wait for the GPU. `step`, `reset` and `get_state` call it. Replaying a CUDA
        graph does not, so call it after replays.
        """
        env_index = int(self._invalid_env_view[0])
        if env_index != NO_INVALID_ENV:
            self._invalid_env_view[0] = NO_INVALID_ENV
            raise InputError(
                f"An earlier step gave env {env_index} an action outside the action space, so "
                "that env did not advance. "
                f"Use 0 to {get_action_counts(self.spec.action_space) - 1}."
            )

    @abstractmethod
    def get_state_tensors(self) -> list[torch.Tensor]:
        """Return the live state and result tensors. Save with `clone`, restore with `copy_`."""
