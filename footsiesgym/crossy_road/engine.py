"""Kernels that step the envs, restart finished episodes and write the observations."""

from typing import Any

import numpy as np

from footsiesgym.crossy_road.rows import RAIL, ROAD
from footsiesgym.crossy_road.rules import (
    advance_cells,
    get_bushes,
    get_deadly_cells,
    get_row_features,
    is_warning,
)
from footsiesgym.crossy_road.state import (
    ALIVE,
    BLOCKED_MOVES,
    DROWNED,
    HIT_BY_CAR,
    HIT_BY_TRAIN,
    MAX_ROWS_BEHIND,
    OFF_THE_EDGE,
    START_ROW,
    SWEPT_AWAY,
)
from footsiesgym.crossy_road.world import generate_rows, get_row, reset_world
from footsiesgym.jit.prefetch import prefetch, prefetch_start
from footsiesgym.jit.step_buffers import (
    ALL_IN_RANGE,
    StepBuffers,
    clear_step_buffers,
    find_invalid_env_index,
)
from footsiesgym.kernels import helper_kernel, inline_kernel, no_alloc_kernel

ACTION_OFFSETS = np.array([(1, 0), (0, -1), (-1, 0), (0, 1), (0, 0)])  # [action, (row, column)]
PREFETCH_DISTANCE = 4  # envs


@no_alloc_kernel
def step_envs(
    actions: np.ndarray,
    idle: np.ndarray,
    configs: np.ndarray,
    players: np.ndarray,
    final_players: np.ndarray,
    buffers: StepBuffers,
    observations: np.ndarray,
    final_observations: np.ndarray,
) -> int:
    """Step each env that is not idle, and restart those whose episode ends.

    Args:
        actions: int64 [env, seat].
        idle: bool [env], the envs to skip.
        configs: WORLD_CONFIG [1].
        players: PLAYER_STATE [env, seat], updated in place.
        final_players: PLAYER_STATE [env, seat], receives the last state of a finished episode.
        buffers: Receives the rewards, done flags and episode results.
        observations: float32 [env, seat, cell], the output for players that act next.
        final_observations: The same, for players that finish in this step.

    Returns:
        ALL_IN_RANGE, or the index of the first env with an invalid action. Then no env is stepped.
    """
    config, seats = configs[0], range(players.shape[1])
    invalid_env_index = find_invalid_env_index(actions, buffers.acting, idle, len(ACTION_OFFSETS))
    if invalid_env_index != ALL_IN_RANGE:
        return invalid_env_index
    clear_step_buffers(buffers)
    for env_index in range(len(players)):
        _prefetch_players(players, env_index)
        if idle[env_index]:
            continue
        is_done = True
        for seat in seats:
            player = players[env_index, seat]
            if not player.is_finished:
                _step_player(config, player, actions[env_index, seat], buffers, (env_index, seat))
                out = final_observations if player.is_finished else observations
                _write_observation(config, player, out[env_index, seat])
                is_done &= player.is_finished
        if is_done:
            _write_episode_results(players[env_index], buffers, env_index)
            for seat in seats:
                final_players[env_index, seat] = players[env_index, seat]
                _restart_player(config, players[env_index, seat])
                _write_observation(config, players[env_index, seat], observations[env_index, seat])
                buffers.acting[env_index, seat] = True
    return ALL_IN_RANGE


@no_alloc_kernel
def restart_envs(
    should_restart: np.ndarray,
    configs: np.ndarray,
    players: Any,
    acting: np.ndarray,
    observations: np.ndarray,
) -> None:
    """Restart the envs in `should_restart` (bool [env]), and write every env's outputs.

    `acting` is bool [env, seat]. The other arguments are as in `step_envs`.
    """
    for env_index, seat in np.ndindex(players.shape):
        if should_restart[env_index]:
            _restart_player(configs[0], players[env_index, seat])
        _write_observation(configs[0], players[env_index, seat], observations[env_index, seat])
        acting[env_index, seat] = not players[env_index, seat].is_finished


@no_alloc_kernel
def write_row_hazards(
    configs: np.ndarray, players: np.ndarray, first_row: int, out: np.ndarray
) -> None:
    """Write the hazards of the rows from `first_row` on, for rendering `players[0]`.

    Args:
        configs: WORLD_CONFIG [1].
        players: PLAYER_STATE [1]. Rows that it lacks are generated in place.
        first_row: The row index of `out[0]`.
        out: int64 [row, 2], receives the bitmask of unsafe cells and the warning flag.
    """
    config, player = configs[0], players[0]
    generate_rows(config, player, first_row + len(out))
    for index in range(len(out)):
        row = get_row(player, first_row + index)
        out[index, 0] = get_deadly_cells(config, row, player.time) | get_bushes(row)
        out[index, 1] = is_warning(config, row, player.time)


@inline_kernel
def _prefetch_players(players: np.ndarray, env_index: int) -> None:
    """Prefetch later envs: a large batch exceeds the CPU cache, and a step reads little of each."""
    for seat in range(players.shape[1] if env_index + 2 * PREFETCH_DISTANCE < len(players) else 0):
        prefetch_start(players[env_index + 2 * PREFETCH_DISTANCE, seat])
        player = players[env_index + PREFETCH_DISTANCE, seat]
        for ahead in (-2, 2):
            prefetch(get_row(player, player.row + ahead))


@inline_kernel
def _step_player(
    config: Any, player: Any, action: int, buffers: StepBuffers, index: tuple[int, int]
) -> None:
    buffers.rewards[index] = _apply_action(config, player, action)
    player.is_finished = player.death != ALIVE or player.time >= config.max_steps
    buffers.acting[index] = not player.is_finished
    buffers.terminated[index] = player.death != ALIVE
    buffers.truncated[index] = player.is_finished and player.death == ALIVE


@inline_kernel
def _apply_action(config: Any, player: Any, action: int) -> float:
    """Advance the player by one step, and return the reward."""
    row_index = player.row + ACTION_OFFSETS[action, 0]
    column = player.column + ACTION_OFFSETS[action, 1]
    time, player.time = player.time, player.time + 1
    if not 0 <= column < config.columns:
        player.death = OFF_THE_EDGE
        return config.death_reward
    if row_index >= player.row_count:
        generate_rows(config, player, row_index)
    is_expired = _is_row_expired(player, row_index)
    is_blocked = is_expired or get_bushes(get_row(player, row_index)) >> column & 1 != 0
    if is_blocked:
        player.blocked_moves += 1
    else:
        player.row, player.column = row_index, column
    _resolve_landing(config, player, time)
    if player.death != ALIVE:
        return config.death_reward
    if player.row > player.best_row:
        player.best_row = player.row
        return config.new_row_reward
    return config.blocked_reward if is_blocked else config.move_rewards[action]


@inline_kernel
def _resolve_landing(config: Any, player: Any, time: int) -> None:
    """Move the player with its log, or record the cause of its death."""
    row, cell = get_row(player, player.row), 1 << player.column
    next_cell = advance_cells(config, row, time, cell)
    if next_cell:
        while next_cell > 1 << player.column:
            player.column += 1
        while next_cell < 1 << player.column:
            player.column -= 1
    elif row.kind == ROAD or row.kind == RAIL:
        player.death = HIT_BY_CAR if row.kind == ROAD else HIT_BY_TRAIN
    else:
        player.death = DROWNED if get_deadly_cells(config, row, time) & cell else SWEPT_AWAY


@inline_kernel
def _is_row_expired(player: Any, row_index: int) -> bool:
    return row_index < max(player.best_row - MAX_ROWS_BEHIND, 0)


@inline_kernel
def _restart_player(config: Any, player: Any) -> None:
    player.time = player.blocked_moves = 0
    player.row = player.best_row = START_ROW
    player.column = config.columns // 2
    player.is_finished, player.death = False, ALIVE
    reset_world(config, player)


@inline_kernel
def _write_episode_results(players: np.ndarray, buffers: StepBuffers, env_index: int) -> None:
    buffers.game_over[env_index] = True
    for seat, player in enumerate(players):
        buffers.scores[env_index, seat] = player.best_row - START_ROW
        buffers.ranks[env_index, seat] = 0
        for other in players:
            buffers.ranks[env_index, seat] += other.best_row > player.best_row
        events = buffers.events[env_index, seat]
        for cause in range(len(events)):
            events[cause] = cause == player.death
        events[BLOCKED_MOVES] = player.blocked_moves


@helper_kernel
def _write_observation(config: Any, player: Any, out: np.ndarray) -> None:
    ahead = config.mask_cells[0].ahead  # the first cell is the farthest ahead
    if player.row + ahead >= player.row_count:
        generate_rows(config, player, player.row + ahead)
    features = _get_features(config, player, player.row + ahead)
    for mask_cell in config.mask_cells[: config.num_mask_cells]:
        if mask_cell.ahead != ahead:
            ahead = mask_cell.ahead
            features = _get_features(config, player, player.row + ahead)
        out[mask_cell.index] = _get_cell_value(config, features, player.column + mask_cell.right)


@inline_kernel
def _get_features(config: Any, player: Any, row_index: int) -> tuple[int, int, float, float]:
    if _is_row_expired(player, row_index):
        return config.all_cells, config.all_cells, 0.0, 0.0
    return get_row_features(config, get_row(player, row_index), player.time)


@inline_kernel
def _get_cell_value(config: Any, features: tuple[int, int, float, float], column: int) -> float:
    if not 0 <= column < config.columns:
        return 1.0
    cells, next_cells, fraction, min_value = features
    value, next_value = cells >> column & 1, next_cells >> column & 1
    return max(value + (next_value - value) * fraction, min_value)
