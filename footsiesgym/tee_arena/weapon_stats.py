"""The weapons' constants, and damage resolution."""

from typing import Any

import numpy as np

from footsiesgym.kernels import inline_kernel
from footsiesgym.tee_arena.state import DAMAGE_DEALT, DAMAGE_TAKEN, NO_SEAT

# Speeds are in units per tick. After d units, a projectile has dropped by curvature × d² / 10,000.
WEAPONS = np.array(
    [
        (3, 6, 0, 0, 0),  # hammer
        (1, 6, 44, 1.25, 100),  # pistol
        (1, 25, 55, 1.25, 10),  # shotgun
        (6, 25, 20, 7, 100),  # grenade
        (5, 40, 0, 0, 0),  # laser
        (9, 40, 0, 0, 0),  # ninja
    ],
    [("damage", "i8"), ("reload", "i8"), ("speed", "f8"), ("curvature", "f8"), ("lifetime", "i8")],
)
MAX_RELOAD_TICKS = int(WEAPONS["reload"].max())


@inline_kernel
def apply_damage(victim: Any, attacker: Any, weapon: int, damage: int) -> None:
    """Apply a hit to armor and health. Deaths are resolved later, so hit order has no effect."""
    if victim.seat == attacker.seat:
        damage = max(damage // 2, 1)
    else:
        attacker.events[DAMAGE_DEALT] += damage
        victim.events[DAMAGE_TAKEN] += damage
        attacker.net_damage += damage
        victim.net_damage -= damage
    absorbed = min(victim.armor, max(damage - 1, 1))
    victim.armor -= absorbed
    victim.health -= damage - absorbed
    if victim.seat != attacker.seat or victim.attacker == NO_SEAT:
        victim.attacker, victim.attack_weapon = attacker.seat, weapon
