"""Compares a game's device version with its host engine."""

import dataclasses
from typing import Any

import numpy as np
import torch

from footsiesgym.batch import BatchGame, Step
from footsiesgym.device.game import DeviceGame
from footsiesgym.players import get_action_counts
from footsiesgym.registry import make_device_batch, make_host_batch

# With the standard rules of Footsies, these give over a hundred KOs.
ENV_COUNT, STEP_COUNT = 200, 200
IDLE_PROBABILITY = 0.05
ACTION_REPEAT_PROBABILITY = 0.5  # held inputs reach states that independent ones seldom do


def find_device_mismatch(game: str, /, device: str | torch.device, **config: Any) -> str | None:
    """Step a small batch on `device` beside the host engine, with the same seed and actions.

    It does not use torch's random generators.

    Args:
        game: the name of a game that has a device version.
        device: where to run that version.
        config: the game's settings.

    Returns:
        A description of the first difference, or None if every field of every step is identical.
    """
    with (
        make_device_batch(game, ENV_COUNT, 0, device, **config) as device_game,
        make_host_batch(game, ENV_COUNT, 0, **config) as host_game,
    ):
        return compare_games(device_game, host_game, STEP_COUNT)


def compare_games(device_game: DeviceGame, host_game: BatchGame, step_count: int) -> str | None:
    """Reset both games and play `step_count` random steps, in which some envs are idle.

    Returns:
        A description of the first difference, or None.
    """
    rng, spec = np.random.default_rng(0), host_game.spec
    actions = np.zeros((host_game.num_games, len(spec.seats)), np.int64)
    if mismatch := compare_steps(device_game.reset(), host_game.reset()):
        return f"After reset, {mismatch}"
    for step_index in range(step_count):
        sampled = rng.integers(get_action_counts(spec.action_space), size=actions.shape)
        actions = np.where(rng.random(actions.shape) < ACTION_REPEAT_PROBABILITY, actions, sampled)
        idle = rng.random(len(actions)) < IDLE_PROBABILITY
        inputs = (torch.from_numpy(array).to(device_game.device) for array in (actions, idle))
        if mismatch := compare_steps(device_game.step(*inputs), host_game.step(actions, idle)):
            return f"At step {step_index}, {mismatch}"
    return None


def compare_steps(device_step: Step, host_step: Step) -> str | None:
    """Describe the first element whose bits differ between the two steps, or return None."""
    tensors = _flatten_step(device_step)
    for name, expected in _flatten_step(host_step).items():
        actual = tensors[name].cpu().numpy()
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return (
                f"{name} is {actual.dtype} {actual.shape} on the device, but {expected.dtype} "
                f"{expected.shape} on the host."
            )
        bits = f"u{expected.itemsize}"
        if (differs := actual.view(bits) != expected.view(bits)).any():
            index = tuple(np.argwhere(differs)[0].tolist())
            return (
                f"{name}{list(index)} is {actual[index]!s} on the device, but "
                f"{expected[index]!s} on the host."
            )
    return None


def _flatten_step(step: Step) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for field in dataclasses.fields(step):
        value = getattr(step, field.name)
        if isinstance(value, dict):
            arrays |= {f"{field.name}.{key}": array for key, array in value.items()}
        elif value is not None:
            arrays[field.name] = value
    return arrays
