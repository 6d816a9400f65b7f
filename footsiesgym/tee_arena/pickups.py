"""Health, armor and weapon pickups."""

from typing import Any

from footsiesgym.kernels import inline_kernel
from footsiesgym.tee_arena.arena import Arena
from footsiesgym.tee_arena.geometry import get_tile_index, is_within
from footsiesgym.tee_arena.layout import ARMOR, HEALTH, NINJA
from footsiesgym.tee_arena.state import MAX_POINTS, PICKUPS_TAKEN, TICK_RATE

PICKUP_RADIUS = 40.0
RESPAWN_TICKS, NINJA_RESPAWN_TICKS, NINJA_TICKS = 15 * TICK_RATE, 90 * TICK_RATE, 15 * TICK_RATE


@inline_kernel
def collect_pickups(arena: Arena, episode: Any, tee: Any) -> None:
    """Collect the pickups in range. All tees that reach one in a tick get it, for seat symmetry."""
    if not arena.is_near_pickup[get_tile_index(arena, tee.x, tee.y)]:
        return
    for index, pickup in enumerate(arena.pickups):
        if is_within(tee.x - pickup.x, tee.y - pickup.y, PICKUP_RADIUS):
            delay = NINJA_RESPAWN_TICKS if pickup.kind == NINJA else RESPAWN_TICKS
            respawn_tick = episode.respawn_ticks[index]
            is_available = respawn_tick <= episode.tick or respawn_tick == episode.tick + delay
            if is_available and _apply_pickup(tee, pickup.kind):
                tee.events[PICKUPS_TAKEN] += 1
                episode.respawn_ticks[index] = episode.tick + delay


@inline_kernel
def _apply_pickup(tee: Any, kind: int) -> bool:
    """Apply a pickup of `kind` to `tee`. Return whether it had any effect."""
    if kind == HEALTH:
        previous, tee.health = tee.health, min(tee.health + 1, MAX_POINTS)
    elif kind == ARMOR:
        previous, tee.armor = tee.armor, min(tee.armor + 1, MAX_POINTS)
    elif kind == NINJA:
        if not tee.ninja_ticks:
            tee.weapon_before_ninja = tee.weapon
        tee.weapon, tee.ninja_ticks = NINJA, NINJA_TICKS
        return True
    else:
        previous, tee.ammo[kind], tee.owns[kind] = tee.ammo[kind], MAX_POINTS, True
    return previous < MAX_POINTS
