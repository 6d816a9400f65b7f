"""The indices of action branches and observation features, and the features' scales."""

from collections import namedtuple
from typing import Any, NamedTuple

WEAPON_NAMES = ("hammer", "pistol", "shotgun", "grenade", "laser", "ninja")
HAMMER, PISTOL, SHOTGUN, GRENADE, LASER, NINJA = range(len(WEAPON_NAMES))
# A pickup's kind is one of these, or one of the last four weapons.
HEALTH, ARMOR = range(2)
PICKUP_NAMES = ("health", "armour", *WEAPON_NAMES[SHOTGUN:])
NUM_ANGLES = 16  # aim directions, and rays that measure wall distances


class Action(NamedTuple):
    """Holds one value for each branch of the MultiDiscrete action space."""

    direction: int
    jump: int
    hook: int
    fire: int
    weapon: int  # a weapon index plus 1, or KEEP_WEAPON
    aim: int  # clockwise from the nearest enemy


LEFT, STAND, RIGHT = range(3)
KEEP_WEAPON = 0
BRANCH = Action(*range(len(Action._fields)))
BRANCH_SIZES = Action(3, 2, 2, 2, 1 + len(WEAPON_NAMES), NUM_ANGLES)

NUM_NEAREST = 4  # shots in an observation, and likewise pickups
TEE_FEATURES = (
    *("x", "y", "vx", "vy", "health", "armour", "grounded", "air_jump", "reload"),
    *(f"holds_{name}" for name in WEAPON_NAMES),
    *(f"{name}_ammo" for name in WEAPON_NAMES[PISTOL:NINJA]),
    *("hook_idle", "hook_flying", "hook_attached", "hook_dx", "hook_dy"),
)
BEARING_FEATURES = ("dx", "dy", "distance", "in_sight")
SHOT_FEATURES = ("present", "dx", "dy", "vx", "vy", "is_grenade")
PICKUP_FEATURES = ("dx", "dy", *(f"is_{name}" for name in PICKUP_NAMES))
FEATURE_NAMES = (
    *(f"{owner}_{name}" for owner in ("own", "enemy") for name in TEE_FEATURES),
    *(f"enemy_{name}" for name in BEARING_FEATURES),
    *(f"ray{index}" for index in range(NUM_ANGLES)),
    *(f"shot{index}_{name}" for index in range(NUM_NEAREST) for name in SHOT_FEATURES),
    *(f"pickup{index}_{name}" for index in range(NUM_NEAREST) for name in PICKUP_FEATURES),
    "time_left",
)
OWN, ENEMY, BEARING, RAYS, SHOTS, PICKUPS, TIME_LEFT = map(
    FEATURE_NAMES.index,
    ("own_x", "enemy_x", "enemy_dx", "ray0", "shot0_present", "pickup0_dx", "time_left"),
)
# Feature indices within each section, as named tuples so that kernels can read them.
TeeIndex = namedtuple("OfTee", TEE_FEATURES)  # type: ignore[misc]
BearingIndex = namedtuple("OfBearing", BEARING_FEATURES)  # type: ignore[misc]
ShotIndex = namedtuple("OfShot", SHOT_FEATURES)  # type: ignore[misc]
PickupIndex = namedtuple("OfPickup", PICKUP_FEATURES)  # type: ignore[misc]
_SECTIONS: tuple[Any, ...] = TeeIndex, BearingIndex, ShotIndex, PickupIndex
TEE_INDEX, BEARING_INDEX, SHOT_INDEX, PICKUP_INDEX = (
    section._make(range(len(section._fields))) for section in _SECTIONS
)
# Offsets, to which a weapon index or a pickup kind is added.
HOLDS, AMMO, IS_KIND = (
    TEE_INDEX.holds_hammer,
    TEE_INDEX.pistol_ammo - PISTOL,
    PICKUP_INDEX.is_health,
)

# The magnitudes that are observed as 1. Larger values are clipped.
FAR_SCALE = 1024.0  # units, for the enemy
NEAR_SCALE = 512.0  # for walls, hooks, shots and pickups
TEE_SPEED_SCALE, SHOT_SPEED_SCALE = 20.0, 60.0  # units per tick
