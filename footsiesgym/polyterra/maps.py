"""Map generation: the terrain, a capital for each player, the villages and the resources."""

from typing import Any

import numpy as np

from footsiesgym.jit.rng import sample_integer, sample_uniform
from footsiesgym.kernels import helper_kernel, inline_kernel
from footsiesgym.polyterra.cities import found_city
from footsiesgym.polyterra.state import (
    MAX_PLAYERS,
    PLAYER,
    STRIDE,
    TILE,
    get_coordinates,
    get_offsets,
    get_tile_index,
    get_tile_indices,
)
from footsiesgym.polyterra.tables import (
    FIELD,
    FOREST,
    MOUNTAIN,
    OCEAN,
    TERRAIN_RESOURCES,
    TRIBE_TECHS,
    TRIBE_UNITS,
    WATER,
)
from footsiesgym.polyterra.units import spawn_unit

WATER_FRACTION, LAKE_SIZE = 0.15, 10
FOREST_FRACTION, MOUNTAIN_FRACTION = 0.4, 0.15  # of the land
SETTLEMENT_SPACING = 3
RESOURCE_PROBABILITIES = (0.0, 0.5, 0.5 / 3, 0.0)  # by the distance to the nearest settlement
INITIAL_STARS = 5
SIDE_OFFSETS = np.array([-STRIDE, -1, 1, STRIDE])
BLANK_TILE, BLANK_PLAYER = np.zeros(1, TILE), np.zeros(1, PLAYER)


@helper_kernel
def reset_episode(state: Any) -> None:
    """Generate a new map and reset the players.

    The first player rotates between episodes, unless no player acted in the previous one.
    """
    if not state.first_player:
        state.first_player = sample_integer(state.rng_state, 1, state.num_players)
    elif state.has_started:
        state.first_player = state.first_player % state.num_players + 1
    state.current_player, state.turn, state.has_started = state.first_player, 0, False
    _generate_land(state)
    _generate_lakes(state)
    _place_capitals(state)
    _shuffle_tiles(state)
    _place_villages(state)
    for tile_index in get_tile_indices(state):
        tile = state.tiles[tile_index]
        if tile.terrain == WATER and not _has_shore(state, tile_index):
            tile.terrain = OCEAN
        probability = RESOURCE_PROBABILITIES[_get_settlement_distance(state, tile_index)]
        if sample_uniform(state.rng_state) < probability:
            tile.resource = TERRAIN_RESOURCES[tile.terrain, sample_integer(state.rng_state, 0, 1)]


@inline_kernel
def _generate_land(state: Any) -> None:
    for index in range(state.size**2):
        tile_index = get_tile_index(index % state.size, index // state.size)
        state.tile_indices[index] = tile_index
        state.tiles[tile_index], uniform = BLANK_TILE[0], sample_uniform(state.rng_state)
        is_field = uniform >= FOREST_FRACTION + MOUNTAIN_FRACTION
        terrain = FIELD if is_field else FOREST if uniform < FOREST_FRACTION else MOUNTAIN
        state.tiles[tile_index].terrain = terrain


@inline_kernel
def _generate_lakes(state: Any) -> None:
    """Grow each lake by a random walk, so that some are wide enough to contain ocean."""
    water_count, tile_index = 0, 0
    while water_count < WATER_FRACTION * state.size**2:
        tile_index += SIDE_OFFSETS[sample_integer(state.rng_state, 0, len(SIDE_OFFSETS) - 1)]
        if tile_index < STRIDE or not state.tiles[tile_index].terrain:
            tile_index = _sample_tile(state)
        if state.tiles[tile_index].terrain != WATER:
            state.tiles[tile_index].terrain = WATER
            water_count += 1
            tile_index = tile_index if water_count % LAKE_SIZE else _sample_tile(state)


@inline_kernel
def _sample_tile(state: Any) -> int:
    return state.tile_indices[sample_integer(state.rng_state, 0, state.size**2 - 1)]


@inline_kernel
def _place_capitals(state: Any) -> None:
    """Place the capitals near randomly assigned corners. Two players get opposite corners."""
    first_corner, previous = sample_integer(state.rng_state, 0, MAX_PLAYERS - 1), 0
    first_seat = sample_integer(state.rng_state, 0, state.num_players - 1)
    max_inset = min(state.size // 4, (state.size - 6) // 2)
    for index in range(state.num_players):
        corner = (first_corner + index * (MAX_PLAYERS // state.num_players)) % MAX_PLAYERS
        x = sample_integer(state.rng_state, max(1, max_inset - 2), max_inset)
        y = sample_integer(state.rng_state, max(1, max_inset - 2), max_inset)
        last = state.size - 1
        x, y = last - x if corner in (1, 2) else x, last - y if corner >= 2 else y
        tile_index = get_tile_index(x, y)
        _initialize_player(state, tile_index, (first_seat + index) % state.num_players + 1)
        _clear_path(state, previous or tile_index, tile_index)
        previous = tile_index


@inline_kernel
def _initialize_player(state: Any, tile_index: int, player_id: int) -> None:
    state.players[player_id] = BLANK_PLAYER[0]
    player = state.players[player_id]
    player.tribe = sample_integer(state.rng_state, 0, len(TRIBE_TECHS) - 1)
    player.techs, player.stars = TRIBE_TECHS[player.tribe], INITIAL_STARS
    state.tiles[tile_index].terrain, state.tiles[tile_index].city.is_capital = FIELD, True
    found_city(state, tile_index, player_id)
    spawn_unit(state, tile_index, TRIBE_UNITS[player.tribe])


@inline_kernel
def _clear_path(state: Any, start: int, end: int) -> None:
    (x, y), (end_x, end_y) = get_coordinates(start), get_coordinates(end)
    while x != end_x or y != end_y:
        x, y = x + np.sign(end_x - x), y + np.sign(end_y - y)
        tile = state.tiles[get_tile_index(x, y)]
        if tile.terrain != FOREST:
            tile.terrain = FIELD


@inline_kernel
def _shuffle_tiles(state: Any) -> None:
    """Write the map's tile indices to `state.queue` in random order."""
    for index, tile_index in enumerate(get_tile_indices(state)):
        other_index = sample_integer(state.rng_state, 0, index)
        state.queue[index] = state.queue[other_index]
        state.queue[other_index] = tile_index


@inline_kernel
def _place_villages(state: Any) -> None:
    for tile_index in state.queue[: state.size**2]:
        tile, (x, y) = state.tiles[tile_index], get_coordinates(tile_index)
        is_inland = min(x, y) > 0 and max(x, y) < state.size - 1 and tile.terrain != WATER
        if is_inland and _get_settlement_distance(state, tile_index) == SETTLEMENT_SPACING:
            tile.terrain, tile.is_village = FIELD, True


@helper_kernel
def _get_settlement_distance(state: Any, tile_index: int) -> int:
    """Return the distance to the nearest village or city, capped at SETTLEMENT_SPACING."""
    for radius in range(SETTLEMENT_SPACING):
        for offset in get_offsets(radius):
            tile = state.tiles[tile_index + offset]
            if tile.is_village or tile.city.level:
                return radius
    return SETTLEMENT_SPACING


@inline_kernel
def _has_shore(state: Any, tile_index: int) -> bool:
    has_shore = False
    for offset in SIDE_OFFSETS:
        has_shore |= state.tiles[tile_index + offset].terrain >= FIELD
    return has_shore
