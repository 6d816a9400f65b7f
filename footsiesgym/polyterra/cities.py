"""Cities: founding, capture, improvements and level rewards."""

from typing import Any

from footsiesgym.kernels import helper_kernel, inline_kernel, shared_kernel
from footsiesgym.polyterra import tables
from footsiesgym.polyterra.fog import reveal_tiles, send_explorer
from footsiesgym.polyterra.state import NEIGHBOR_OFFSETS, get_offsets, get_tile_indices
from footsiesgym.polyterra.tables import FIRST_BUILDING, IMPROVEMENTS, OFF_MAP
from footsiesgym.polyterra.units import displace_unit, remove_unit, set_ready, spawn_unit

REWARD_STARS, REWARD_POPULATION = 5, 3


@helper_kernel
def found_city(state: Any, tile_index: int, player: int) -> None:
    """Create a level-1 city for `player`, which claims the unowned tiles around it."""
    tile = state.tiles[tile_index]
    tile.is_village, tile.city.level = False, 1
    _claim_tiles(state, tile_index, player, 1)
    reveal_tiles(state, player, tile_index, get_city_vision(tile.city))


@helper_kernel
def capture_settlement(state: Any, tile_index: int) -> None:
    """Give the village or city at `tile_index` to the owner of the unit on it."""
    tile = state.tiles[tile_index]
    player, old_owner = tile.unit.owner, tile.owner
    state.players[player].captures += 1
    if tile.is_village:
        found_city(state, tile_index, player)
    else:
        _transfer_city(state, tile_index, player, state.players[old_owner].cities == 1)
    tile.unit.home_city = tile_index
    set_ready(tile.unit, False)


@inline_kernel
def get_city_vision(city: Any) -> int:
    """Return the radius in tiles that a city reveals."""
    return 2 if city.is_capital else 1


@shared_kernel
def get_city_income(tile: Any) -> int:
    """Return the stars per turn of the city on `tile`: 0 while an enemy unit occupies it."""
    if tile.unit.owner != 0 and tile.unit.owner != tile.owner:
        return 0
    return tile.city.level + tile.city.is_capital + tile.city.has_workshop


@inline_kernel
def get_population_gain(state: Any, tile_index: int, improvement: int) -> int:
    """Return the population that `improvement` adds to the tile's city, or -1 if it is invalid."""
    tile, stats = state.tiles[tile_index], IMPROVEMENTS[improvement]
    lacks_resource = stats.resource != 0 and stats.resource != tile.resource
    if lacks_resource or not stats.terrains >> tile.terrain & 1:
        return -1
    if not stats.supplier:
        return stats.population
    supplier_count = 0
    for offset in NEIGHBOR_OFFSETS:
        neighbor = state.tiles[tile_index + offset]
        supplier_count += neighbor.building == stats.supplier and neighbor.owner == tile.owner
    is_built = state.tiles[tile.city_index].city.built_unique >> improvement & 1
    return -1 if is_built or not supplier_count else supplier_count * stats.population


@helper_kernel
def apply_improvement(state: Any, tile_index: int, improvement: int) -> None:
    """Harvest or build at `tile_index`. Both consume the tile's resource."""
    tile = state.tiles[tile_index]
    city = state.tiles[tile.city_index].city
    _add_population(city, get_population_gain(state, tile_index, improvement))
    state.players[tile.owner].stars += IMPROVEMENTS[improvement].stars
    tile.resource = 0
    if improvement < FIRST_BUILDING:
        return
    tile.building, tile.build_turn = improvement, state.turn
    if IMPROVEMENTS[improvement].supplier:
        city.built_unique |= 1 << improvement
    for offset in NEIGHBOR_OFFSETS:
        neighbor = state.tiles[tile_index + offset]
        stats = IMPROVEMENTS[neighbor.building]
        if neighbor.owner == tile.owner and stats.supplier == improvement:
            _add_population(state.tiles[neighbor.city_index].city, stats.population)


@inline_kernel
def get_first_reward(city: Any) -> int:
    """Return the code of the first of the two rewards for the city's level."""
    return min(2 * (city.level - 2), tables.PARK)


@helper_kernel
def apply_reward(state: Any, tile_index: int, reward: int) -> None:
    """Apply the chosen level `reward` to the city at `tile_index`."""
    tile = state.tiles[tile_index]
    city = tile.city
    city.has_workshop |= reward == tables.WORKSHOP
    city.has_walls |= reward == tables.WALLS
    city.parks += reward == tables.PARK
    if reward == tables.EXPLORER:
        send_explorer(state, tile.owner, tile_index)
    elif reward == tables.STARS:
        state.players[tile.owner].stars += REWARD_STARS
    elif reward == tables.BORDER:
        _claim_tiles(state, tile_index, tile.owner, 2)
    elif reward == tables.GIANT_REWARD:
        if tile.unit.kind:
            displace_unit(state, tile_index)
        spawn_unit(state, tile_index, tables.GIANT)
    city.awaits_reward = False
    _add_population(city, REWARD_POPULATION if reward == tables.POPULATION else 0)


@inline_kernel
def _add_population(city: Any, population: int) -> None:
    """Add population and gain at most one level: the next waits until the reward is chosen."""
    city.population += population
    if city.population > city.level and not city.awaits_reward:
        city.level += 1
        city.population -= city.level
        city.awaits_reward = True


@helper_kernel
def _claim_tiles(state: Any, tile_index: int, player: int, radius: int) -> None:
    for offset in get_offsets(radius):
        tile = state.tiles[tile_index + offset]
        if tile.terrain != OFF_MAP and not tile.owner:
            tile.owner, tile.city_index = player, tile_index
    reveal_tiles(state, player, tile_index, radius)


@helper_kernel
def _transfer_city(state: Any, city_index: int, player: int, was_last_city: bool) -> None:
    old_owner = state.tiles[city_index].owner
    for tile_index in get_tile_indices(state):
        tile = state.tiles[tile_index]
        if tile.city_index == city_index:
            tile.owner = player
            tile.seen_by |= 1 << player
        if tile.unit.home_city == city_index:
            tile.unit.home_city = 0
        if was_last_city and tile.unit.owner == old_owner:
            remove_unit(tile.unit)
    reveal_tiles(state, player, city_index, get_city_vision(state.tiles[city_index].city))
