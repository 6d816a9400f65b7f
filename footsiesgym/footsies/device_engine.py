"""The kernels of the device version, in which one thread runs one env.

They call the functions of the host engine with a range of one lane. The host's state layout suits
a GPU as it is: adjacent threads access adjacent addresses.
"""

from typing import Any, NamedTuple

import numpy as np

from footsiesgym.footsies.engine import write_round_result
from footsiesgym.footsies.inputs import choose_inputs
from footsiesgym.footsies.observations import write_observations
from footsiesgym.footsies.opponents import advance_plans
from footsiesgym.footsies.rewards import write_rewards
from footsiesgym.footsies.rules import LEFT, RIGHT, clear_inputs, is_knockout, play_frame
from footsiesgym.footsies.starts import vary_start
from footsiesgym.footsies.state import INITIAL_FIGHTS, INITIAL_ROUNDS, LANES, lane_range
from footsiesgym.jit.step_buffers import StepBuffers
from footsiesgym.kernels import inline_kernel, no_alloc_kernel

# A tensor or a `TensorView` on the host, and the corresponding array inside a kernel.
Buffer = Any

# int32 [word]: one lane of the initial state.
INITIAL_FIGHT_WORDS = INITIAL_FIGHTS.view(np.int32)[::LANES].copy()
INITIAL_ROUND_WORDS = INITIAL_ROUNDS.view(np.int32)[::LANES].copy()


class EnvBuffers(NamedTuple):
    """The arrays of a batch, as `step_envs` and `reset_envs` see them."""

    fights: Buffer  # FIGHTS [block]
    rounds: Buffer  # ROUNDS [block]
    fight_words: Buffer  # int32 [block, word, lane]: the same memory as `fights`
    round_words: Buffer  # int32 [block, word, lane]: the same memory as `rounds`
    queues: Buffer  # int32 [block, seat, slot, lane]
    rng_states: Buffer  # uint64 [env]
    workspaces: Buffer  # SCRATCH [block]
    rules: Buffer  # RULES [1]
    varied_start_probability: Buffer  # float64 [1]
    observations: Buffer  # float32 [feature, seat, env]
    final_observations: Buffer  # float32 [feature, seat, env]
    outcomes: StepBuffers
    invalid_env_index: Buffer  # int64 [1]: set to an env whose action is out of range


class PlanBuffers(NamedTuple):
    """The arrays of the `cpu` opponent, as `advance_plan_rows` sees them."""

    cursors: Buffer  # int64 [row, track]
    samples: Buffer  # float64 [row, track]
    plan_actions: Buffer  # int64 [step]
    plan_starts: Buffer  # int64 [plan]


@no_alloc_kernel
def step_envs(
    start: int, stop: int, inputs: tuple[np.ndarray, np.ndarray], buffers: EnvBuffers
) -> None:
    """Step the envs from `start` to `stop`. inputs: actions [env, seat] and idle [env]."""
    actions, idle = inputs
    action_count = buffers.rules[0].num_actions
    for env_index in range(start, stop):
        is_idle = idle[env_index]  # read first: the mask may be one of the outcomes
        clear_env_outcomes(buffers.outcomes, env_index)
        if is_idle:
            continue
        p1_action, p2_action = actions[env_index, 0], actions[env_index, 1]
        if 0 <= p1_action < action_count and 0 <= p2_action < action_count:
            step_env(buffers, env_index, p1_action, p2_action)
        else:
            buffers.invalid_env_index[0] = env_index


@no_alloc_kernel
def reset_envs(start: int, stop: int, inputs: tuple[np.ndarray], buffers: EnvBuffers) -> None:
    """Observe the envs from `start` to `stop`. inputs: bool [env], True to reset an env first."""
    for env_index in range(start, stop):
        if inputs[0][env_index]:  # read first: the mask may be one of the outcomes
            reset_env(buffers, env_index)
        clear_env_outcomes(buffers.outcomes, env_index)
        observe_env(buffers, env_index, buffers.observations)


@no_alloc_kernel
def advance_plan_rows(
    start: int, stop: int, inputs: tuple[np.ndarray, np.ndarray, np.ndarray], buffers: PlanBuffers
) -> None:
    """Act for the rows from `start` to `stop`.

    `inputs` are observations [row, feature], episode_starts [row], and actions [row] to fill.
    """
    observations, episode_starts, actions = inputs
    for row in range(start, stop):
        cursors = buffers.cursors[row]
        if episode_starts[row]:
            for track in range(len(cursors)):
                cursors[track] = 0
        actions[row] = advance_plans(
            observations[row],
            cursors,
            buffers.samples[row],
            buffers.plan_actions,
            buffers.plan_starts,
        )


@inline_kernel
def step_env(buffers: EnvBuffers, env_index: int, p1_action: int, p2_action: int) -> None:
    """Run the three stages for one env, and reset it if its round ends."""
    block, lane = env_index // LANES, env_index % LANES
    fights, rounds, scratch = (
        buffers.fights[block],
        buffers.rounds[block],
        buffers.workspaces[block],
    )
    rules, lanes = buffers.rules[0], lane_range(lane, lane + 1)

    rounds.p1.chosen[lane], rounds.p2.chosen[lane] = p1_action, p2_action
    choose_inputs(rounds.p1, buffers.queues[block, 0], scratch.p1, lanes, RIGHT, LEFT)
    choose_inputs(rounds.p2, buffers.queues[block, 1], scratch.p2, lanes, LEFT, RIGHT)
    for _ in range(rules.frame_skip):
        if play_frame(fights, scratch, lanes):
            clear_inputs(fights.p1, lane)
            clear_inputs(fights.p2, lane)
            break

    write_rewards(fights, rounds, lanes, rules, buffers.outcomes.rewards[block * LANES :])
    is_timeout = rounds.steps[lane] >= rules.max_steps
    if is_timeout or is_knockout(fights, lane):
        write_round_result(fights, rounds, lane, is_timeout, buffers.outcomes, env_index)
        observe_env(buffers, env_index, buffers.final_observations)
        reset_env(buffers, env_index)
    observe_env(buffers, env_index, buffers.observations)


@inline_kernel
def reset_env(buffers: EnvBuffers, env_index: int) -> None:
    """Set one env to the initial state, or to a varied start."""
    block, lane = env_index // LANES, env_index % LANES
    for word in range(len(INITIAL_FIGHT_WORDS)):
        buffers.fight_words[block, word, lane] = INITIAL_FIGHT_WORDS[word]
    for word in range(len(INITIAL_ROUND_WORDS)):
        buffers.round_words[block, word, lane] = INITIAL_ROUND_WORDS[word]
    for slot in range(buffers.queues.shape[2]):
        buffers.queues[block, 0, slot, lane] = buffers.queues[block, 1, slot, lane] = 0
    probability = buffers.varied_start_probability[0]
    if probability > 0:
        rng_state = buffers.rng_states[env_index : env_index + 1]
        vary_start(buffers.fights[block], buffers.rounds[block], lane, probability, rng_state)


@inline_kernel
def observe_env(buffers: EnvBuffers, env_index: int, output: np.ndarray) -> None:
    """Write one env's observations to `output` [feature, seat, env]."""
    block, lane = env_index // LANES, env_index % LANES
    p1_view, p2_view = output[:, 0, env_index], output[:, 1, env_index]
    write_observations(buffers.fights[block], buffers.rounds[block], lane, p1_view, p2_view)


@inline_kernel
def clear_env_outcomes(outcomes: StepBuffers, env_index: int) -> None:
    """Clear one env's rewards and end-of-episode flags."""
    outcomes.game_over[env_index] = False
    for seat in range(2):
        outcomes.rewards[env_index, seat] = 0
        outcomes.terminated[env_index, seat] = outcomes.truncated[env_index, seat] = False
