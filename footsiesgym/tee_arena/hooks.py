"""The grappling hook: its flight, and its pull toward a wall or a tee."""

from typing import Any

from footsiesgym.kernels import inline_kernel
from footsiesgym.tee_arena.arena import Arena
from footsiesgym.tee_arena.geometry import NO_WALL, is_within, norm, raycast_tees, raycast_walls
from footsiesgym.tee_arena.movement import add_saturating
from footsiesgym.tee_arena.state import FLYING, IDLE, NO_SEAT, ON_TEE, ON_WALL, RETRACTED

HOOK_START, HOOK_SPEED, HOOK_LENGTH = 42.0, 80.0, 380.0
HOOK_RADIUS = 30.0  # from the hook's path to a tee's center
PULL, MAX_PULL_SPEED = 3.0, 15.0
WALL_SLACK, TEE_SLACK = 46.0, 42.0  # a shorter chain does not pull
DOWNWARD_FACTOR, STEERED_FACTOR, UNSTEERED_FACTOR = 0.3, 0.95, 0.75
VICTIM_FACTOR, HOLDER_FACTOR = 1.5, 0.25
MAX_HOLD_TICKS = 60  # when attached to a tee


@inline_kernel
def update_hook(arena: Arena, episode: Any, tee: Any) -> None:
    """Advance the hook of `tee` by one tick: release, extend or pull."""
    if not tee.hook_requested:
        tee.hook_state = IDLE
    elif tee.hook_state == IDLE or tee.hook_state == FLYING:
        _extend_hook(arena, episode, tee)
    if tee.hook_state == ON_WALL:
        _pull_to_wall(tee)
    elif tee.hook_state == ON_TEE:
        _pull_together(tee, episode.tees[tee.hooked_seat])


@inline_kernel
def apply_hook_forces(tee: Any) -> None:
    """Add the pull that this tick's hooks accumulated on `tee` to its velocity."""
    if tee.pull_x or tee.pull_y:
        tee.vx = add_saturating(tee.vx, tee.pull_x, MAX_PULL_SPEED)
        tee.vy = add_saturating(tee.vy, tee.pull_y, MAX_PULL_SPEED)
        tee.pull_x = tee.pull_y = 0


@inline_kernel
def _extend_hook(arena: Arena, episode: Any, tee: Any) -> None:
    travel = HOOK_SPEED
    if tee.hook_state == IDLE:  # cast from the tee's center, so that no corner is skipped
        tee.hook_state, tee.hook_ticks, travel = FLYING, 0, HOOK_START + HOOK_SPEED
        tee.hook_x, tee.hook_y, tee.throw_x, tee.throw_y = tee.x, tee.y, tee.aim_x, tee.aim_y
    x, y = tee.hook_x, tee.hook_y
    chain_x, chain_y = x + tee.throw_x * travel - tee.x, y + tee.throw_y * travel - tee.y
    is_in_range = is_within(chain_x, chain_y, HOOK_LENGTH)
    scale = 1.0 if is_in_range else HOOK_LENGTH / norm(chain_x, chain_y)
    dx, dy = tee.x + chain_x * scale - x, tee.y + chain_y * scale - y
    fraction, wall = raycast_walls(arena, x, y, dx, dy)
    dx, dy = dx * fraction, dy * fraction
    _, tee.hooked_seat = raycast_tees(episode, tee.seat, x, y, dx, dy, HOOK_RADIUS)
    tee.hook_x, tee.hook_y = x + dx, y + dy
    if tee.hooked_seat != NO_SEAT:
        tee.hook_state = ON_TEE
    elif wall != NO_WALL:
        tee.hook_state = ON_WALL if arena.walls[wall].is_hookable else RETRACTED
    elif not is_in_range:
        tee.hook_state = RETRACTED


@inline_kernel
def _pull_to_wall(tee: Any) -> None:
    dx, dy = tee.hook_x - tee.x, tee.hook_y - tee.y
    distance = norm(dx, dy)
    if distance > WALL_SLACK:
        x_factor = STEERED_FACTOR if dx * tee.direction > 0 else UNSTEERED_FACTOR
        vx = tee.vx + PULL / distance * dx * x_factor
        vy = tee.vy + PULL / distance * dy * (DOWNWARD_FACTOR if dy > 0 else 1.0)
        if vx**2 + vy**2 < max(MAX_PULL_SPEED**2, tee.vx**2 + tee.vy**2):
            tee.vx, tee.vy = vx, vy


@inline_kernel
def _pull_together(holder: Any, victim: Any) -> None:
    holder.hook_x, holder.hook_y = victim.x, victim.y
    holder.hook_ticks += 1
    dx, dy = victim.x - holder.x, victim.y - holder.y
    if holder.hook_ticks > MAX_HOLD_TICKS or not victim.is_alive:
        holder.hook_state = RETRACTED
    elif norm(dx, dy) > TEE_SLACK:
        pull_x, pull_y = PULL * dx / HOOK_LENGTH, PULL * dy / HOOK_LENGTH
        victim.pull_x -= VICTIM_FACTOR * pull_x
        victim.pull_y -= VICTIM_FACTOR * pull_y
        holder.pull_x += HOLDER_FACTOR * pull_x
        holder.pull_y += HOLDER_FACTOR * pull_y
