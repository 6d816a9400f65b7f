"""Computes each player's score and totals from the current map."""

from typing import Any

from footsiesgym.kernels import helper_kernel, inline_kernel, shared_kernel
from footsiesgym.polyterra.cities import get_city_income
from footsiesgym.polyterra.state import get_tile_indices, is_visible
from footsiesgym.polyterra.tables import FIRST_TEMPLE, TECHS, UNITS

# Points of score.
PER_REVEALED_TILE, PER_OWNED_TILE, PER_UNIT_STAR, PER_TECH_TIER = 5, 20, 5, 100
PER_CITY, PER_LEVEL, PER_POPULATION, PER_PARK = 100, 50, 5, 250
PER_TEMPLE, PER_TEMPLE_LEVEL = 100, 50

TURNS_PER_TEMPLE_LEVEL, MAX_TEMPLE_LEVEL = 3, 5


@helper_kernel
def compute_totals(state: Any) -> None:
    """Recompute each player's TOTALS and each city's `unit_count`."""
    players = state.players[
        : state.num_players + 1
    ]  # player 0's totals are computed but never read
    for player in players:
        player.score = player.cities = player.units = player.income = player.explored = 0
        for tech in range(len(TECHS)):
            player.score += PER_TECH_TIER * TECHS[tech].tier * (player.techs >> tech & 1)
    for tile_index in get_tile_indices(state):
        tile = state.tiles[tile_index]
        for player_id in range(1, len(players)):
            players[player_id].explored += is_visible(player_id, tile)
        if tile.owner:
            _add_tile_totals(state, players[tile.owner], tile)
    for tile_index in get_tile_indices(state):
        unit = state.tiles[tile_index].unit
        if unit.kind:
            players[unit.owner].units += 1
            players[unit.owner].score += PER_UNIT_STAR * UNITS[unit.kind].cost
            state.tiles[unit.home_city].city.unit_count += unit.home_city != 0
    for player in players:
        player.score += PER_REVEALED_TILE * player.explored


@shared_kernel
def get_temple_level(turn: int, build_turn: int) -> int:
    """Return the level at `turn` of a temple that was built at `build_turn`."""
    return min(1 + (turn - build_turn) // TURNS_PER_TEMPLE_LEVEL, MAX_TEMPLE_LEVEL)


@inline_kernel
def _add_tile_totals(state: Any, player: Any, tile: Any) -> None:
    player.score += PER_OWNED_TILE
    if tile.building >= FIRST_TEMPLE:
        level = get_temple_level(state.turn, tile.build_turn)
        player.score += PER_TEMPLE + PER_TEMPLE_LEVEL * (level - 1)
    city = tile.city
    if city.level:
        player.score += PER_CITY + PER_LEVEL * (city.level - 1)
        player.score += PER_POPULATION * city.population + PER_PARK * city.parks
        player.cities += 1
        player.income += get_city_income(tile)
        city.unit_count = 0
