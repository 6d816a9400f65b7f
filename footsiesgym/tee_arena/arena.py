"""The map in the form that kernels use: wall rectangles, indexed by the tiles near them."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from footsiesgym.tee_arena.maps import HOOKABLE, PICKUP_LETTERS, SPAWN, STANDARD_MAP, UNHOOKABLE

TILE = 32.0
NEARBY_TILES = 2
WALL = np.dtype(
    [*((edge, "f4") for edge in ("left", "right", "top", "bottom")), ("is_hookable", "?")],
    align=True,
)
MAP_OBJECT = np.dtype([("x", "f8"), ("y", "f8"), ("kind", "i8")])


class Arena(NamedTuple):
    """Holds a map's static geometry. Tile indices are row-major."""

    columns: int
    rows: int
    num_walls: int
    walls: np.ndarray  # WALL: all `num_walls`, followed by copies of those near each tile
    nearby_offsets: np.ndarray  # int [tile + 1]: the index in `walls` of each tile's first copy
    pickups: np.ndarray  # SPOT
    is_near_pickup: np.ndarray  # bool [tile]
    spawns: np.ndarray  # SPOT [seat]: leftmost, rightmost, then alternating inward


@functools.lru_cache(8)
def make_arena(grid: str | None) -> Arena:
    """Build the arena of `grid`, a result of `clean_map`, or of the standard map if it is None."""
    rows = grid.split("/") if grid else STANDARD_MAP.splitlines()
    columns, rectangles = len(rows[0]), _merge_tiles(rows)
    nearby: list[list[int]] = [[] for _ in range(len(rows) * columns)]
    for index, (left, right, top, bottom, _) in enumerate(rectangles):
        for row, column in itertools.product(
            _pad_range(top, bottom, len(rows)), _pad_range(left, right, columns)
        ):
            nearby[row * columns + column].append(index)
    walls = np.array(rectangles, WALL)
    for edge, origin in zip(("left", "right", "top", "bottom"), (1, 1, 0, 0), strict=True):
        walls[edge] = (walls[edge] - origin * columns / 2) * TILE
    return Arena(
        columns=columns,
        rows=len(rows),
        num_walls=len(walls),
        walls=walls[[*range(len(walls)), *itertools.chain(*nearby)]],
        nearby_offsets=np.cumsum([len(walls), *map(len, nearby)]),
        pickups=_find_pickups(rows),
        is_near_pickup=_make_pickup_mask(rows),
        spawns=_find_spawns(rows),
    )


def _merge_tiles(rows: list[str]) -> list[tuple[Any, ...]]:
    """Merge wall tiles into rectangles, in tile units and in the field order of WALL.

    A horizontal run of tiles extends the rectangle of an identical run in the row above.
    """
    rectangles: list[list[int]] = []
    above: dict[tuple[int, int, str], list[int]] = {}
    for top, row in enumerate(rows):
        runs, left = {}, 0
        for tile, run in itertools.groupby(row):
            right = left + len(list(run))
            if tile in (HOOKABLE, UNHOOKABLE):
                if (rectangle := above.get((left, right, tile))) is None:
                    rectangles.append(rectangle := [left, right, top, top, tile == HOOKABLE])
                rectangle[3] += 1
                runs[left, right, tile] = rectangle
            left = right
        above = runs
    return list(map(tuple, rectangles))


def _pad_range(start: int, stop: int, limit: int) -> range:
    return range(max(start - NEARBY_TILES, 0), min(stop + NEARBY_TILES, limit))


def _find_objects(rows: list[str], letters: str) -> list[tuple[float, float, int]]:
    return [
        ((column + 0.5 - len(row) / 2) * TILE, (top + 0.5) * TILE, letters.index(tile))
        for top, row in enumerate(rows)
        for column, tile in enumerate(row)
        if tile in letters
    ]


def _find_pickups(rows: list[str]) -> np.ndarray:
    """Find the pickups. The same letter in both middle columns is one pickup at x = 0."""
    objects = _find_objects(rows, PICKUP_LETTERS)
    centered = (
        (0 if abs(x) < TILE and (-x, y, kind) in objects else x, y, kind) for x, y, kind in objects
    )
    return np.array(list(dict.fromkeys(centered)), MAP_OBJECT)


def _make_pickup_mask(rows: list[str]) -> np.ndarray:
    """Return bool [tile]: the 3 × 3 tiles around each pickup, which cover its pickup radius."""
    is_near = np.zeros((len(rows), len(rows[0])), bool)
    for row, column in np.argwhere(np.isin(list(map(list, rows)), list(PICKUP_LETTERS))):
        is_near[row - 1 : row + 2, column - 1 : column + 2] = True
    return is_near.ravel()


def _find_spawns(rows: list[str]) -> np.ndarray:
    objects = _find_objects(rows, SPAWN)
    from_left = sorted(objects)
    from_right = sorted(objects, key=lambda spawn: (-spawn[0], spawn[1]))
    alternating = itertools.chain(*zip(from_left, from_right, strict=True))
    return np.array(list(dict.fromkeys(alternating)), MAP_OBJECT)
