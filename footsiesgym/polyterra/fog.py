"""Fog of war: the tiles that each player has revealed, and path distances over them."""

from typing import Any

import numpy as np

from footsiesgym.kernels import helper_kernel, inline_kernel
from footsiesgym.polyterra.state import (
    ENEMY_CITIES,
    FOG,
    NEIGHBOR_OFFSETS,
    VILLAGES,
    get_offsets,
    get_tile_indices,
    has_techs,
    is_visible,
)
from footsiesgym.polyterra.tables import CLIMBING, FIELD, MOUNTAIN, OFF_MAP

# Sentinels in `distances`, which otherwise holds AT_GOAL + steps. The margin is never written.
BLOCKED, AT_GOAL, UNREACHABLE, HIDDEN = 0, 1, 254, 255
EXPLORER_STEPS = 15


@helper_kernel
def reveal_tiles(state: Any, player: int, center: int, radius: int) -> None:
    """Mark the tiles within `radius` of the tile index `center` as visible to `player`."""
    for offset in get_offsets(radius):
        tile = state.tiles[center + offset]
        if tile.terrain != OFF_MAP:
            tile.seen_by |= 1 << player


@inline_kernel
def get_unit_vision(tile: Any) -> int:
    """Return the radius in tiles that a unit on `tile` reveals."""
    return 2 if tile.terrain == MOUNTAIN else 1


@inline_kernel
def count_hidden(state: Any, player: int, center: int, radius: int) -> int:
    """Count the tiles within `radius` of `center` that `player` has not revealed."""
    count = 0
    for offset in get_offsets(radius):
        tile = state.tiles[center + offset]
        count += (tile.terrain != OFF_MAP) & (not is_visible(player, tile))
    return count


@inline_kernel
def can_enter(state: Any, player: int, tile: Any) -> bool:
    """Return whether the tile is revealed and passable for `player`, ignoring any unit on it."""
    if tile.terrain < FIELD or not is_visible(player, tile):
        return False
    return tile.terrain != MOUNTAIN or has_techs(state, player, CLIMBING)


@helper_kernel
def compute_distances(state: Any, player: int) -> None:
    """Fill `state.distances` with the steps to the nearest goal of each kind, over known tiles.

    A settlement stops being a goal while one of the player's units is on it.
    """
    distances = state.distances
    for tile_index in get_tile_indices(state):
        tile = state.tiles[tile_index]
        obstacle = BLOCKED if is_visible(player, tile) else HIDDEN
        value = UNREACHABLE if can_enter(state, player, tile) else obstacle
        is_target = (value == UNREACHABLE) & (tile.unit.owner != player)
        is_enemy_city = (tile.city.level > 0) & (tile.owner != player)
        distances[VILLAGES, tile_index] = AT_GOAL if is_target & tile.is_village else value
        distances[ENEMY_CITIES, tile_index] = AT_GOAL if is_target & is_enemy_city else value
        distances[FOG, tile_index] = value
    for tile_index in get_tile_indices(state):
        is_frontier = False
        for offset in NEIGHBOR_OFFSETS:
            is_frontier |= distances[VILLAGES, tile_index + offset] == HIDDEN
        if is_frontier & (distances[FOG, tile_index] == UNREACHABLE):
            distances[FOG, tile_index] = AT_GOAL
    for goal in range(len(distances)):
        _propagate_distances(state, distances[goal])


@inline_kernel
def get_goal_distance(state: Any, goal: int, tile_index: int) -> int:
    """Return the steps from an enterable tile to `goal`: a large value if no path is known."""
    return state.distances[goal, tile_index] - AT_GOAL


@helper_kernel
def send_explorer(state: Any, player: int, tile_index: int) -> None:
    """Move an explorer toward the nearest fog. Ties go to the tile that reveals the most."""
    for _ in range(EXPLORER_STEPS):
        compute_distances(state, player)
        best_index, best_priority = tile_index, (-HIDDEN, 0)
        for offset in NEIGHBOR_OFFSETS:
            if AT_GOAL <= state.distances[FOG, tile_index + offset] < UNREACHABLE:
                steps = get_goal_distance(state, FOG, tile_index + offset)
                priority = -steps, count_hidden(state, player, tile_index + offset, 1)
                if priority > best_priority:
                    best_index, best_priority = tile_index + offset, priority
        tile_index = best_index
        reveal_tiles(state, player, tile_index, 1)


@inline_kernel
def _propagate_distances(state: Any, distances: np.ndarray) -> None:
    """Run a breadth-first search from the AT_GOAL tiles of `distances` [tile], in place.

    Each tile is written to the queue unconditionally, and `count` advances only if it belongs
    there, because a branch would often be mispredicted.
    """
    head = count = 0
    for tile_index in get_tile_indices(state):
        state.queue[count] = tile_index
        count += distances[tile_index] == AT_GOAL
    while head < count:
        tile_index = state.queue[head]
        head, next_distance = head + 1, min(distances[tile_index] + 1, UNREACHABLE - 1)
        for offset in NEIGHBOR_OFFSETS:
            neighbor = tile_index + offset
            is_new = distances[neighbor] == UNREACHABLE
            distances[neighbor] = next_distance if is_new else distances[neighbor]
            state.queue[count] = neighbor
            count += is_new
