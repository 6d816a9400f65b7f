"""The kernels of a step.

The embedded game fuses the three stages block by block, to stay in cache. With a server, the first
and last stages run separately.
"""

from typing import NamedTuple

import numpy as np

from footsiesgym.footsies.inputs import choose_inputs
from footsiesgym.footsies.observations import observe_lanes
from footsiesgym.footsies.rewards import write_events, write_rewards
from footsiesgym.footsies.rules import LEFT, RIGHT, Workspace, advance_block, is_knockout
from footsiesgym.footsies.state import (
    INITIAL_FIGHTS,
    INITIAL_ROUNDS,
    LANES,
    Record,
    copy_lane,
    lane_range,
)
from footsiesgym.jit.prefetch import prefetch
from footsiesgym.jit.step_buffers import (
    ALL_IN_RANGE,
    StepBuffers,
    clear_step_buffers,
    find_invalid_env_index,
)
from footsiesgym.kernels import inline_kernel, kernel, no_alloc_kernel

RULES = np.dtype(
    [(name, "i4") for name in ("num_actions", "frame_skip", "max_steps")]
    + [(name, "f4") for name in ("win_reward", "guard_reward", "guard_cost")]
)


class State(NamedTuple):
    """The simulation state of a batch."""

    fights: np.ndarray  # FIGHTS [block]
    rounds: np.ndarray  # ROUNDS [block]
    queues: np.ndarray  # int32 [block, seat, slot, lane]: the delayed actions


class Outputs(NamedTuple):
    """The arrays that a step writes."""

    observations: np.ndarray  # [env]: this and the next are results of `view_as_records`
    final_observations: np.ndarray
    outcomes: StepBuffers


@no_alloc_kernel
def step_envs(
    actions: np.ndarray,
    idle: np.ndarray,
    state: State,
    rules: np.ndarray,
    workspace: Workspace,
    outputs: Outputs,
) -> int:
    """Step the envs that are not idle.

    Args:
        actions: int64 [env, seat].
        idle: bool [env].
        rules: RULES [1].

    Returns:
        ALL_IN_RANGE, or the index of an env whose action is out of range, with nothing changed.
    """
    env_index = find_invalid_env_index(actions, outputs.outcomes.acting, idle, rules[0].num_actions)
    if env_index != ALL_IN_RANGE:
        return env_index
    clear_step_buffers(outputs.outcomes)
    start, stop = find_active_range(idle, 0)
    while start < stop:
        block, lanes = get_block_lanes(start, stop)
        if block + 1 < len(state.fights):
            prefetch(state.fights[block + 1])
            prefetch(state.rounds[block + 1])
        apply_actions(actions, state, block, lanes, workspace.scratch[0])
        advance_block(state.fights[block : block + 1], lanes, rules[0].frame_skip, workspace)
        finalize_step(state, block, lanes, rules[0], outputs)
        start, stop = find_active_range(idle, stop)
    return ALL_IN_RANGE


@no_alloc_kernel
def choose_all_inputs(
    actions: np.ndarray, idle: np.ndarray, state: State, workspace: Workspace, inputs: np.ndarray
) -> None:
    """Run only the choose-inputs stage, on valid actions, into `inputs` [block, seat, lane]."""
    scratch = workspace.scratch[0]
    start, stop = find_active_range(idle, 0)
    while start < stop:
        block, lanes = get_block_lanes(start, stop)
        apply_actions(actions, state, block, lanes, scratch)
        for lane in lanes:
            inputs[block, 0, lane] = scratch.p1.input[lane]
            inputs[block, 1, lane] = scratch.p2.input[lane]
        start, stop = find_active_range(idle, stop)


@no_alloc_kernel
def finalize_envs(idle: np.ndarray, state: State, rules: np.ndarray, outputs: Outputs) -> None:
    """Run only the observe stage, for the envs that are not idle."""
    clear_step_buffers(outputs.outcomes)
    start, stop = find_active_range(idle, 0)
    while start < stop:
        block, lanes = get_block_lanes(start, stop)
        finalize_step(state, block, lanes, rules[0], outputs)
        start, stop = find_active_range(idle, stop)


@kernel
def reset_envs(env_mask: np.ndarray, state: State, observations: np.ndarray) -> None:
    """Reset the envs where `env_mask` is True, and write the observations of all envs."""
    for env_index in range(len(env_mask)):
        block, lane = divmod(env_index, LANES)
        if env_mask[env_index]:
            reset_lane(state, block, lane)
        lanes, out = lane_range(lane, lane + 1), observations[block * LANES :]
        observe_lanes(state.fights[block], state.rounds[block], lanes, out)


@inline_kernel
def find_active_range(idle: np.ndarray, start: int) -> tuple[int, int]:
    """Return (start, stop) of the next non-idle envs in one block: empty if there are none."""
    while start < len(idle) and idle[start]:
        start += 1
    limit = min(len(idle), (start // LANES + 1) * LANES)
    for env_index in lane_range(start, limit):
        if idle[env_index]:
            return start, int(np.int64(env_index))
    return start, limit


@inline_kernel
def get_block_lanes(start: int, stop: int) -> tuple[int, range]:
    """Return the block index and the lanes of the envs from `start` to `stop`."""
    block = start // LANES
    return block, lane_range(start - block * LANES, stop - block * LANES)


@inline_kernel
def apply_actions(
    actions: np.ndarray, state: State, block: int, lanes: range, scratch: Record
) -> None:
    """Record `actions` [env, seat] for `lanes`, and write their raw inputs to `scratch`."""
    rounds, queues, chosen = state.rounds[block], state.queues, actions[block * LANES :]
    for lane in lanes:
        rounds.p1.chosen[lane], rounds.p2.chosen[lane] = chosen[lane, 0], chosen[lane, 1]
    choose_inputs(rounds.p1, queues[block, 0], scratch.p1, lanes, RIGHT, LEFT)
    choose_inputs(rounds.p2, queues[block, 1], scratch.p2, lanes, LEFT, RIGHT)


@inline_kernel
def finalize_step(state: State, block: int, lanes: range, rules: Record, outputs: Outputs) -> None:
    """Write the rewards, reset the envs whose round has ended, and write the observations."""
    fights, rounds, offset = state.fights[block], state.rounds[block], block * LANES
    write_rewards(fights, rounds, lanes, rules, outputs.outcomes.rewards[offset:])
    for lane in range(np.int64(lanes.start), np.int64(lanes.stop)):
        is_timeout = rounds.steps[lane] >= rules.max_steps
        if is_timeout or is_knockout(fights, lane):
            write_round_result(fights, rounds, lane, is_timeout, outputs.outcomes, offset + lane)
            final_observations = outputs.final_observations[offset:]
            observe_lanes(fights, rounds, lane_range(lane, lane + 1), final_observations)
            reset_lane(state, block, lane)
    observe_lanes(fights, rounds, lanes, outputs.observations[offset:])


@inline_kernel
def write_round_result(
    fights: Record,
    rounds: Record,
    lane: int,
    is_timeout: bool,
    outcomes: StepBuffers,
    env_index: int,
) -> None:
    """Write the flags, ranks, scores and event totals of the round that has ended in `lane`."""
    outcomes.game_over[env_index] = True
    p1_lead = fights.p1.vital[lane] - fights.p2.vital[lane]
    for seat in range(2):
        lead = -p1_lead if seat else p1_lead
        outcomes.terminated[env_index, seat] = is_knockout(fights, lane)
        outcomes.truncated[env_index, seat] = is_timeout
        outcomes.ranks[env_index, seat], outcomes.scores[env_index, seat] = lead < 0, lead
    write_events(rounds.p1, lane, outcomes.events[env_index, 0])
    write_events(rounds.p2, lane, outcomes.events[env_index, 1])


@inline_kernel
def reset_lane(state: State, block: int, lane: int) -> None:
    """Set one env to the initial state."""
    fights, rounds, queues = state
    copy_lane(INITIAL_FIGHTS, fights[block : block + 1], lane)
    copy_lane(INITIAL_ROUNDS, rounds[block : block + 1], lane)
    for slot in range(queues.shape[2]):
        queues[block, 0, slot, lane] = queues[block, 1, slot, lane] = 0
