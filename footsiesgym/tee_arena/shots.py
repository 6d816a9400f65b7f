"""Bullets, grenades and laser beams in flight."""

from typing import Any

from footsiesgym.kernels import inline_kernel
from footsiesgym.tee_arena.arena import Arena
from footsiesgym.tee_arena.geometry import (
    NO_WALL,
    clamp,
    norm,
    normalize,
    raycast_tees,
    raycast_walls,
)
from footsiesgym.tee_arena.layout import GRENADE, LASER
from footsiesgym.tee_arena.state import EXPLOSION, FADING_BEAM, NO_SEAT
from footsiesgym.tee_arena.weapon_stats import WEAPONS, apply_damage

PROJECTILE_RADIUS, BEAM_RADIUS = 34.0, 28.0  # from a shot's path to a tee's center
BEAM_RANGE, BOUNCE_TICKS = 800.0, 8
EXPLOSION_RADIUS, EXPLOSION_FALLOFF, EXPLOSION_PUSH = 48.0, 87.0, 12.0
FADE_TICKS = 8
FACE_TOLERANCE = 0.01  # a beam that ends within this distance of a wall's face has hit that face


@inline_kernel
def add_shot(
    episode: Any, tee: Any, x: float, y: float, heading_x: float, heading_y: float
) -> None:
    """Append a shot of the current weapon of `tee`, starting at (x, y)."""
    shot = episode.shots[episode.num_shots]
    episode.num_shots += 1
    shot.kind, shot.owner, shot.age, shot.remaining_range = tee.weapon, tee.seat, 0, BEAM_RANGE
    shot.origin_x, shot.origin_y, shot.x, shot.y = x, y, x, y
    shot.heading_x, shot.heading_y = heading_x, heading_y


@inline_kernel
def advance_shots(arena: Arena, episode: Any) -> None:
    """Advance every shot by one tick, and remove those that expire."""
    active_count = 0
    for index in range(episode.num_shots):
        shot = episode.shots[index]
        shot.age += 1
        if shot.kind >= EXPLOSION:
            is_active = shot.age < FADE_TICKS
        elif shot.kind == LASER:
            is_active = True
            if shot.age % BOUNCE_TICKS == 1:
                _trace_beam(arena, episode, shot)
        else:
            is_active = _advance_projectile(arena, episode, shot)
        if is_active and active_count < index:
            episode.shots[active_count] = shot
        active_count += is_active
    episode.num_shots = active_count


@inline_kernel
def compute_position(shot: Any, age: int) -> tuple[float, float]:
    """Return the position of a projectile `age` ticks after it was fired."""
    weapon = WEAPONS[shot.kind]
    distance = weapon.speed * age
    drop = weapon.curvature * distance * distance * 1e-4
    x, y = shot.origin_x + shot.heading_x * distance, shot.origin_y + shot.heading_y * distance
    return x, y + drop


@inline_kernel
def _advance_projectile(arena: Arena, episode: Any, shot: Any) -> bool:
    """Move a projectile and resolve its impact. Return whether it remains active."""
    x, y = compute_position(shot, shot.age)
    dx, dy = x - shot.x, y - shot.y
    wall, victim = _move_shot(arena, episode, shot, dx, dy, PROJECTILE_RADIUS)
    if wall == NO_WALL and victim == NO_SEAT and shot.age < WEAPONS[shot.kind].lifetime:
        return True
    if shot.kind == GRENADE:
        _explode_grenade(episode, shot)
        return True
    if victim != NO_SEAT:
        damage = WEAPONS[shot.kind].damage
        apply_damage(episode.tees[victim], episode.tees[shot.owner], shot.kind, damage)
    return False


@inline_kernel
def _move_shot(
    arena: Arena, episode: Any, shot: Any, dx: float, dy: float, radius: float
) -> tuple[int, int]:
    """Move `shot` along (dx, dy) until it hits something.

    Returns:
        The first wall on the segment or NO_WALL, and the first seat hit before it or NO_SEAT.
    """
    fraction, wall = raycast_walls(arena, shot.x, shot.y, dx, dy)
    dx, dy = dx * fraction, dy * fraction
    fraction, victim = raycast_tees(episode, shot.owner, shot.x, shot.y, dx, dy, radius)
    shot.x += dx * fraction
    shot.y += dy * fraction
    return wall, victim


@inline_kernel
def _explode_grenade(episode: Any, shot: Any) -> None:
    for tee in episode.tees[: episode.num_tees]:
        dx, dy = tee.x - shot.x, tee.y - shot.y
        force = 1 - clamp((norm(dx, dy) - EXPLOSION_RADIUS) / EXPLOSION_FALLOFF, 0.0, 1.0)
        damage = int(WEAPONS[GRENADE].damage * force)
        if damage and tee.is_alive:
            apply_damage(tee, episode.tees[shot.owner], GRENADE, damage)
            outward_x, outward_y = normalize(dx, dy)
            tee.push_x += EXPLOSION_PUSH * force * outward_x
            tee.push_y += EXPLOSION_PUSH * force * outward_y
    shot.kind, shot.age = EXPLOSION, 0


@inline_kernel
def _trace_beam(arena: Arena, episode: Any, beam: Any) -> None:
    """Trace one segment of a laser beam. A first segment that ends on a wall is reflected."""
    beam.origin_x, beam.origin_y = beam.x, beam.y
    dx, dy = beam.heading_x * beam.remaining_range, beam.heading_y * beam.remaining_range
    wall, victim = _move_shot(arena, episode, beam, dx, dy, BEAM_RADIUS)
    if victim != NO_SEAT:
        apply_damage(episode.tees[victim], episode.tees[beam.owner], LASER, WEAPONS[LASER].damage)
    if victim != NO_SEAT or wall == NO_WALL or beam.age > 1:
        beam.kind, beam.age = FADING_BEAM, 0
    else:
        _reflect_beam(beam, arena.walls[wall])


@inline_kernel
def _reflect_beam(beam: Any, wall: Any) -> None:
    beam.remaining_range -= norm(beam.x - beam.origin_x, beam.y - beam.origin_y)
    face_y = wall.top if beam.heading_y > 0 else wall.bottom
    if abs(beam.y - face_y) < FACE_TOLERANCE:
        beam.y, beam.heading_y = face_y, -beam.heading_y
    else:
        beam.x, beam.heading_x = wall.left if beam.heading_x > 0 else wall.right, -beam.heading_x
