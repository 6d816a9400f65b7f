"""Action validation and output buffers, which all games' step kernels share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from footsiesgym.batch import GameSpec, Step
from footsiesgym.errors import InputError
from footsiesgym.kernels import inline_kernel, shared_kernel
from footsiesgym.players import get_action_counts

ALL_IN_RANGE = -1


class StepBuffers(NamedTuple):
    """Holds the `Step` fields of the same names, in a form that kernels can write to."""

    acting: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    game_over: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray
    events: np.ndarray  # [env, seat, event]


def allocate_step(
    spec: GameSpec, num_games: int, events: Sequence[str], choices: int = 0
) -> tuple[Step, StepBuffers]:
    """Allocate a `Step` and `StepBuffers` that share their arrays. See `Step.allocate`."""
    totals = np.zeros((num_games, len(spec.seats), len(events)), np.int32)
    views = {name: totals[..., index] for index, name in enumerate(events)}
    step = Step.allocate(spec, num_games, views, choices)
    return step, StepBuffers._make(
        [*(getattr(step, name) for name in StepBuffers._fields[:-1]), totals]
    )


def make_action_range_error(spec: GameSpec, actions: np.ndarray, env_index: int) -> InputError:
    """Return the error for the out-of-range `actions` [env, seat] of one env."""
    return InputError(
        f"The actions {actions[env_index].tolist()} of env {env_index} are outside the action "
        f"space. Use 0 to {get_action_counts(spec.action_space) - 1}."
    )


@shared_kernel
def find_invalid_env_index(
    actions: np.ndarray, acting: np.ndarray, idle: np.ndarray, action_count: int
) -> int:
    """Return the first env that would read an out-of-range Discrete action, or `ALL_IN_RANGE`.

    Args:
        actions: int [env, seat].
        acting: bool [env, seat].
        idle: bool [env].
        action_count: the size of the action space.
    """
    largest = np.uint64(0)  # unsigned, so that a negative action also exceeds the limit
    for action in actions.flat:  # vectorized, and sufficient if all actions are valid
        largest = max(largest, np.uint64(action))
    for env_index in range(len(actions) if largest >= np.uint64(action_count) else 0):
        for seat in range(actions.shape[1]):
            is_valid = 0 <= actions[env_index, seat] < action_count
            if not is_valid and acting[env_index, seat] and not idle[env_index]:
                return env_index
    return ALL_IN_RANGE


@inline_kernel
def clear_step_buffers(buffers: StepBuffers) -> None:
    """Do what `Step.clear_outcomes` does, inside a kernel."""
    buffers.rewards.fill(0)
    for flags in (buffers.terminated, buffers.truncated):
        flags.fill(False)
    buffers.game_over.fill(False)
