"""`HostTensorGame`: any game on the CPU, with tensors that share the memory of its arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from footsiesgym.batch import BatchGame, Seed, Step, map_arrays
from footsiesgym.errors import InputError
from footsiesgym.screen.canvas import PaletteImage


class HostTensorGame(BatchGame):
    """Wraps `game`, so that each `Step` holds zero-copy tensors. It takes tensors or arrays."""

    device = torch.device("cpu")

    def __init__(self, game: BatchGame) -> None:
        super().__init__(game.spec, game.num_games)
        self._game, self.step_rate = game, game.step_rate
        self._array_step: Step | None = None

    def reset(self, games: Any = None, *, seed: Seed = None) -> Step:
        return self._reset(_to_host_array(games, "games"), seed)

    def step(self, actions: Any, idle: Any = None) -> Step:
        return self._step(_to_host_array(actions, "actions"), _to_host_array(idle, "idle"))

    def get_state(self) -> dict[str, np.ndarray]:
        return self._game.get_state()

    def set_state(self, state: Mapping[str, np.ndarray]) -> Step:
        return self._convert_step(self._game.set_state(state))

    def draw(self, game: int = 0) -> PaletteImage:
        return self._game.draw(game)

    def close(self) -> None:
        self._game.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._game,)  # copies of the tensors would not share its memory

    def _reset(self, games: np.ndarray, seed: Seed) -> Step:
        return self._convert_step(self._game.reset(games, seed=seed))

    def _step(self, actions: np.ndarray, idle: np.ndarray | None) -> Step:
        return self._convert_step(self._game.step(actions, idle))

    def _convert_step(self, step: Step) -> Step:
        if step is not self._array_step:
            tensors = {
                field.name: map_arrays(torch.from_numpy, arrays)
                for field in dataclasses.fields(step)
                if (arrays := getattr(step, field.name)) is not None
            }
            self._array_step, self._tensor_step = step, Step(**tensors)
        return self._tensor_step


def _to_host_array(value: Any, name: str) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if not value.is_cpu:
        raise InputError(f"{name} must be on the CPU, as this game is, not on {value.device}.")
    try:
        return value.detach().numpy()
    except TypeError:
        raise InputError(
            f"{name} must be a dense tensor of a NumPy dtype, not {value.dtype}."
        ) from None
