"""Kernels that step the envs, restart finished episodes and write the observations."""

from typing import Any, NamedTuple

import numpy as np

from footsiesgym.jit.prefetch import prefetch_start
from footsiesgym.jit.step_buffers import (
    ALL_IN_RANGE,
    StepBuffers,
    clear_step_buffers,
    find_invalid_env_index,
)
from footsiesgym.kernels import helper_kernel, inline_kernel, no_alloc_kernel
from footsiesgym.polyterra.legal_actions import list_actions
from footsiesgym.polyterra.maps import reset_episode
from footsiesgym.polyterra.observations import write_map, write_scalars
from footsiesgym.polyterra.scores import compute_totals
from footsiesgym.polyterra.slots import write_slots
from footsiesgym.polyterra.state import get_tile_indices
from footsiesgym.polyterra.turns import begin_turn, count_alive, is_episode_over, play_action

ILLEGAL_REWARD = -1.0
STEP, RESTART = range(2)


class ObservationBuffers(NamedTuple):
    """Holds the arrays of an observation, each [env, seat, ...]."""

    map: np.ndarray  # [env, seat, plane, tile]
    scalars: np.ndarray
    slots: np.ndarray


@no_alloc_kernel
def advance_envs(
    mode: int,
    actions: np.ndarray,
    skipped: np.ndarray,
    states: np.ndarray,
    final_states: np.ndarray,
    shaping: tuple[float, float],
    buffers: StepBuffers,
    masks: np.ndarray,
    observations: ObservationBuffers,
    final_observations: ObservationBuffers,
) -> int:
    """Step or restart each env that is not skipped, and write its next observation.

    One kernel does both, because two would each take seconds to compile the shared code.

    Args:
        mode: STEP or RESTART. RESTART also rewrites the outputs of skipped envs.
        actions: int64 [env, seat], slot indices. Only the current player's is read.
        skipped: bool [env].
        states: ENV_STATE [env], updated in place.
        final_states: ENV_STATE [env], receives the last state of a finished episode.
        shaping: The config's (score_reward, lead_reward).
        buffers: Receives the rewards, done flags and episode results.
        masks: bool [env, seat, slot], receives the current player's legal actions.
        observations: Receives the current player's observation.
        final_observations: Receives each seat's last observation of a finished episode.

    Returns:
        ALL_IN_RANGE, or the index of the first env with an invalid action. Then no env is stepped.
    """
    if mode == STEP:
        invalid_env_index = find_invalid_env_index(actions, buffers.acting, skipped, masks.shape[2])
        if invalid_env_index != ALL_IN_RANGE:
            return invalid_env_index
    clear_step_buffers(buffers)
    for env_index, state in enumerate(states):
        if mode == STEP and skipped[env_index]:
            continue
        _prefetch_state(states[min(env_index + 1, len(states) - 1)], get_tile_indices(state))
        if mode == STEP:
            slot = actions[env_index, state.current_player - 1]
            _step_env(state, slot, shaping, buffers.rewards[env_index])
        if mode == STEP and is_episode_over(state):
            _write_episode_results(state, buffers, env_index)
            for seat in range(state.num_players):
                _write_observation(state, seat, final_observations, env_index)
            final_states[env_index] = state
        if mode == RESTART or buffers.game_over[env_index]:
            _prepare_state(state, is_new=not skipped[env_index])
        seat = state.current_player - 1
        for other in range(state.num_players):
            buffers.acting[env_index, other] = other == seat
        _write_observation(state, seat, observations, env_index)
        write_slots(state, observations.slots[env_index, seat], masks[env_index, seat])
    return ALL_IN_RANGE


@inline_kernel
def _prefetch_state(state: Any, tile_indices: np.ndarray) -> None:
    prefetch_start(state)
    for tile_index in tile_indices:
        prefetch_start(state.tiles[tile_index])


@inline_kernel
def _prepare_state(state: Any, is_new: bool) -> None:
    """Start an episode if `is_new`. Otherwise recompute the derived fields of a restored state."""
    if is_new:
        reset_episode(state)
        begin_turn(state)
    else:
        compute_totals(state)
    list_actions(state)


@inline_kernel
def _step_env(state: Any, slot: int, shaping: tuple[float, float], rewards: np.ndarray) -> None:
    """Play `slot`, and add the illegal-action penalty and the shaping to `rewards` [seat].

    `shaping` is the reward per point of score, and per point of lead over the opponents' mean.
    """
    if slot >= state.num_actions:
        rewards[state.current_player - 1] = ILLEGAL_REWARD
    before = _get_scores(state)
    play_action(state, slot)
    after, (score_reward, lead_reward) = _get_scores(state), shaping
    for seat in range(state.num_players):
        gain = after[seat] - before[seat]
        opponent_gain = (sum(after) - sum(before) - gain) / (state.num_players - 1)
        rewards[seat] += score_reward * gain + lead_reward * (gain - opponent_gain)


@inline_kernel
def _get_scores(state: Any) -> tuple[int, int, int, int]:
    players = state.players
    return players[1].score, players[2].score, players[3].score, players[4].score


@inline_kernel
def _write_observation(
    state: Any, seat: int, observations: ObservationBuffers, env_index: int
) -> None:
    write_map(state, seat + 1, observations.map[env_index, seat])
    write_scalars(state, seat + 1, observations.scalars[env_index, seat])


@helper_kernel
def _write_episode_results(state: Any, buffers: StepBuffers, env_index: int) -> None:
    players = state.players[1 : state.num_players + 1]
    ranks, winner_count = buffers.ranks[env_index], 0
    is_truncated = state.is_domination != 0 and count_alive(state) > 1
    buffers.game_over[env_index] = True
    for seat, player in enumerate(players):
        ranks[seat] = 0
        for other in players:
            ranks[seat] += _get_rank_key(state, other) > _get_rank_key(state, player)
        winner_count += ranks[seat] == 0
        buffers.scores[env_index, seat] = player.score
        buffers.truncated[env_index, seat] = is_truncated and player.cities > 0
        buffers.terminated[env_index, seat] = not buffers.truncated[env_index, seat]
        totals = (  # in the order of EVENTS
            player.kills,
            player.casualties,
            player.captures,
            player.illegal_actions,
            player.dropped_actions,
        )
        for event, total in enumerate(totals):
            buffers.events[env_index, seat, event] = total
    for seat in range(len(players) if winner_count == 1 else 0):
        buffers.rewards[env_index, seat] += -1 / (len(players) - 1) if ranks[seat] else 1


@inline_kernel
def _get_rank_key(state: Any, player: Any) -> int:
    if not player.cities:
        return -1
    return 0 if state.is_domination else player.score
