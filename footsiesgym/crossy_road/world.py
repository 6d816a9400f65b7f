"""Generates the world section by section, and rejects sections that cannot be crossed.

`config` is a WORLD_CONFIG record, and `player` a PLAYER_STATE record.
"""

from typing import Any

import numpy as np

from footsiesgym.crossy_road.generators import MAX_SECTION_ROWS
from footsiesgym.crossy_road.rows import BUSH, EMPTY, RAIL, ROAD
from footsiesgym.crossy_road.rules import advance_cells, get_bushes, rotate_cells
from footsiesgym.crossy_road.state import MAX_SEARCH_ROWS, ROW_BUFFER_SIZE, START_ROW
from footsiesgym.jit.rng import sample_integer, sample_uint64, sample_uniform, sample_weighted_index
from footsiesgym.kernels import helper_kernel, inline_kernel

INITIAL_ROW_COUNT = 3
DIRECTIONS = np.array([-1, 1, 0])


@inline_kernel
def get_row(player: Any, row_index: int) -> Any:
    """Return the ROW record of `row_index` from the player's ring buffer."""
    return player.rows[row_index % ROW_BUFFER_SIZE]


@helper_kernel
def reset_world(config: Any, player: Any) -> None:
    """Start a new world: row 0 is solid bush, and rows 1 and 2 have a bush at each end."""
    player.world_rng_state[0] = sample_uint64(player.rng_state)
    for row_index in range(INITIAL_ROW_COUNT):
        row = get_row(player, row_index)
        row.type = row.kind = BUSH
        row.cells = 1 | 1 << config.columns - 1 if row_index else config.all_cells
    player.row_count, player.section_count = INITIAL_ROW_COUNT, 0
    player.search_row, player.search_time = START_ROW, 0
    player.reachable[:] = 0
    player.reachable[0] = 1 << config.columns // 2


@helper_kernel
def generate_rows(config: Any, player: Any, last_row: int) -> None:
    """Generate sections until `last_row` exists.

    The world does not depend on when it is generated, so callers can generate it lazily.
    """
    while player.row_count <= last_row:
        for _ in range(config.crossing_attempts):
            end = _sample_section(config, player)
            if _search_crossing(config, player, end, config.crossing_steps):
                break
        else:
            end = player.row_count + 1
            row = get_row(player, player.row_count)
            row.type = row.kind = EMPTY
            # This search cannot fail: the new row is 1 or 2 steps away.
            _search_crossing(config, player, end, INITIAL_ROW_COUNT)
        player.row_count = end
        player.section_count += 1
        _advance_search_window(player)


@inline_kernel
def _sample_section(config: Any, player: Any) -> int:
    """Sample a section after the generated rows, and return the index of the row after it."""
    rng_state, end = player.world_rng_state, player.row_count
    section = config.section_types[sample_weighted_index(rng_state, config.section_weights)]
    extra_rows = section.max_extra_rows
    for stretch in section.stretches[: section.num_stretches]:
        count = sample_integer(rng_state, stretch.count[0], stretch.count[1])
        probability = stretch.chance + stretch.gain * player.section_count
        while count < extra_rows + stretch.count[1] and sample_uniform(rng_state) < probability:
            count, probability = count + 1, probability * stretch.fading
        extra_rows += stretch.count[1] - count
        row_type = sample_weighted_index(rng_state, stretch.rows)
        for _ in range(count):
            _sample_row(config, rng_state, row_type, get_row(player, end))
            end += 1
            if not stretch.alike:
                row_type = sample_weighted_index(rng_state, stretch.rows)
    return end


@helper_kernel
def _sample_row(config: Any, rng_state: np.ndarray, type_index: int, row: Any) -> None:
    row_type = config.row_types[type_index]
    row.type, row.kind, row.cells = type_index, row_type.kind, 0
    if row.kind >= ROAD:
        row.cycle = sample_integer(rng_state, row_type.cycle[0], row_type.cycle[1])
        row.direction = DIRECTIONS[sample_weighted_index(rng_state, row_type.directions)]
    if row.kind == RAIL:
        row.speed = sample_integer(rng_state, row_type.speed[0], row_type.speed[1])
        row.length = sample_integer(rng_state, row_type.length[0], row_type.length[1])
        row.phase, row.warning = sample_integer(rng_state, 0, row.cycle - 1), row_type.warning
    elif row_type.num_patterns:
        row.cells = row_type.patterns[sample_integer(rng_state, 0, row_type.num_patterns - 1)]
    elif row.kind != EMPTY:
        low, high = row_type.density[0], row_type.density[1]
        density = low + (high - low) * sample_uniform(rng_state)
        if row.kind >= ROAD:
            row.cells = _sample_ring(config, rng_state, row_type, density)
        else:
            for column in range(config.columns):
                row.cells |= int(sample_uniform(rng_state) < density) << column


@inline_kernel
def _sample_ring(config: Any, rng_state: np.ndarray, row_type: Any, density: float) -> int:
    """Return a bitmask of one or more pieces, as near `density` as their lengths and gaps allow."""
    min_length, max_length, gap = row_type.length[0], row_type.length[1], row_type.gap
    covered = max(int(density * config.columns + 0.5), min_length if density else 0) + 1
    min_count, max_count = 1, 0
    while min_count > max_count:
        covered -= 1
        min_count = -(-covered // max_length)
        max_count = min(
            covered // min_length, (config.columns - covered) // gap, row_type.most_pieces
        )
    cells, column, vacant = 0, 0, config.columns - covered
    for remaining in range(sample_integer(rng_state, min_count, max_count) - 1, -1, -1):
        low, high = covered - remaining * max_length, covered - remaining * min_length
        length = sample_integer(rng_state, max(min_length, low), min(max_length, high))
        space = sample_integer(rng_state, gap, vacant - remaining * gap)
        cells |= (1 << length) - 1 << column
        column, covered, vacant = column + length + space, covered - length, vacant - space
    return rotate_cells(config, cells, sample_integer(rng_state, 0, config.columns - 1))


@helper_kernel
def _search_crossing(config: Any, player: Any, end: int, max_steps: int) -> bool:
    """Search all paths in parallel, and return whether one reaches row `end - 1` in `max_steps`.

    On success, the reachable cells are stored. Each search resumes from them, so one continuous
    path crosses the whole world.
    """
    cells, count = player.frontier, end - player.search_row
    for index in range(count):
        cells[index] = player.reachable[index]
    for time in range(player.search_time, player.search_time + max_steps):
        below = 0
        for index in range(count):
            row, current = get_row(player, player.search_row + index), cells[index]
            above = cells[index + 1] if index + 1 < count else 0
            landing = (current | current << 1 | current >> 1 | below | above) & config.all_cells
            if landing:
                cells[index] = advance_cells(config, row, time, landing & ~get_bushes(row))
            below = current
        if cells[count - 1]:
            for index in range(count):
                player.reachable[index] = cells[index]
            player.search_time = time + 1
            return True
    return False


@inline_kernel
def _advance_search_window(player: Any) -> None:
    """Start the next search at the last stationary row, where a player can wait."""
    start, min_start = player.row_count - 1, player.row_count - (MAX_SEARCH_ROWS - MAX_SECTION_ROWS)
    while start > max(min_start, player.search_row) and get_row(player, start).kind >= ROAD:
        start -= 1
    skipped, player.search_row = start - player.search_row, start
    for index in range(MAX_SEARCH_ROWS):
        is_generated = start + index < player.row_count
        player.reachable[index] = player.reachable[index + skipped] if is_generated else 0
