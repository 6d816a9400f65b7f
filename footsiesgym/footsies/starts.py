"""Varied starts: a training-only setting that randomizes a round's initial positions and guards.

Self-play seldom reaches a corner or a depleted guard, and a best response exploits those states.
"""

import numpy as np

from footsiesgym.footsies.engine import State
from footsiesgym.footsies.observations import observe_lanes
from footsiesgym.footsies.state import FULL_GUARD, LANES, Record, lane_range
from footsiesgym.jit.rng import sample_integer, sample_uniform
from footsiesgym.kernels import inline_kernel, kernel

MIN_GAP, MAX_GAP = 2.2, 5.0  # between the fighters
MAX_POSITION = 4.3  # where a standing fighter touches the wall
WALL_MARGIN = 0.1  # extends the sampled range at both ends, so that many rounds start at a wall
GUARD_PROBABILITY = 0.6  # of randomizing both guards in a varied round


@kernel
def vary_starts(
    env_mask: np.ndarray,
    probability: float,
    rng_states: np.ndarray,
    state: State,
    observations: np.ndarray,
) -> None:
    """Randomize each env in `env_mask` with `probability`, and update its observations.

    Args:
        env_mask: bool [env], True for the envs that have just been reset.
        rng_states: uint64 [env].
    """
    for env_index in range(len(env_mask)):
        if not env_mask[env_index]:
            continue
        block, lane = divmod(env_index, LANES)
        fights, rounds = state.fights[block], state.rounds[block]
        if vary_start(fights, rounds, lane, probability, rng_states[env_index : env_index + 1]):
            observe_lanes(fights, rounds, lane_range(lane, lane + 1), observations[block * LANES :])


@inline_kernel
def vary_start(
    fights: Record, rounds: Record, lane: int, probability: float, rng_state: np.ndarray
) -> bool:
    """Randomize a lane that has just been reset with `probability`, and return whether it was."""
    if sample_uniform(rng_state) >= probability:
        return False
    gap = MIN_GAP + (MAX_GAP - MIN_GAP) * sample_uniform(rng_state)
    fraction = min(max((1 + 2 * WALL_MARGIN) * sample_uniform(rng_state) - WALL_MARGIN, 0.0), 1.0)
    fights.p1.position[lane] = left = (2 * MAX_POSITION - gap) * fraction - MAX_POSITION
    fights.p2.position[lane] = left + gap
    if sample_uniform(rng_state) < GUARD_PROBABILITY:
        fights.p1.guard[lane] = rounds.p1.last_guard[lane] = _sample_guard(rng_state)
        fights.p2.guard[lane] = rounds.p2.last_guard[lane] = _sample_guard(rng_state)
    return True


@inline_kernel
def _sample_guard(rng_state: np.ndarray) -> int:
    return sample_integer(rng_state, 0, FULL_GUARD)
