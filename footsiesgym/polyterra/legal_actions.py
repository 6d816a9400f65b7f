"""Lists the current player's legal actions, ordered by type."""

from typing import Any

from footsiesgym.kernels import helper_kernel, inline_kernel, shared_kernel
from footsiesgym.polyterra import tables
from footsiesgym.polyterra.cities import get_first_reward, get_population_gain
from footsiesgym.polyterra.state import (
    NUM_SLOTS,
    get_list_items,
    get_offsets,
    get_tile_indices,
    has_enemy,
    has_techs,
)
from footsiesgym.polyterra.tables import (
    FIRST_BUILDING,
    GIANT,
    IMPROVEMENTS,
    PHILOSOPHY,
    TECHS,
    UNITS,
)
from footsiesgym.polyterra.units import find_reachable_tiles

DROP_ORDER = (tables.BUILD, tables.MOVE, tables.HARVEST, tables.ATTACK, tables.TRAIN)
TECH_BASE_COST = 4


@helper_kernel
def list_actions(state: Any) -> None:
    """Write the legal actions to `state.actions`, and their count to `state.num_actions`.

    Above NUM_SLOTS, the last actions of each type in DROP_ORDER are dropped until they fit.
    """
    _list_player_tiles(state)
    state.action_limits[:] = NUM_SLOTS
    _add_all_actions(state)
    excess = state.num_dropped = max(state.legal_counts.sum() - NUM_SLOTS, 0)
    if excess:
        for action_type in DROP_ORDER:
            dropped = min(excess, state.legal_counts[action_type])
            state.action_limits[action_type] = state.legal_counts[action_type] - dropped
            excess -= dropped
        _add_all_actions(state)


@shared_kernel
def can_research(techs: int, tech: int) -> bool:
    """Return whether the bitmask `techs` lacks the tech of index `tech` and has its parent."""
    required = TECHS[tech].required_techs
    return not techs >> tech & 1 and techs & required == required


@inline_kernel
def get_tech_cost(techs: int, city_count: int, tech: int) -> int:
    """Return the cost in stars of `tech`, for a player with the bitmask `techs`."""
    cost = TECHS[tech].tier * city_count + TECH_BASE_COST
    return cost - cost // 3 if techs & PHILOSOPHY else cost


@inline_kernel
def _list_player_tiles(state: Any) -> None:
    state.unit_tiles.count = state.city_tiles.count = state.buildable_tiles.count = 0
    player = state.current_player
    for tile_index in get_tile_indices(state):
        tile = state.tiles[tile_index]
        if tile.unit.owner == player:
            _append_tile(state.unit_tiles, tile_index)
        if tile.owner == player and tile.city.level:
            _append_tile(state.city_tiles, tile_index)
        elif tile.owner == player and not (tile.building or has_enemy(player, tile)):
            _append_tile(state.buildable_tiles, tile_index)


@inline_kernel
def _append_tile(tile_list: Any, tile_index: int) -> None:
    tile_list.tile_indices[tile_list.count] = tile_index
    tile_list.count += 1


@helper_kernel
def _add_all_actions(state: Any) -> None:
    state.legal_counts[:] = state.num_actions = 0
    _add_city_rewards(state)
    if state.num_actions:
        return
    _add_action(state, tables.END_TURN, 0, 0, 0, 0)
    _add_moves(state)
    _add_attacks(state)
    _add_research(state)
    _add_improvements(state, tables.BUILD, FIRST_BUILDING, len(IMPROVEMENTS))
    _add_training(state)
    _add_captures(state)
    _add_improvements(state, tables.HARVEST, 1, FIRST_BUILDING)


@inline_kernel
def _add_action(
    state: Any, action_type: int, item: int, source: int, target: int, cost: int
) -> None:
    if cost > state.players[state.current_player].stars:
        return
    state.legal_counts[action_type] += 1
    is_within_limit = state.legal_counts[action_type] <= state.action_limits[action_type]
    if is_within_limit and state.num_actions < NUM_SLOTS:
        action = state.actions[state.num_actions]
        action.type, action.item, action.cost = action_type, item, cost
        action.source, action.target = source, target
        state.num_actions += 1


@helper_kernel
def _add_city_rewards(state: Any) -> None:
    for tile_index in get_list_items(state.city_tiles):
        tile = state.tiles[tile_index]
        if tile.city.awaits_reward:
            reward = get_first_reward(tile.city)
            for choice in range(2):
                _add_action(state, tables.CITY_REWARD, reward + choice, tile_index, tile_index, 0)
            return


@helper_kernel
def _add_moves(state: Any) -> None:
    for tile_index in get_list_items(state.unit_tiles):
        unit = state.tiles[tile_index].unit
        if unit.can_move:
            for target in state.queue[: find_reachable_tiles(state, tile_index)]:
                if not state.tiles[target].unit.kind:
                    _add_action(state, tables.MOVE, unit.kind, tile_index, target, 0)


@helper_kernel
def _add_attacks(state: Any) -> None:
    for tile_index in get_list_items(state.unit_tiles):
        unit = state.tiles[tile_index].unit
        if unit.can_attack:
            for offset in get_offsets(UNITS[unit.kind].range):
                if has_enemy(state.current_player, state.tiles[tile_index + offset]):
                    _add_action(state, tables.ATTACK, unit.kind, tile_index, tile_index + offset, 0)


@helper_kernel
def _add_research(state: Any) -> None:
    player = state.players[state.current_player]
    for tech in range(len(TECHS)):
        if can_research(player.techs, tech):
            cost = get_tech_cost(player.techs, player.cities, tech)
            _add_action(state, tables.RESEARCH, tech, 0, 0, cost)


@helper_kernel
def _add_improvements(state: Any, action_type: int, start: int, stop: int) -> None:
    """Add actions in the order of IMPROVEMENTS, so that an overflow drops temples before farms."""
    player = state.current_player
    for improvement in range(start, stop):
        cost, techs = IMPROVEMENTS[improvement].cost, IMPROVEMENTS[improvement].required_techs
        if cost > state.players[player].stars or not has_techs(state, player, techs):
            continue
        for tile_index in get_list_items(state.buildable_tiles):
            if get_population_gain(state, tile_index, improvement) >= 0:
                city_index = state.tiles[tile_index].city_index
                _add_action(state, action_type, improvement, city_index, tile_index, cost)


@helper_kernel
def _add_training(state: Any) -> None:
    for tile_index in get_list_items(state.city_tiles):
        tile = state.tiles[tile_index]
        if tile.city.unit_count <= tile.city.level and not tile.unit.kind:
            for kind in range(1, GIANT):
                if has_techs(state, state.current_player, UNITS[kind].required_techs):
                    _add_action(state, tables.TRAIN, kind, tile_index, tile_index, UNITS[kind].cost)


@helper_kernel
def _add_captures(state: Any) -> None:
    for tile_index in get_list_items(state.unit_tiles):
        tile = state.tiles[tile_index]
        if tile.unit.is_idle and is_capturable(state.current_player, tile):
            _add_action(state, tables.CAPTURE, int(not tile.is_village), tile_index, tile_index, 0)


@inline_kernel
def is_capturable(player: int, tile: Any) -> bool:
    """Return whether the tile is a village or a city of another player."""
    return tile.is_village or (tile.city.level > 0 and tile.owner != player)
