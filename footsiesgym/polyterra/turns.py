"""Applies actions and advances the turn."""

from typing import Any

from footsiesgym.kernels import helper_kernel, inline_kernel
from footsiesgym.polyterra import cities, tables, units
from footsiesgym.polyterra.legal_actions import list_actions
from footsiesgym.polyterra.scores import compute_totals
from footsiesgym.polyterra.state import get_tile_indices

MAX_ACTIONS, MAX_ILLEGAL_ACTIONS = 200, 10  # per turn


@helper_kernel
def play_action(state: Any, slot: int) -> None:
    """Apply the action in `slot`. An empty slot is illegal, and only increments the counters."""
    player, ends_turn = state.players[state.current_player], False
    state.has_started = True
    player.dropped_actions += state.num_dropped
    if slot < state.num_actions:
        ends_turn = state.actions[slot].type == tables.END_TURN
        _apply_action(state, state.actions[slot])
        state.actions_taken += 1
        compute_totals(state)
    else:
        player.illegal_actions += 1
        state.illegal_actions_taken += 1
    ends_turn |= state.actions_taken == MAX_ACTIONS
    if ends_turn or state.illegal_actions_taken == MAX_ILLEGAL_ACTIONS:
        _end_turn(state)
    if is_episode_over(state):
        state.num_actions = state.num_dropped = 0
    else:
        list_actions(state)


@inline_kernel
def count_alive(state: Any) -> int:
    """Count the players that own a city."""
    count = 0
    for player in state.players[1 : state.num_players + 1]:
        count += player.cities > 0
    return count


@inline_kernel
def is_episode_over(state: Any) -> bool:
    """Return whether the turn limit is reached or only one player remains."""
    return state.turn == state.max_turns or count_alive(state) == 1


@helper_kernel
def begin_turn(state: Any) -> None:
    """Pay the current player's income, and let its units act again."""
    compute_totals(state)
    state.actions_taken = state.illegal_actions_taken = 0
    if 0 < state.turn < state.max_turns:
        state.players[state.current_player].stars += state.players[state.current_player].income
    for tile_index in get_tile_indices(state):
        if state.tiles[tile_index].unit.owner == state.current_player:
            units.set_ready(state.tiles[tile_index].unit, True)


@helper_kernel
def _end_turn(state: Any) -> None:
    for tile_index in get_tile_indices(state):
        tile = state.tiles[tile_index]
        if tile.unit.owner == state.current_player and tile.unit.is_idle:
            units.heal_unit(tile)
    while True:
        state.current_player = state.current_player % state.num_players + 1
        state.turn += state.current_player == state.first_player
        if state.players[state.current_player].cities:
            break
    begin_turn(state)


@inline_kernel
def _apply_action(state: Any, action: Any) -> None:
    player = state.players[state.current_player]
    source, target = int(action.source), int(action.target)
    player.stars -= action.cost
    if action.type == tables.MOVE:
        units.move_unit(state, source, target)
    elif action.type == tables.ATTACK:
        units.attack_unit(state, source, target)
    elif action.type == tables.RESEARCH:
        player.techs |= 1 << action.item
    elif action.type == tables.BUILD or action.type == tables.HARVEST:
        cities.apply_improvement(state, target, action.item)
    elif action.type == tables.TRAIN:
        units.spawn_unit(state, target, action.item)
    elif action.type == tables.CAPTURE:
        cities.capture_settlement(state, target)
    elif action.type == tables.CITY_REWARD:
        cities.apply_reward(state, target, action.item)
