"""Switching, reloading and firing."""

from typing import Any

import numpy as np

from footsiesgym.kernels import inline_kernel
from footsiesgym.tee_arena.arena import Arena
from footsiesgym.tee_arena.geometry import is_in_sight, is_within, norm, normalize, rotate
from footsiesgym.tee_arena.layout import HAMMER, LASER, NINJA, PISTOL, SHOTGUN
from footsiesgym.tee_arena.shots import add_shot
from footsiesgym.tee_arena.state import MAX_POINTS, SHOTS_FIRED
from footsiesgym.tee_arena.weapon_stats import WEAPONS, apply_damage

MUZZLE_OFFSET = 21.0
HAMMER_RADIUS, HAMMER_HIT_RELOAD = 42.0, 16
HAMMER_PUSH, HAMMER_TILT, HAMMER_LIFT = 10.0, 1.1, 1.0
PISTOL_REFILL_TICKS = 25
DASH_TICKS, DASH_SPEED, DASH_RADIUS = 10, 50.0, 56.0
_angles, _scales = np.array([0, 0.07, -0.07, 0.185, -0.185]), np.array([1, 0.9, 0.9, 0.8, 0.8])
PELLET_COSINES, PELLET_SINES = _scales * np.cos(_angles), _scales * np.sin(_angles)


@inline_kernel
def update_weapon(arena: Arena, episode: Any, tee: Any) -> None:
    """Advance the weapon of `tee` by one tick: switch, reload, fire and dash."""
    if tee.ninja_ticks:
        tee.ninja_ticks -= 1
        tee.weapon = NINJA if tee.ninja_ticks else tee.weapon_before_ninja
    tee.reload = max(tee.reload - 1, 0)
    is_owned = tee.owns[tee.requested_weapon] != 0
    # & avoids a branch on the agent's action, which would be mispredicted half the time.
    may_switch = (tee.reload == 0) & (tee.ninja_ticks == 0) & is_owned
    tee.weapon = tee.requested_weapon if may_switch else tee.weapon
    is_loaded = tee.ammo[tee.weapon] >= get_ammo_cost(tee.weapon)
    if tee.fire_requested & (tee.reload == 0) & is_loaded:
        _fire_weapon(arena, episode, tee)
    _refill_pistol(tee)
    if tee.dash_ticks:
        _advance_dash(episode, tee)


@inline_kernel
def get_ammo_cost(weapon: int) -> int:
    """Return the ammo that one shot of `weapon` uses: 1 for a gun, else 0."""
    return (weapon >= PISTOL) & (weapon <= LASER)


@inline_kernel
def _fire_weapon(arena: Arena, episode: Any, tee: Any) -> None:
    x, y = tee.x + MUZZLE_OFFSET * tee.aim_x, tee.y + MUZZLE_OFFSET * tee.aim_y
    tee.reload = WEAPONS[tee.weapon].reload
    tee.ammo[tee.weapon] -= get_ammo_cost(tee.weapon)
    tee.events[SHOTS_FIRED] += 1
    if tee.weapon == HAMMER:
        _swing_hammer(arena, episode, tee, x, y)
    elif tee.weapon == NINJA:
        tee.dash_x, tee.dash_y, tee.dash_ticks = tee.aim_x, tee.aim_y, DASH_TICKS + 1
        tee.speed_before_dash, tee.dash_hit_mask = norm(tee.vx, tee.vy), 1 << tee.seat
    elif tee.weapon == LASER:  # from the center: a beam that starts in a wall cannot reflect
        add_shot(episode, tee, tee.x, tee.y, tee.aim_x, tee.aim_y)
    else:
        for pellet in range(len(PELLET_SINES) if tee.weapon == SHOTGUN else 1):
            cosine, sine = PELLET_COSINES[pellet], PELLET_SINES[pellet] * tee.x_sign
            heading_x, heading_y = rotate(tee.aim_x, tee.aim_y, cosine, sine)
            add_shot(episode, tee, x, y, heading_x, heading_y)


@inline_kernel
def _swing_hammer(arena: Arena, episode: Any, tee: Any, x: float, y: float) -> None:
    for victim in episode.tees[: episode.num_tees]:
        dx, dy = victim.x - x, victim.y - y
        is_in_range = victim.seat != tee.seat and is_within(dx, dy, HAMMER_RADIUS)
        if is_in_range and victim.is_alive and is_in_sight(arena, tee.x, tee.y, victim):
            apply_damage(victim, tee, HAMMER, WEAPONS[HAMMER].damage)
            away_x, away_y = normalize(victim.x - tee.x, victim.y - tee.y)
            away_x, away_y = normalize(away_x, away_y - HAMMER_TILT)
            victim.push_x += HAMMER_PUSH * away_x
            victim.push_y += HAMMER_PUSH * away_y - HAMMER_LIFT
            tee.reload = HAMMER_HIT_RELOAD


@inline_kernel
def _refill_pistol(tee: Any) -> None:
    tee.idle_ticks = (tee.idle_ticks + 1) * ((tee.weapon == PISTOL) & (tee.reload == 0))
    if tee.idle_ticks == PISTOL_REFILL_TICKS:
        tee.ammo[PISTOL], tee.idle_ticks = min(tee.ammo[PISTOL] + 1, MAX_POINTS), 0


@inline_kernel
def _advance_dash(episode: Any, tee: Any) -> None:
    """Advance a ninja dash. One extra tick hits at the end point and restores the earlier speed."""
    tee.dash_ticks -= 1
    speed = DASH_SPEED if tee.dash_ticks else tee.speed_before_dash
    tee.vx, tee.vy = speed * tee.dash_x, speed * tee.dash_y
    for victim in episode.tees[: episode.num_tees]:
        is_in_range = is_within(victim.x - tee.x, victim.y - tee.y, DASH_RADIUS)
        if is_in_range and victim.is_alive and not tee.dash_hit_mask >> victim.seat & 1:
            tee.dash_hit_mask |= 1 << victim.seat
            apply_damage(victim, tee, NINJA, WEAPONS[NINJA].damage)
