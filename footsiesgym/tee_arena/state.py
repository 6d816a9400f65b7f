"""The record dtypes of an episode's state. Lengths are in world units, and times in ticks.

y points down. x is measured from the map's center line, so that mirroring is exact.
"""

import numpy as np

from footsiesgym.tee_arena.config import MAX_PLAYERS
from footsiesgym.tee_arena.layout import WEAPON_NAMES
from footsiesgym.tee_arena.maps import MAX_PICKUPS

TICK_RATE = 50
TICKS_PER_STEP = 5
MAX_POINTS = 10  # of health, armor and each gun's ammo
NO_SEAT = -1

# Hook states. A RETRACTED hook must be released before it can be thrown again.
IDLE, FLYING, ON_WALL, ON_TEE, RETRACTED = range(5)

EVENTS = ("kills", "suicides", "damage_dealt", "damage_taken", "shots", "pickups")
KILLS, SUICIDES, DAMAGE_DEALT, DAMAGE_TAKEN, SHOTS_FIRED, PICKUPS_TAKEN = range(len(EVENTS))


def _make_fields(dtype: str, *names: str) -> list[tuple[str, str]]:
    return [(name, dtype) for name in names]


TEE = np.dtype(
    [
        *_make_fields("f8", "x", "y", "vx", "vy"),
        # Hook pulls and knockback accumulate here during a tick, so seat order has no effect.
        *_make_fields("f8", "pull_x", "pull_y", "push_x", "push_y"),
        ("move_fraction", "f8"),  # of this tick's movement, before it would touch another tee
        *_make_fields("f8", "aim_x", "aim_y"),  # a unit vector, as are the throw and the dash
        *_make_fields("f8", "target_x", "target_y"),  # the aim's reference point, if `has_target`
        *_make_fields("f8", "hook_x", "hook_y", "throw_x", "throw_y"),
        *_make_fields("f8", "dash_x", "dash_y", "speed_before_dash"),
        *_make_fields("i4", "seat", "health", "armor", "direction"),
        ("x_sign", "i4"),  # -1 if the seat's observations and actions are mirrored, else 1
        *_make_fields("i4", "hook_state", "hooked_seat", "hook_ticks"),
        *_make_fields("i4", "weapon", "requested_weapon", "reload", "idle_ticks"),
        *_make_fields("i4", "ninja_ticks", "weapon_before_ninja", "dash_ticks"),
        ("dash_hit_mask", "i4"),  # a bit for each seat that this dash has hit
        # This tick's last hit while the tee is alive, and the fatal hit afterward.
        *_make_fields("i4", "attacker", "attack_weapon", "death_tick"),
        ("ammo", "i4", len(WEAPON_NAMES)),
        ("events", "i4", len(EVENTS)),
        ("net_damage", "i4"),  # dealt minus taken, in this step
        ("owns", "u1", len(WEAPON_NAMES)),  # Numba allows no array of bools in a record
        *_make_fields("?", "is_alive", "is_grounded", "has_air_jump", "has_target"),
        *_make_fields("?", "jump_requested", "hook_requested", "fire_requested"),
    ],
    align=True,
)

# A shot's kind is its weapon, or one of these, which exist only for rendering.
EXPLOSION, FADING_BEAM = len(WEAPON_NAMES), len(WEAPON_NAMES) + 1
SHOT = np.dtype(
    [
        *_make_fields("f4", "x", "y"),  # a projectile's position, or a beam's end point
        *_make_fields("f4", "origin_x", "origin_y", "heading_x", "heading_y"),
        ("remaining_range", "f4"),  # of a beam
        *_make_fields("i1", "kind", "owner", "age"),
    ],
    align=True,
)
# A shot lasts at most 100 ticks, in which a tee can fire 17 times. A shotgun shot adds 5 pellets,
# and its reload takes the time of 4 other shots.
MAX_SHOTS = 24 * MAX_PLAYERS

EPISODE = np.dtype(
    [
        ("rng_state", "u8", 1),
        *_make_fields("i4", "tick", "steps", "num_tees", "num_shots"),
        ("respawn_ticks", "i4", MAX_PICKUPS),  # the tick from which each pickup is available
        ("tees", TEE, MAX_PLAYERS),
        ("shots", SHOT, MAX_SHOTS),
    ],
    align=True,
)
