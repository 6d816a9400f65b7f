"""Batch kernels: step the envs, compute rewards and ranks, and reset finished episodes."""

from typing import Any, NamedTuple

import numpy as np

from footsiesgym.jit.prefetch import prefetch, prefetch_start
from footsiesgym.jit.step_buffers import (
    ALL_IN_RANGE,
    StepBuffers,
    clear_step_buffers,
    find_invalid_env_index,
)
from footsiesgym.kernels import helper_kernel, inline_kernel, no_alloc_kernel
from footsiesgym.tee_arena.arena import Arena
from footsiesgym.tee_arena.layout import BRANCH_SIZES
from footsiesgym.tee_arena.observations import write_observation
from footsiesgym.tee_arena.rules import advance_tick, apply_action, reset_episode
from footsiesgym.tee_arena.state import KILLS, SUICIDES, TICKS_PER_STEP


class RuleParameters(NamedTuple):
    """Holds the config values that the kernels read."""

    num_tees: int
    has_all_weapons: bool
    max_steps: int
    damage_reward: float


@no_alloc_kernel
def step_envs(
    actions: np.ndarray,
    idle: np.ndarray,
    tick_states: np.ndarray,
    arena: Arena,
    rules: RuleParameters,
    episodes: np.ndarray,
    buffers: StepBuffers,
    observations: np.ndarray,
    final_states: np.ndarray,
    final_observations: np.ndarray,
) -> int:
    """Step every env that is not idle, and reset those whose episode ends.

    Args:
        actions: int64 [env, seat, branch].
        idle: bool [env].
        tick_states: EPISODE [tick], a single env's state after each tick. Empty to record nothing.
        episodes: EPISODE [env], updated in place.
        observations, final_observations: float32 [env, seat, feature], outputs.
        final_states: EPISODE [env], the last state of each episode that ends.

    Returns:
        ALL_IN_RANGE, or the index of an env with an invalid action, in which case nothing changes.
    """
    for branch, size in enumerate(BRANCH_SIZES):
        env_index = find_invalid_env_index(actions[:, :, branch], buffers.acting, idle, size)
        if env_index != ALL_IN_RANGE:
            return env_index
    clear_step_buffers(buffers)
    for env_index, episode in enumerate(episodes):
        next_episode = episodes[min(env_index + 1, len(episodes) - 1)]
        prefetch_start(next_episode)
        for seat in range(rules.num_tees):
            prefetch(next_episode.tees[seat])
        if idle[env_index]:
            continue
        _advance_step(arena, episode, actions[env_index], tick_states)
        is_over = _finalize_step(rules, episode, buffers, env_index)
        for seat in range(rules.num_tees):
            if buffers.terminated[env_index, seat] or buffers.truncated[env_index, seat]:
                out = final_observations[env_index, seat]
                write_observation(arena, episode, seat, rules.max_steps, out)
        if is_over:
            _write_results(episode, buffers, env_index)
            final_states[env_index] = episode
        acting = buffers.acting[env_index]
        _prepare_step(arena, rules, episode, is_over, acting, observations[env_index])
    return ALL_IN_RANGE


@no_alloc_kernel
def reset_envs(
    reset_mask: np.ndarray,
    arena: Arena,
    rules: RuleParameters,
    episodes: np.ndarray,
    buffers: StepBuffers,
    observations: np.ndarray,
) -> None:
    """Reset the envs in `reset_mask`, bool [env], and write the observations of all envs."""
    for env_index, episode in enumerate(episodes):
        acting = buffers.acting[env_index]
        _prepare_step(arena, rules, episode, reset_mask[env_index], acting, observations[env_index])


@helper_kernel
def _prepare_step(
    arena: Arena,
    rules: RuleParameters,
    episode: Any,
    reset: bool,
    acting: np.ndarray,
    out: np.ndarray,
) -> None:
    if reset:
        reset_episode(arena, episode, rules.num_tees, rules.has_all_weapons)
    for seat in range(rules.num_tees):
        acting[seat] = episode.tees[seat].is_alive
        write_observation(arena, episode, seat, rules.max_steps, out[seat])


@inline_kernel
def _advance_step(arena: Arena, episode: Any, actions: np.ndarray, tick_states: np.ndarray) -> None:
    episode.steps += 1
    for tee in episode.tees[: episode.num_tees]:
        tee.net_damage = 0
        if tee.is_alive:
            apply_action(episode, tee, actions[tee.seat])
    for tick in range(TICKS_PER_STEP):
        if _count_alive(episode) > 1:
            advance_tick(arena, episode)
        if len(tick_states):
            tick_states[tick] = episode


@inline_kernel
def _count_alive(episode: Any) -> int:
    alive_count = 0
    for tee in episode.tees[: episode.num_tees]:
        alive_count += tee.is_alive
    return alive_count


@inline_kernel
def _finalize_step(
    rules: RuleParameters, episode: Any, buffers: StepBuffers, env_index: int
) -> bool:
    """Write the rewards and done flags of the seats that acted. Return whether the episode is over.

    A tee that dies transfers a reward of 1 / (num_tees - 1) to each tee that outlives it.
    """
    is_decided, is_timeout = _count_alive(episode) <= 1, episode.steps >= rules.max_steps
    tees, acted = episode.tees[: episode.num_tees], buffers.acting[env_index]
    for tee in tees:
        if acted[tee.seat]:
            net_wins = 0
            for other in tees:
                net_wins += acted[other.seat] * (_outlives(tee, other) - _outlives(other, tee))
            reward = net_wins / (len(tees) - 1) + rules.damage_reward * tee.net_damage
            buffers.rewards[env_index, tee.seat] = reward
            buffers.terminated[env_index, tee.seat] = is_decided or not tee.is_alive
            buffers.truncated[env_index, tee.seat] = is_timeout and tee.is_alive and not is_decided
    return is_decided or is_timeout


@inline_kernel
def _outlives(tee: Any, other: Any) -> int:
    return 1 if not other.is_alive and (tee.is_alive or tee.death_tick > other.death_tick) else 0


@inline_kernel
def _write_results(episode: Any, buffers: StepBuffers, env_index: int) -> None:
    buffers.game_over[env_index] = True
    tees = episode.tees[: episode.num_tees]
    for tee in tees:
        buffers.scores[env_index, tee.seat] = tee.events[KILLS] - tee.events[SUICIDES]
        buffers.ranks[env_index, tee.seat] = 0
        for other in tees:
            buffers.ranks[env_index, tee.seat] += _outlives(other, tee)
        for event, total in enumerate(tee.events):
            buffers.events[env_index, tee.seat, event] = total
