"""Running, jumping, and collisions with walls and tees. Speeds are in units per tick."""

import math
from typing import Any, NamedTuple

import numpy as np

from footsiesgym.kernels import inline_kernel
from footsiesgym.tee_arena.arena import Arena
from footsiesgym.tee_arena.geometry import clamp, get_nearby_walls, is_within, norm, normalize
from footsiesgym.tee_arena.state import TICK_RATE


class MovementParameters(NamedTuple):
    """Holds the movement constants for the ground or the air."""

    acceleration: float
    max_speed: float  # that steering can reach
    friction: float  # the fraction of its speed that a tee keeps without direction input
    jump_speed: float


GROUND, AIR = MovementParameters(2.0, 10.0, 0.5, 13.2), MovementParameters(1.5, 5.0, 0.95, 12.0)
GRAVITY = 0.5
BODY_SIZE = 28.0  # a tee is a square of this side
HALF_BODY_SIZE = BODY_SIZE / 2
GROUND_PROBE = 19.0  # the distance below a tee's center at which ground is detected
MAX_SUBSTEP = BODY_SIZE
CONTACT_RADIUS, CONTACT_SPRING, CONTACT_STIFFNESS, CONTACT_DRAG = 35.0, 40.6, 0.75, 0.85
# Above 550 units per second, horizontal travel is divided by 1.4 for each 2,000 more.
RAMP_START, RAMP_DECAY = 550 / TICK_RATE, math.log(1.4) * TICK_RATE / 2000
SPEED_RESOLUTION = 256  # speeds are rounded to multiples of 1/256, as in Teeworlds


@inline_kernel
def apply_gravity_and_input(tee: Any) -> None:
    """Update the velocity of `tee` for gravity and its jump and direction inputs."""
    parameters = GROUND if tee.is_grounded else AIR
    tee.vy += GRAVITY
    if tee.jump_requested & (tee.is_grounded | tee.has_air_jump):
        tee.vy, tee.has_air_jump = -parameters.jump_speed, tee.is_grounded
    tee.jump_requested = False
    steered = add_saturating(tee.vx, tee.direction * parameters.acceleration, parameters.max_speed)
    tee.vx = steered if tee.direction else tee.vx * parameters.friction


@inline_kernel
def add_saturating(speed: float, delta: float, limit: float) -> float:
    """Add `delta` to `speed`, up to ±`limit`. A speed already beyond `limit` is not clamped."""
    return clamp(speed + delta, min(speed, -limit), max(speed, limit))


@inline_kernel
def bounce_off_tees(episode: Any, tee: Any) -> None:
    """Accelerate `tee` away from each living tee within CONTACT_RADIUS."""
    for other in episode.tees[: episode.num_tees]:
        dx, dy = tee.x - other.x, tee.y - other.y
        if other.is_alive and other.seat != tee.seat and is_within(dx, dy, CONTACT_RADIUS):
            (away_x, away_y), (heading_x, heading_y) = normalize(dx, dy), normalize(tee.vx, tee.vy)
            head_on = (1 - heading_x * away_x - heading_y * away_y) / 2
            push = (CONTACT_SPRING - norm(dx, dy)) * head_on * CONTACT_STIFFNESS
            tee.vx = (tee.vx + away_x * push) * CONTACT_DRAG
            tee.vy = (tee.vy + away_y * push) * CONTACT_DRAG


@inline_kernel
def apply_knockback(tee: Any) -> None:
    """Add this tick's knockback to the velocity, round that, and reset `move_fraction`."""
    tee.move_fraction = 1.0
    tee.vx = np.rint((tee.vx + tee.push_x) * SPEED_RESOLUTION) / SPEED_RESOLUTION
    tee.vy = np.rint((tee.vy + tee.push_y) * SPEED_RESOLUTION) / SPEED_RESOLUTION
    tee.push_x = tee.push_y = 0


@inline_kernel
def may_collide(episode: Any) -> bool:
    """Return whether any two tees are close enough to bounce, or to collide in this tick."""
    is_near = False
    for seat in range(1, episode.num_tees):
        tee = episode.tees[seat]
        for other in episode.tees[:seat]:
            closing = abs(tee.vx - other.vx) + abs(tee.vy - other.vy)
            is_near |= is_within(other.x - tee.x, other.y - tee.y, CONTACT_RADIUS + closing)
    return is_near


@inline_kernel
def limit_movement(episode: Any, tee: Any) -> None:
    """Reduce `move_fraction` so that `tee` stops on contact with another, unless it is dashing."""
    for other in episode.tees[: episode.num_tees]:
        dx, dy = other.x - tee.x, other.y - tee.y
        if other.is_alive and tee.vx * dx + tee.vy * dy > 0 and not tee.dash_ticks:
            time = _compute_contact_time(dx, dy, tee.vx - other.vx, tee.vy - other.vy)
            tee.move_fraction = min(tee.move_fraction, time)


@inline_kernel
def _compute_contact_time(dx: float, dy: float, closing_x: float, closing_y: float) -> float:
    approach, speed_squared = closing_x * dx + closing_y * dy, closing_x**2 + closing_y**2
    discriminant = approach**2 - speed_squared * (dx * dx + dy * dy - BODY_SIZE**2)
    if approach <= 0 or discriminant <= 0:
        return math.inf
    return max((approach - math.sqrt(discriminant)) / speed_squared, 0.0)


@inline_kernel
def move_tee(arena: Arena, tee: Any) -> None:
    """Move `tee` by one tick, in substeps short enough that it cannot tunnel through a wall."""
    dx, dy = tee.vx * tee.move_fraction, tee.vy * tee.move_fraction
    if not (is_within(tee.vx, tee.vy, RAMP_START) or tee.dash_ticks):
        dx *= math.exp((RAMP_START - norm(tee.vx, tee.vy)) * RAMP_DECAY)
    substeps = 1
    while max(abs(dx), abs(dy)) > MAX_SUBSTEP:
        dx, dy, substeps = dx / 2, dy / 2, substeps * 2
    for _ in range(substeps):
        _move_substep(arena, tee, dx if tee.vx else 0.0, dy if tee.vy else 0.0)
    tee.has_air_jump |= tee.is_grounded


@inline_kernel
def _move_substep(arena: Arena, tee: Any, dx: float, dy: float) -> None:
    """Move along x, then y. A wall stops the tee and zeroes its velocity on that axis."""
    x, y, is_grounded = tee.x + dx, tee.y, False
    nearby = get_nearby_walls(arena, tee.x, y)
    for index in nearby:
        wall = arena.walls[index]
        if _overlaps_y(wall, y) & _overlaps_x(wall, x):
            x, tee.vx = wall.left - HALF_BODY_SIZE if dx > 0 else wall.right + HALF_BODY_SIZE, 0
    y += dy
    for index in nearby:
        wall = arena.walls[index]
        if _overlaps_y(wall, y) & _overlaps_x(wall, x):
            y, tee.vy = wall.top - HALF_BODY_SIZE if dy > 0 else wall.bottom + HALF_BODY_SIZE, 0
        is_grounded |= _overlaps_x(wall, x) & (wall.top <= y + GROUND_PROBE) & (y < wall.top)
    tee.x, tee.y, tee.is_grounded = x, y, is_grounded


@inline_kernel
def _overlaps_x(wall: Any, x: float) -> bool:
    return (wall.left - HALF_BODY_SIZE < x) & (x < wall.right + HALF_BODY_SIZE)


@inline_kernel
def _overlaps_y(wall: Any, y: float) -> bool:
    return (wall.top - HALF_BODY_SIZE < y) & (y < wall.bottom + HALF_BODY_SIZE)
