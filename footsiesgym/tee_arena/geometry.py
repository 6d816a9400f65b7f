"""Vector helpers and ray casts. A segment runs from (x, y) to (x + dx, y + dy)."""

import math
from typing import Any

import numpy as np

from footsiesgym.kernels import inline_kernel
from footsiesgym.tee_arena.arena import NEARBY_TILES, TILE, Arena
from footsiesgym.tee_arena.layout import NUM_ANGLES
from footsiesgym.tee_arena.state import NO_SEAT

NO_WALL = -1
EPSILON = 1e-20  # replaces a zero divisor
_angles = np.arange(NUM_ANGLES) * 2 * np.pi / NUM_ANGLES
COSINES, SINES = np.cos(_angles).round(12), np.sin(_angles).round(12)


@inline_kernel
def norm(x: float, y: float) -> float:
    """Return the Euclidean length of (x, y)."""
    return math.sqrt(x * x + y * y)


@inline_kernel
def is_within(dx: float, dy: float, distance: float) -> bool:
    """Return whether (dx, dy) is shorter than `distance`."""
    return dx * dx + dy * dy < distance * distance


@inline_kernel
def normalize(x: float, y: float) -> tuple[float, float]:
    """Return the unit vector along (x, y), or up for the zero vector."""
    magnitude = norm(x, y)
    return (x / magnitude, y / magnitude) if magnitude > 0 else (0.0, -1.0)


@inline_kernel
def rotate(x: float, y: float, cosine: float, sine: float) -> tuple[float, float]:
    """Rotate (x, y) by the angle with this cosine and sine."""
    return x * cosine - y * sine, x * sine + y * cosine


@inline_kernel
def clamp(value: float, low: float, high: float) -> float:
    """Limit `value` to [low, high]."""
    return min(max(value, low), high)


@inline_kernel
def get_tile_index(arena: Arena, x: float, y: float) -> int:
    """Return the index of the tile at (x, y), clamped to the map."""
    column = int(clamp(x / TILE + arena.columns / 2, 0, arena.columns - 1))
    return int(clamp(y / TILE, 0, arena.rows - 1)) * arena.columns + column


@inline_kernel
def get_nearby_walls(arena: Arena, x: float, y: float) -> range:
    """Return indices of `arena.walls` that include every wall within NEARBY_TILES of (x, y)."""
    tile = get_tile_index(arena, x, y)
    return range(arena.nearby_offsets[tile], arena.nearby_offsets[tile + 1])


@inline_kernel
def intersect_wall(wall: Any, x: Any, y: Any, inverse_dx: Any, inverse_dy: Any) -> tuple[Any, Any]:
    """Return the fractions of a segment at which it enters and exits `wall` (the slab test).

    The segment misses the wall if it exits before it enters.
    """
    left, right = (wall.left - x) * inverse_dx, (wall.right - x) * inverse_dx
    top, bottom = (wall.top - y) * inverse_dy, (wall.bottom - y) * inverse_dy
    return max(min(left, right), min(top, bottom)), min(max(left, right), max(top, bottom))


@inline_kernel
def raycast_walls(arena: Arena, x: float, y: float, dx: float, dy: float) -> tuple[float, int]:
    """Return the fraction of a segment before the first wall, and that wall's index or NO_WALL."""
    candidates = range(arena.num_walls)
    if max(abs(dx), abs(dy)) < 2 * NEARBY_TILES * TILE:
        candidates = get_nearby_walls(arena, x + dx / 2, y + dy / 2)
    inverse_dx, inverse_dy = 1 / (dx if dx else EPSILON), 1 / (dy if dy else EPSILON)
    fraction, hit = 1.0, NO_WALL
    for index in candidates:
        t_enter, t_exit = intersect_wall(arena.walls[index], x, y, inverse_dx, inverse_dy)
        if (t_exit > max(t_enter, 0.0)) & (t_enter < fraction):
            fraction, hit = max(t_enter, 0.0), index
    return fraction, hit


@inline_kernel
def raycast_tees(
    episode: Any, owner: int, x: float, y: float, dx: float, dy: float, radius: float
) -> tuple[float, int]:
    """Find the first living tee, other than seat `owner`, within `radius` of a segment.

    Returns:
        The fraction of the segment at its closest point and the tee's seat, or (1, NO_SEAT).
    """
    fraction, hit = 1.0, NO_SEAT
    for tee in episode.tees[: episode.num_tees]:
        to_x, to_y = tee.x - x, tee.y - y
        if (tee.seat != owner) & is_within(to_x, to_y, radius + abs(dx) + abs(dy)) & tee.is_alive:
            closest = clamp((to_x * dx + to_y * dy) / (dx * dx + dy * dy + EPSILON), 0.0, 1.0)
            if is_within(to_x - closest * dx, to_y - closest * dy, radius) and closest <= fraction:
                fraction, hit = closest, tee.seat
    return fraction, hit


@inline_kernel
def is_in_sight(arena: Arena, x: float, y: float, tee: Any) -> bool:
    """Return whether no wall lies between (x, y) and `tee`."""
    return raycast_walls(arena, x, y, tee.x - x, tee.y - y)[1] == NO_WALL


@inline_kernel
def find_nearest_enemy(episode: Any, tee: Any) -> Any:
    """Return the nearest living enemy of `tee`, or a dead one if none is alive."""
    nearest, min_distance = 1 if tee.seat == 0 else 0, math.inf
    for other in episode.tees[: episode.num_tees]:
        distance = (other.x - tee.x) ** 2 + (other.y - tee.y) ** 2
        if other.is_alive and other.seat != tee.seat and distance < min_distance:
            nearest, min_distance = other.seat, distance
    return episode.tees[nearest]
