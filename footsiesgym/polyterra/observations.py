"""Writes a player's `map` and `scalars` observations, which exclude everything under the fog."""

from typing import Any

import numpy as np

from footsiesgym.kernels import helper_kernel, inline_kernel
from footsiesgym.polyterra.layout import (
    FIRST_OPPONENT,
    FIRST_TECH,
    OPPONENT_SCALAR_NAMES,
    PLANE,
    PLANE_MAX,
    SCALAR_MAX,
)
from footsiesgym.polyterra.state import get_tile_indices, is_visible
from footsiesgym.polyterra.tables import FIELD, FOREST, MOUNTAIN, TECHS

# These scale the scalars to a magnitude of about 1.
STAR_SCALE, CITY_SCALE, UNIT_SCALE = 1 / 20, 1 / 4, 1 / 10
SCORE_SCALE, LEAD_SCALE, ACTION_SCALE = 1 / 5000, 1 / 1000, 1 / 20
NUM_OPPONENT_SCALARS = len(OPPONENT_SCALAR_NAMES)


@helper_kernel
def write_map(state: Any, player: int, out: np.ndarray) -> None:
    """Write the map planes that `player` observes to `out`: uint8 [plane, tile]."""
    for plane in range(len(out)):
        for cell in range(out.shape[1]):
            out[plane, cell] = 0
    for cell, tile_index in enumerate(get_tile_indices(state)):
        tile = state.tiles[tile_index]
        if not is_visible(player, tile):
            continue
        out[PLANE.explored, cell] = PLANE_MAX
        out[PLANE.water, cell] = PLANE_MAX * (tile.terrain < FIELD)
        out[PLANE.forest, cell] = PLANE_MAX * (tile.terrain == FOREST)
        out[PLANE.mountain, cell] = PLANE_MAX * (tile.terrain == MOUNTAIN)
        out[PLANE.resource, cell] = 10 * tile.resource
        out[PLANE.building, cell] = 5 * tile.building
        out[PLANE.village, cell] = PLANE_MAX * tile.is_village
        if tile.owner:
            is_own = tile.owner == player
            out[PLANE.own_land if is_own else PLANE.enemy_land, cell] = PLANE_MAX
            level = min(10 * tile.city.level, PLANE_MAX)
            out[PLANE.own_city if is_own else PLANE.enemy_city, cell] = level
        if tile.unit.kind:
            is_own = tile.unit.owner == player
            out[PLANE.own_unit if is_own else PLANE.enemy_unit, cell] = 2 * tile.unit.health
            out[PLANE.unit_kind, cell] = 10 * tile.unit.kind


@helper_kernel
def write_scalars(state: Any, player: int, out: np.ndarray) -> None:
    """Write the scalars that `player` observes to `out`: float32 [NUM_SCALARS]."""
    viewer, best_opponent_score = state.players[player], 0
    for seat_offset in range(1, state.num_players):
        opponent = state.players[(player + seat_offset - 1) % state.num_players + 1]
        best_opponent_score = max(best_opponent_score, opponent.score * (opponent.cities > 0))
        is_alive = 1.0 * (opponent.cities > 0)
        values = is_alive, opponent.score * SCORE_SCALE, opponent.cities * CITY_SCALE
        _write_clipped(out, FIRST_OPPONENT + (seat_offset - 1) * NUM_OPPONENT_SCALARS, values)
    viewer_values = (  # in the order of PLAYER_SCALAR_NAMES
        state.turn / state.max_turns,
        state.actions_taken * ACTION_SCALE * (player == state.current_player),
        1.0 * (player % state.num_players + 1 == state.first_player),
        viewer.stars * STAR_SCALE,
        viewer.income * STAR_SCALE,
        viewer.cities * CITY_SCALE,
        viewer.units * UNIT_SCALE,
        _count_ready(state, player) * UNIT_SCALE,
        viewer.explored / state.size**2,
        viewer.score * SCORE_SCALE,
        (viewer.score - best_opponent_score) * LEAD_SCALE,
    )
    _write_clipped(out, 0, viewer_values)
    for tech in range(len(TECHS)):
        out[FIRST_TECH + tech] = viewer.techs >> tech & 1


@inline_kernel
def _write_clipped(out: np.ndarray, start: int, values: tuple[float, ...]) -> None:
    for index, value in enumerate(values):
        out[start + index] = min(max(value, -SCALAR_MAX), SCALAR_MAX)


@inline_kernel
def _count_ready(state: Any, player: int) -> int:
    count = 0
    for tile_index in get_tile_indices(state):
        unit = state.tiles[tile_index].unit
        count += unit.owner == player and unit.can_move
    return count
