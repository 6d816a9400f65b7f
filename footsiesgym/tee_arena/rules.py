"""Episode reset, action decoding, and the order of the stages of a tick."""

from typing import Any

import numpy as np

from footsiesgym.jit.rng import sample_integer
from footsiesgym.kernels import inline_kernel
from footsiesgym.tee_arena.arena import TILE, Arena
from footsiesgym.tee_arena.geometry import COSINES, SINES, find_nearest_enemy, normalize, rotate
from footsiesgym.tee_arena.hooks import apply_hook_forces, update_hook
from footsiesgym.tee_arena.layout import BRANCH, KEEP_WEAPON, NINJA, PISTOL, STAND, WEAPON_NAMES
from footsiesgym.tee_arena.movement import (
    HALF_BODY_SIZE,
    apply_gravity_and_input,
    apply_knockback,
    bounce_off_tees,
    limit_movement,
    may_collide,
    move_tee,
)
from footsiesgym.tee_arena.pickups import collect_pickups
from footsiesgym.tee_arena.shots import advance_shots
from footsiesgym.tee_arena.state import KILLS, MAX_POINTS, NO_SEAT, SUICIDES, TEE
from footsiesgym.tee_arena.weapons import get_ammo_cost, update_weapon

SPAWN_JITTER = 32  # units to either side
NEVER = 2**31 - 1
ZERO_TEE = np.zeros(1, TEE)
NUM_WEAPONS = len(WEAPON_NAMES)


@inline_kernel
def reset_episode(arena: Arena, episode: Any, num_tees: int, has_all_weapons: bool) -> None:
    """Reset `episode` in place. Only its RNG state carries over."""
    episode.tick = episode.steps = episode.num_shots = 0
    episode.num_tees = num_tees
    for index, pickup in enumerate(arena.pickups):
        episode.respawn_ticks[index] = NEVER if has_all_weapons and pickup.kind == NINJA else 0
    for seat in range(num_tees):
        episode.tees[seat] = ZERO_TEE[0]
        tee = episode.tees[seat]
        tee.seat, tee.x_sign, tee.attacker = seat, -1 if seat % 2 else 1, NO_SEAT
        tee.is_alive, tee.health, tee.has_air_jump, tee.weapon = True, MAX_POINTS, True, PISTOL
        for weapon in range(NUM_WEAPONS if has_all_weapons else PISTOL + 1):
            tee.owns[weapon], tee.ammo[weapon] = True, MAX_POINTS * get_ammo_cost(weapon)
        _spawn_tee(arena, tee, sample_integer(episode.rng_state, -SPAWN_JITTER, SPAWN_JITTER))


@inline_kernel
def _spawn_tee(arena: Arena, tee: Any, jitter: int) -> None:
    """Spawn `tee` at the bottom of its tile, and move it by `jitter` with wall collisions."""
    spawn = arena.spawns[tee.seat]
    tee.x, tee.y = spawn.x, spawn.y + TILE / 2 - HALF_BODY_SIZE
    for _ in range(abs(jitter) // 4 + 1):
        tee.vx, tee.move_fraction = jitter / (abs(jitter) // 4 + 1), 1.0
        move_tee(arena, tee)
    tee.vx = 0
    tee.aim_x = tee.x_sign


@inline_kernel
def apply_action(episode: Any, tee: Any, action: np.ndarray) -> None:
    """Decode `action`, int [branch], into the inputs that `tee` holds for this step."""
    tee.direction = (action[BRANCH.direction] - STAND) * tee.x_sign
    tee.jump_requested, tee.hook_requested = action[BRANCH.jump], action[BRANCH.hook]
    tee.fire_requested, choice = action[BRANCH.fire], action[BRANCH.weapon]
    tee.requested_weapon = tee.weapon if choice == KEEP_WEAPON else choice - 1
    enemy, angle = find_nearest_enemy(episode, tee), action[BRANCH.aim]
    x, y = (tee.target_x, tee.target_y) if tee.has_target else (enemy.x, enemy.y)
    bearing_x, bearing_y = normalize(x - tee.x, y - tee.y)
    tee.aim_x, tee.aim_y = rotate(bearing_x, bearing_y, COSINES[angle], SINES[angle] * tee.x_sign)


@inline_kernel
def advance_tick(arena: Arena, episode: Any) -> None:
    """Advance one tick. All tees finish a stage before the next begins, for seat symmetry."""
    episode.tick += 1
    tees = episode.tees[: episode.num_tees]
    for tee in tees:
        if tee.is_alive:
            apply_gravity_and_input(tee)
            update_hook(arena, episode, tee)
    is_near = may_collide(episode)
    for tee in tees:
        if tee.is_alive:
            apply_hook_forces(tee)
            if is_near:
                bounce_off_tees(episode, tee)
            update_weapon(arena, episode, tee)
    advance_shots(arena, episode)
    for tee in tees:
        apply_knockback(tee)
        _resolve_death(episode, tee)
    if may_collide(episode):
        for tee in tees:
            limit_movement(episode, tee)
    for tee in tees:
        if tee.is_alive:
            move_tee(arena, tee)
            collect_pickups(arena, episode, tee)


@inline_kernel
def _resolve_death(episode: Any, tee: Any) -> None:
    if tee.health > 0:
        tee.attacker = NO_SEAT
    elif tee.is_alive:
        tee.is_alive, tee.health, tee.death_tick = False, 0, episode.tick
        episode.tees[tee.attacker].events[SUICIDES if tee.attacker == tee.seat else KILLS] += 1
