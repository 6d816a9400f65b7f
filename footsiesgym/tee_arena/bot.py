"""A scripted opponent that collects weapons, approaches the nearest enemy and shoots."""

from typing import Any

import numpy as np

from footsiesgym.batch import GameSpec, Observations, Seed
from footsiesgym.kernels import inline_kernel, kernel
from footsiesgym.players import Player, count_rows, validate_batch
from footsiesgym.tee_arena import layout
from footsiesgym.tee_arena.layout import (
    BEARING_INDEX,
    BRANCH,
    FAR_SCALE,
    GRENADE,
    HAMMER,
    LASER,
    LEFT,
    NEAR_SCALE,
    NINJA,
    PICKUP_INDEX,
    PISTOL,
    RIGHT,
    SHOTGUN,
    STAND,
    TEE_INDEX,
)

ENEMY_DX, ENEMY_DY, ENEMY_DISTANCE, ENEMY_IN_SIGHT = (layout.BEARING + i for i in BEARING_INDEX)
PICKUP_WIDTH, NUM_BRANCHES = len(layout.PICKUP_FEATURES), len(BRANCH)
# (weapon, min distance, max distance), in order of preference.
GUN_RANGES = np.array([(LASER, 0, 800), (SHOTGUN, 0, 250), (GRENADE, 120, 260), (PISTOL, 0, 550)])
HAMMER_RANGE, DASH_RANGE, HOOK_RANGE, TARGET_DISTANCE, MAX_DETOUR = 60, 500, 350, 200, 250
LEDGE_HEIGHT, WALL_DISTANCE = 48, 24  # thresholds for jumping
MIN_SPEED = 0.05  # in observation units
DODGE_PROBABILITY, REVERSE_PROBABILITY = 0.15, 0.05


class Bot(Player):
    """Chooses actions by fixed heuristics, from the same observations that a network gets."""

    def __init__(self, spec: GameSpec, seed: Seed = None) -> None:
        super().__init__(seed)
        self._space = spec.observation_space

    def act(
        self,
        observations: Observations,
        first: np.ndarray,
        mask: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        batch = validate_batch(observations, self._space, count_rows(first))
        return _choose_actions(batch, self.rng.random(len(batch)))


@kernel
def _choose_actions(observations: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    actions = np.zeros((len(observations), NUM_BRANCHES), np.int64)
    for index, obs in enumerate(observations):
        weapon = _choose_attack(obs, actions[index])
        _choose_movement(obs, uniforms[index], actions[index], weapon)
    return actions


@inline_kernel
def _choose_attack(obs: Any, action: np.ndarray) -> int:
    """Write the weapon, fire and hook branches. Return the weapon, or HAMMER if none suits."""
    distance, is_in_sight = FAR_SCALE * obs[ENEMY_DISTANCE], obs[ENEMY_IN_SIGHT] > 0
    weapon, attack_range = PISTOL, 0  # by default, hold the empty pistol so that it refills
    if obs[layout.HOLDS + NINJA]:
        weapon, attack_range = NINJA, DASH_RANGE
    elif distance < HAMMER_RANGE:
        weapon, attack_range = HAMMER, HAMMER_RANGE
    else:
        for gun, min_range, max_range in GUN_RANGES[::-1]:
            if obs[layout.AMMO + gun] and min_range <= distance <= max_range:
                weapon, attack_range = gun, max_range
    action[BRANCH.weapon] = weapon + 1
    action[BRANCH.fire] = is_in_sight and distance <= attack_range
    is_retracted = not (
        obs[TEE_INDEX.hook_idle] or obs[TEE_INDEX.hook_flying] or obs[TEE_INDEX.hook_attached]
    )
    is_unarmed = not (attack_range and weapon != HAMMER)
    action[BRANCH.hook] = is_unarmed and is_in_sight and distance < HOOK_RANGE and not is_retracted
    return weapon if attack_range else HAMMER


@inline_kernel
def _choose_movement(obs: Any, uniform: float, action: np.ndarray, weapon: int) -> None:
    """Write the direction and jump branches. `uniform` is a random sample in [0, 1)."""
    dx, dy = FAR_SCALE * obs[ENEMY_DX], FAR_SCALE * obs[ENEMY_DY]
    is_in_sight = obs[ENEMY_IN_SIGHT] > 0
    should_stand = is_in_sight and weapon != HAMMER and np.hypot(dx, dy) < TARGET_DISTANCE
    for slot in range(layout.NUM_NEAREST - 1, -1, -1):
        pickup = obs[layout.PICKUPS + slot * PICKUP_WIDTH :]
        if _should_collect(obs, pickup):
            dx, dy = NEAR_SCALE * pickup[PICKUP_INDEX.dx], NEAR_SCALE * pickup[PICKUP_INDEX.dy]
            should_stand = False
    if not is_in_sight and abs(dx) < TARGET_DISTANCE and abs(obs[TEE_INDEX.vx]) > MIN_SPEED:
        # A platform blocks the line of sight: keep moving until its edge.
        dx = obs[TEE_INDEX.vx] * FAR_SCALE
    direction = STAND if should_stand else RIGHT if dx > 0 else LEFT
    wall_distance = NEAR_SCALE * obs[layout.RAYS + (0 if dx > 0 else layout.NUM_ANGLES // 2)]
    may_jump = obs[TEE_INDEX.grounded] or obs[TEE_INDEX.vy] > 0
    is_climbing = (dy < -LEDGE_HEIGHT or wall_distance < WALL_DISTANCE) and may_jump
    is_dodging = obs[layout.SHOTS] and obs[TEE_INDEX.grounded] and uniform < DODGE_PROBABILITY
    is_reversed = uniform > 1 - REVERSE_PROBABILITY
    action[BRANCH.direction] = RIGHT + LEFT - direction if is_reversed else direction
    action[BRANCH.jump] = is_climbing or is_dodging


@inline_kernel
def _should_collect(obs: Any, pickup: Any) -> bool:
    """Return whether `pickup` is a nearby gun for which the tee has no ammo."""
    is_needed = False
    for gun in range(SHOTGUN, NINJA):
        is_needed |= pickup[layout.IS_KIND + gun] > 0 and obs[layout.AMMO + gun] == 0
    dx, dy = pickup[PICKUP_INDEX.dx], pickup[PICKUP_INDEX.dy]
    return is_needed and NEAR_SCALE * np.hypot(dx, dy) < MAX_DETOUR
