"""Observation encoding. layout.py names the features. Odd seats observe x mirrored."""

from typing import Any

import numpy as np

from footsiesgym.kernels import helper_kernel, inline_kernel
from footsiesgym.tee_arena import layout
from footsiesgym.tee_arena.arena import TILE, Arena
from footsiesgym.tee_arena.geometry import (
    COSINES,
    EPSILON,
    SINES,
    find_nearest_enemy,
    intersect_wall,
    is_in_sight,
    norm,
)
from footsiesgym.tee_arena.layout import (
    BEARING_INDEX,
    FAR_SCALE,
    GRENADE,
    NEAR_SCALE,
    PICKUP_INDEX,
    PISTOL,
    SHOT_INDEX,
    SHOT_SPEED_SCALE,
    TEE_INDEX,
    TEE_SPEED_SCALE,
)
from footsiesgym.tee_arena.shots import compute_position
from footsiesgym.tee_arena.state import FLYING, IDLE, MAX_POINTS, ON_TEE, ON_WALL
from footsiesgym.tee_arena.weapon_stats import MAX_RELOAD_TICKS

SHOT_WIDTH, PICKUP_WIDTH = len(layout.SHOT_FEATURES), len(layout.PICKUP_FEATURES)
# The inverse components of rays of length NEAR_SCALE, for `intersect_wall`.
INVERSE_DX, INVERSE_DY = (1 / (np.stack([COSINES, SINES]) * NEAR_SCALE + EPSILON)).astype("f4")

# The four nearest objects, in ascending order of (squared distance << INDEX_BITS | index).
Nearest = tuple[int, int, int, int]
INDEX_BITS, EMPTY_ENTRY = 8, 2**62
INDEX_MASK, EMPTY_NEAREST = 2**INDEX_BITS - 1, (EMPTY_ENTRY,) * layout.NUM_NEAREST


@helper_kernel
def write_observation(
    arena: Arena, episode: Any, seat: int, max_steps: int, out: np.ndarray
) -> None:
    """Write the observation of `seat` to `out`, float32 [feature]."""
    tee = episode.tees[seat]
    enemy = find_nearest_enemy(episode, tee)
    out[:] = 0
    _write_tee(arena, tee, tee.x_sign, out[layout.OWN :])
    _write_tee(arena, enemy, tee.x_sign, out[layout.ENEMY :])
    _write_bearing(arena, tee, enemy, out[layout.BEARING :])
    _write_rays(arena, tee, out[layout.RAYS :])
    _write_shots(episode, tee, out[layout.SHOTS :])
    _write_pickups(arena, episode, tee, out[layout.PICKUPS :])
    out[layout.TIME_LEFT] = 1 - episode.steps / max_steps
    for feature in range(len(out)):
        out[feature] = min(max(out[feature], np.float32(-1)), np.float32(1))


@inline_kernel
def _write_tee(arena: Arena, tee: Any, x_sign: int, out: np.ndarray) -> None:
    out[TEE_INDEX.x] = 2 * x_sign * tee.x / (arena.columns * TILE)
    out[TEE_INDEX.y] = 2 * tee.y / (arena.rows * TILE) - 1
    out[TEE_INDEX.vx] = x_sign * tee.vx / TEE_SPEED_SCALE
    out[TEE_INDEX.vy] = tee.vy / TEE_SPEED_SCALE
    out[TEE_INDEX.health], out[TEE_INDEX.armour] = tee.health / MAX_POINTS, tee.armor / MAX_POINTS
    out[TEE_INDEX.grounded], out[TEE_INDEX.air_jump] = tee.is_grounded, tee.has_air_jump
    out[TEE_INDEX.reload] = tee.reload / MAX_RELOAD_TICKS
    out[layout.HOLDS + tee.weapon] = 1
    for gun in range(PISTOL, layout.NINJA):
        out[layout.AMMO + gun] = tee.ammo[gun] / MAX_POINTS
    hook = tee.hook_state
    out[TEE_INDEX.hook_idle], out[TEE_INDEX.hook_flying] = hook == IDLE, hook == FLYING
    out[TEE_INDEX.hook_attached] = is_attached = (hook == ON_WALL) | (hook == ON_TEE)
    if is_attached or hook == FLYING:
        out[TEE_INDEX.hook_dx] = x_sign * (tee.hook_x - tee.x) / NEAR_SCALE
        out[TEE_INDEX.hook_dy] = (tee.hook_y - tee.y) / NEAR_SCALE


@inline_kernel
def _write_bearing(arena: Arena, tee: Any, enemy: Any, out: np.ndarray) -> None:
    dx, dy = (enemy.x - tee.x) * tee.x_sign, enemy.y - tee.y
    out[BEARING_INDEX.dx], out[BEARING_INDEX.dy] = dx / FAR_SCALE, dy / FAR_SCALE
    out[BEARING_INDEX.distance] = norm(dx, dy) / FAR_SCALE
    out[BEARING_INDEX.in_sight] = is_in_sight(arena, tee.x, tee.y, enemy)


@inline_kernel
def _write_rays(arena: Arena, tee: Any, out: np.ndarray) -> None:
    """Cast the rays. The loop is float32 and branchless so that it vectorizes over the rays."""
    x, y, x_sign = np.float32(tee.x), np.float32(tee.y), np.float32(tee.x_sign)
    out[: layout.NUM_ANGLES] = 1
    for wall in arena.walls[: arena.num_walls]:
        for ray in range(layout.NUM_ANGLES):
            t_enter, t_exit = intersect_wall(wall, x, y, INVERSE_DX[ray] * x_sign, INVERSE_DY[ray])
            is_hit = (t_enter < t_exit) & (t_enter > 0)
            out[ray] = min(out[ray], t_enter if is_hit else np.float32(1))


@inline_kernel
def _write_shots(episode: Any, tee: Any, out: np.ndarray) -> None:
    nearest = EMPTY_NEAREST
    for index, shot in enumerate(episode.shots[: episode.num_shots]):
        if shot.owner != tee.seat and shot.kind <= GRENADE:
            nearest = _insert_nearest(nearest, index, shot.x - tee.x, shot.y - tee.y)
    for slot, entry in enumerate(nearest):
        if entry != EMPTY_ENTRY:
            shot, features = episode.shots[entry & INDEX_MASK], out[slot * SHOT_WIDTH :]
            next_x, next_y = compute_position(shot, shot.age + 1)
            features[SHOT_INDEX.present], features[SHOT_INDEX.is_grenade] = 1, shot.kind == GRENADE
            features[SHOT_INDEX.dx] = tee.x_sign * (shot.x - tee.x) / NEAR_SCALE
            features[SHOT_INDEX.dy] = (shot.y - tee.y) / NEAR_SCALE
            features[SHOT_INDEX.vx] = tee.x_sign * (next_x - shot.x) / SHOT_SPEED_SCALE
            features[SHOT_INDEX.vy] = (next_y - shot.y) / SHOT_SPEED_SCALE


@inline_kernel
def _write_pickups(arena: Arena, episode: Any, tee: Any, out: np.ndarray) -> None:
    nearest = EMPTY_NEAREST
    for index, pickup in enumerate(arena.pickups):
        if episode.respawn_ticks[index] <= episode.tick:
            nearest = _insert_nearest(nearest, index, pickup.x - tee.x, pickup.y - tee.y)
    for slot, entry in enumerate(nearest):
        if entry != EMPTY_ENTRY:
            pickup, features = arena.pickups[entry & INDEX_MASK], out[slot * PICKUP_WIDTH :]
            features[PICKUP_INDEX.dx] = tee.x_sign * (pickup.x - tee.x) / NEAR_SCALE
            features[PICKUP_INDEX.dy] = (pickup.y - tee.y) / NEAR_SCALE
            features[layout.IS_KIND + pickup.kind] = 1


@inline_kernel
def _insert_nearest(nearest: Any, index: int, dx: float, dy: float) -> Nearest:
    """Insert an object at offset (dx, dy) into the sorted `nearest`, and drop the farthest."""
    entry = int(dx * dx + dy * dy) << INDEX_BITS | index
    first, second, third, fourth = nearest
    return (
        min(first, entry),
        min(second, max(first, entry)),
        min(third, max(second, entry)),
        min(fourth, max(third, entry)),
    )
