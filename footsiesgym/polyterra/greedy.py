"""A scripted opponent that takes the legal action with the highest heuristic priority."""

from typing import Any

import numpy as np

from footsiesgym.batch import GameSpec, Observations, Seed
from footsiesgym.kernels import inline_kernel, kernel
from footsiesgym.players import Player, count_rows, validate_batch
from footsiesgym.polyterra import tables
from footsiesgym.polyterra.layout import CAPTURABLE, CATEGORY_OFFSETS, FEATURE, MAX_MOVE, SLOT_KEY
from footsiesgym.polyterra.tables import FIRST_TEMPLE

PREFERRED_REWARDS = (tables.WORKSHOP, tables.STARS, tables.POPULATION, tables.GIANT_REWARD)
CAPTURE_PRIORITY, ATTACK_PRIORITY, MOVE_PRIORITY = 1000, 800, 400
GROWTH_PRIORITY, TRAIN_PRIORITY, RESEARCH_PRIORITY = 300, 200, 100
NEVER = -1  # below the priority of ending the turn, which is 0


class GreedyPlayer(Player):
    """Ranks the actions by their slot features alone, as a network does. Ties are random."""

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
        slots = validate_batch(observations, self._space, count_rows(first))[SLOT_KEY]
        return _select_actions(slots, self.rng.random(len(slots)))


@kernel
def _select_actions(slots: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Return the best slot of each of `slots` [batch, slot, feature]. `uniforms` break ties."""
    actions, priorities = np.zeros(len(slots), np.int64), np.empty(slots.shape[1], np.int64)
    for batch_index in range(len(slots)):
        count = 0
        while count < len(priorities) and slots[batch_index, count, FEATURE.category]:
            priorities[count] = _get_priority(slots[batch_index, count].astype(np.int64))
            count += 1
        if count:
            best = np.flatnonzero(priorities[:count] == priorities[:count].max())
            actions[batch_index] = best[int(uniforms[batch_index] * len(best))]
    return actions


@inline_kernel
def _get_priority(slot: Any) -> int:
    action_type = np.searchsorted(CATEGORY_OFFSETS, slot[FEATURE.category], "right") - 1
    item, cost = slot[FEATURE.category] - CATEGORY_OFFSETS[action_type], slot[FEATURE.cost]
    if action_type == tables.CAPTURE:
        return CAPTURE_PRIORITY
    if action_type == tables.ATTACK:
        gain = slot[FEATURE.damage] - slot[FEATURE.retaliation] + 10 * slot[FEATURE.kills]
        is_favorable = gain >= -2 * (slot[FEATURE.target_site] > 0) and not slot[FEATURE.dies]
        return ATTACK_PRIORITY + gain if is_favorable else NEVER
    if action_type == tables.MOVE:
        return _get_move_priority(slot)
    population = slot[FEATURE.population]
    if action_type == tables.HARVEST or (action_type == tables.BUILD and item < FIRST_TEMPLE):
        return GROWTH_PRIORITY + 4 * population - cost - slot[FEATURE.population_lacking]
    if action_type == tables.TRAIN:
        return TRAIN_PRIORITY + cost
    if action_type == tables.RESEARCH:
        return RESEARCH_PRIORITY + 10 * population - cost if population else NEVER
    if action_type == tables.CITY_REWARD:
        return int(item in PREFERRED_REWARDS)
    return int(action_type == tables.BUILD)


@inline_kernel
def _get_move_priority(slot: Any) -> int:
    if slot[FEATURE.source_site] == CAPTURABLE:
        return NEVER
    gain = (
        50 * (slot[FEATURE.target_site] == CAPTURABLE)
        + (slot[FEATURE.village_progress] - MAX_MOVE) * (2 + 2 * slot[FEATURE.village_nearness])
        + (slot[FEATURE.city_progress] - MAX_MOVE) * (2 + slot[FEATURE.city_nearness])
        + (slot[FEATURE.fog_progress] - MAX_MOVE)
        + slot[FEATURE.reveals]
    )
    return MOVE_PRIORITY + gain if gain > 0 else NEVER
