"""The ENV_STATE record, which the kernels take as `state`, and the geometry of its map.

A tile index is an index into `tiles`, which pads the map with a margin of OFF_MAP tiles. A neighbor
is therefore a fixed offset away, and needs no bounds check. Player ids start at 1, and 0 means no
player.
"""

from typing import Any

import numpy as np

from footsiesgym.kernels import inline_kernel, slice_kernel
from footsiesgym.polyterra.tables import ACTION_TYPES

MAX_PLAYERS = 4
MAX_MAP_SIZE = 30
NUM_SLOTS = 512
MARGIN = 3  # the maximum attack range
STRIDE = MAX_MAP_SIZE + MARGIN
NUM_TILES = (MAX_MAP_SIZE + 2 * MARGIN) * STRIDE + MARGIN

_SQUARE = [(y, x) for y in range(-MARGIN, MARGIN + 1) for x in range(-MARGIN, MARGIN + 1)]
# Index offsets from a tile to the tiles around it, nearest first, starting with 0.
OFFSETS = np.array([y * STRIDE + x for y, x in sorted(_SQUARE, key=lambda yx: max(map(abs, yx)))])
NEIGHBOR_OFFSETS = OFFSETS[1:9].copy()

UNIT = np.dtype(
    [
        ("id", "i4"),  # per player: a global counter would leak the opponents' unit counts
        ("home_city", "i2"),  # the tile index of the city that supports it
        *((name, "i1") for name in ("kind", "owner", "health")),
        ("kills", "i1"),  # capped at VETERAN_KILLS
        *((name, "?") for name in ("can_move", "can_attack", "is_idle")),
    ],
    align=True,
)
CITY = np.dtype(
    [
        *((name, "i2") for name in ("level", "population", "parks", "unit_count")),
        ("built_unique", "i2"),  # bitmask of its improvements that are limited to one per city
        *((name, "?") for name in ("is_capital", "has_workshop", "has_walls", "awaits_reward")),
    ],
    align=True,
)
TILE = np.dtype(
    [
        ("unit", UNIT),
        ("city", CITY),  # level 0 means no city
        ("city_index", "i2"),  # the tile index of the city that owns this tile
        ("build_turn", "i2"),
        *((name, "i1") for name in ("terrain", "resource", "building", "owner")),
        ("is_village", "?"),
        ("seen_by", "i1"),  # bitmask by player id
    ],
    align=True,
)
EVENTS = ("kills", "casualties", "captures", "illegal_actions", "dropped_actions")
# Derived from the map by `compute_totals`.
TOTALS = ("score", "cities", "units", "income", "explored")
PLAYER = np.dtype(
    [(name, "i8") for name in ("tribe", "techs", "stars", "last_unit_id", *TOTALS, *EVENTS)]
)
# `item` is a unit kind, tech, improvement or reward. For a capture: 0 for a village, 1 for a city.
ACTION = np.dtype([(name, "i2") for name in ("type", "item", "source", "target", "cost")])
TILE_LIST = np.dtype([("count", "i8"), ("tile_indices", "i2", (MAX_MAP_SIZE**2,))])
VILLAGES, ENEMY_CITIES, FOG = GOALS = range(3)

ENV_STATE = np.dtype(
    [
        ("rng_state", "u8", (1,)),
        *((name, "i8") for name in ("size", "num_players", "max_turns", "is_domination")),
        *((name, "i8") for name in ("turn", "first_player", "current_player")),
        *((name, "i8") for name in ("actions_taken", "illegal_actions_taken")),  # in this turn
        ("has_started", "i8"),  # whether any player has acted in this episode
        ("players", PLAYER, (MAX_PLAYERS + 1,)),
        ("num_actions", "i8"),
        ("num_dropped", "i8"),
        ("actions", ACTION, (NUM_SLOTS,)),  # the current player's legal actions
        ("tile_indices", "i2", (MAX_MAP_SIZE**2,)),  # the map's tiles, in row-major order
        ("tiles", TILE, (NUM_TILES,)),
        # The current player's tiles that hold a unit, hold a city, or can take an improvement.
        *((name, TILE_LIST) for name in ("unit_tiles", "city_tiles", "buildable_tiles")),
        # Scratch buffers.
        ("legal_counts", "i8", (len(ACTION_TYPES),)),
        ("action_limits", "i8", (len(ACTION_TYPES),)),
        ("queue", "i2", (NUM_TILES,)),
        ("steps", "i1", (NUM_TILES,)),
        ("distances", "i2", (len(GOALS), NUM_TILES)),
    ],
    align=True,
)


@inline_kernel
def get_tile_index(x: int, y: int) -> int:
    """Return the tile index of the map coordinates (x, y)."""
    return (y + MARGIN) * STRIDE + x + MARGIN


@inline_kernel
def get_coordinates(tile_index: int) -> tuple[int, int]:
    """Return the map coordinates (x, y) of `tile_index`."""
    y, x = divmod(tile_index - MARGIN * STRIDE - MARGIN, STRIDE)
    return x, y


# The uncompiled function, which Python code can call, also with arrays.
get_coordinates_py: Any = get_coordinates.py_func  # type: ignore[attr-defined]


@inline_kernel
def get_distance(source: int, target: int) -> int:
    """Return the Chebyshev distance between two tile indices."""
    (x, y), (other_x, other_y) = get_coordinates(source), get_coordinates(target)
    return max(abs(x - other_x), abs(y - other_y))


@slice_kernel
def get_offsets(radius: int) -> np.ndarray:
    """Return the index offsets of the tiles within `radius`, nearest first."""
    return OFFSETS[: (2 * radius + 1) ** 2]


@slice_kernel
def get_tile_indices(state: Any) -> np.ndarray:
    """Return the indices of the tiles on the map, in row-major order."""
    return state.tile_indices[: state.size**2]


@slice_kernel
def get_list_items(tile_list: Any) -> np.ndarray:
    """Return the tile indices in a TILE_LIST record."""
    return tile_list.tile_indices[: tile_list.count]


@inline_kernel
def is_visible(player: int, tile: Any) -> bool:
    """Return whether `player` has revealed `tile`."""
    return tile.seen_by >> player & 1 != 0


@inline_kernel
def has_enemy(player: int, tile: Any) -> bool:
    """Return whether `player` sees an enemy unit on `tile`. No rule may leak a hidden one."""
    return (tile.unit.owner != 0) & (tile.unit.owner != player) & is_visible(player, tile)


@inline_kernel
def has_techs(state: Any, player: int, techs: int) -> bool:
    """Return whether `player` has every tech in the bitmask `techs`."""
    return state.players[player].techs & techs == techs
