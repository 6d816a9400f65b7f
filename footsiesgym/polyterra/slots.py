"""Writes the features of each legal action, because a slot's meaning changes at every step."""

from typing import Any

import numpy as np

from footsiesgym.kernels import helper_kernel, inline_kernel
from footsiesgym.polyterra import tables
from footsiesgym.polyterra.cities import get_population_gain
from footsiesgym.polyterra.fog import (
    compute_distances,
    count_hidden,
    get_goal_distance,
    get_unit_vision,
)
from footsiesgym.polyterra.layout import (
    CAPTURABLE,
    CATEGORY_OFFSETS,
    FEATURE,
    FEATURE_LIMITS,
    MAX_MOVE,
    MAX_NEARNESS,
    NO_SITE,
    OWN_CITY,
)
from footsiesgym.polyterra.legal_actions import is_capturable
from footsiesgym.polyterra.state import (
    ENEMY_CITIES,
    FOG,
    VILLAGES,
    get_coordinates,
    get_list_items,
    get_offsets,
    has_enemy,
)
from footsiesgym.polyterra.tables import IMPROVEMENTS, UNITS
from footsiesgym.polyterra.units import compute_damage

NEAR_RADIUS = 2  # in tiles, for the feature `enemies_near`


@helper_kernel
def write_slots(state: Any, out: np.ndarray, mask: np.ndarray) -> None:
    """Write the current player's action features and action mask.

    Args:
        state: An ENV_STATE record.
        out: uint8 [slot, feature], as the previous call left it: only its used slots are cleared.
        mask: bool [slot], likewise.
    """
    for slot in range(len(out)):
        if not out[slot, FEATURE.category]:
            break
        mask[slot] = False
        for feature in range(out.shape[1]):
            out[slot, feature] = 0
    if state.legal_counts[tables.MOVE]:
        compute_distances(state, state.current_player)
    for slot in range(state.num_actions):
        mask[slot] = True
        _write_action(state, state.actions[slot], out[slot])


@inline_kernel
def _write_action(state: Any, action: Any, out: np.ndarray) -> None:
    source, target = int(action.source), int(action.target)
    out[FEATURE.category] = CATEGORY_OFFSETS[action.type] + action.item
    _set_feature(out, FEATURE.cost, action.cost)
    if action.type == tables.RESEARCH:
        _set_feature(out, FEATURE.population, _count_unlocked_population(state, action.item))
    if not target:
        return
    out[FEATURE.source_x], out[FEATURE.source_y] = get_coordinates(source)
    out[FEATURE.target_x], out[FEATURE.target_y] = get_coordinates(target)
    out[FEATURE.source_site] = _get_site(state, source)
    out[FEATURE.target_site] = _get_site(state, target)
    _set_feature(out, FEATURE.enemies_near, _count_enemies(state, target, NEAR_RADIUS))
    if action.type == tables.MOVE:
        _write_move(state, source, target, out)
    elif action.type == tables.ATTACK:
        _write_attack(state, source, target, out)
    elif action.type == tables.BUILD or action.type == tables.HARVEST:
        city = state.tiles[source].city
        _set_feature(out, FEATURE.population, get_population_gain(state, target, action.item))
        _set_feature(out, FEATURE.population_lacking, city.level + 1 - city.population)


@inline_kernel
def _write_move(state: Any, source: int, target: int, out: np.ndarray) -> None:
    unit, vision = state.tiles[source].unit, get_unit_vision(state.tiles[target])
    _set_feature(out, FEATURE.health, unit.health)
    _set_feature(out, FEATURE.reveals, count_hidden(state, state.current_player, target, vision))
    enemy_count = _count_enemies(state, target, UNITS[unit.kind].range)
    _set_feature(out, FEATURE.enemies_in_range, enemy_count)
    _set_feature(out, FEATURE.village_nearness, _get_nearness(state, VILLAGES, target))
    _set_feature(out, FEATURE.city_nearness, _get_nearness(state, ENEMY_CITIES, target))
    _set_feature(out, FEATURE.village_progress, _get_progress(state, VILLAGES, source, target))
    _set_feature(out, FEATURE.city_progress, _get_progress(state, ENEMY_CITIES, source, target))
    _set_feature(out, FEATURE.fog_progress, _get_progress(state, FOG, source, target))


@inline_kernel
def _write_attack(state: Any, source: int, target: int, out: np.ndarray) -> None:
    attacker, defender = state.tiles[source].unit, state.tiles[target].unit
    damage, retaliation = compute_damage(state, source, target)
    _set_feature(out, FEATURE.health, attacker.health)
    _set_feature(out, FEATURE.damage, damage)
    _set_feature(out, FEATURE.retaliation, retaliation)
    out[FEATURE.kills] = damage >= defender.health
    out[FEATURE.dies] = retaliation >= attacker.health
    out[FEATURE.enemy_cost] = UNITS[defender.kind].cost


@inline_kernel
def _set_feature(out: np.ndarray, feature: int, value: int) -> None:
    out[feature] = min(max(value, 0), FEATURE_LIMITS[feature])


@inline_kernel
def _get_nearness(state: Any, goal: int, target: int) -> int:
    return MAX_NEARNESS - get_goal_distance(state, goal, target)


@inline_kernel
def _get_progress(state: Any, goal: int, source: int, target: int) -> int:
    source_distance = get_goal_distance(state, goal, source)
    return MAX_MOVE + source_distance - get_goal_distance(state, goal, target)


@inline_kernel
def _get_site(state: Any, tile_index: int) -> int:
    if is_capturable(state.current_player, state.tiles[tile_index]):
        return CAPTURABLE
    return OWN_CITY if state.tiles[tile_index].city.level else NO_SITE


@helper_kernel
def _count_enemies(state: Any, center: int, radius: int) -> int:
    count = 0
    for offset in get_offsets(radius):
        count += has_enemy(state.current_player, state.tiles[center + offset])
    return count


@helper_kernel
def _count_unlocked_population(state: Any, tech: int) -> int:
    """Sum the population that `tech` unlocks on the current player's tiles, excluding temples."""
    population = 0
    for improvement in range(1, tables.FIRST_TEMPLE):
        if IMPROVEMENTS[improvement].required_techs == 1 << tech:
            for tile_index in get_list_items(state.buildable_tiles):
                population += max(get_population_gain(state, tile_index, improvement), 0)
    return population
