"""Units: creation, movement, combat and healing."""

from typing import Any

from footsiesgym.kernels import helper_kernel, inline_kernel, shared_kernel
from footsiesgym.polyterra.fog import can_enter, get_unit_vision, reveal_tiles
from footsiesgym.polyterra.state import NEIGHBOR_OFFSETS, get_distance, has_enemy, has_techs
from footsiesgym.polyterra.tables import (
    ARCHERY,
    DASH,
    ESCAPE,
    FIELD,
    FOREST,
    FORTIFY,
    MEDITATION,
    MOUNTAIN,
    PERSIST,
    UNITS,
    VETERAN_HEALTH,
    VETERAN_KILLS,
)

DAMAGE_SCALE = 4.5
HEALING, HEALING_IN_TERRITORY = 2, 4


@shared_kernel
def get_max_health(unit: Any) -> int:
    """Return the unit's maximum health, including the veteran bonus."""
    return UNITS[unit.kind].health + VETERAN_HEALTH * (unit.kills == VETERAN_KILLS)


@helper_kernel
def spawn_unit(state: Any, tile_index: int, kind: int) -> None:
    """Create a unit of `kind` in the unoccupied city at `tile_index`. It acts from next turn."""
    tile = state.tiles[tile_index]
    unit, player = tile.unit, state.players[tile.owner]
    player.last_unit_id += 1
    unit.id, unit.kind, unit.owner = player.last_unit_id, kind, tile.owner
    unit.home_city, unit.kills, unit.health = tile_index, 0, UNITS[kind].health
    set_ready(unit, False)


@inline_kernel
def set_ready(unit: Any, is_ready: bool) -> None:
    """Set whether the unit can still move, attack and heal in this turn."""
    unit.can_move = unit.can_attack = unit.is_idle = is_ready


@inline_kernel
def remove_unit(unit: Any) -> None:
    """Clear the unit's record."""
    unit.id = unit.home_city = unit.kind = unit.owner = unit.health = unit.kills = 0
    set_ready(unit, False)


@inline_kernel
def heal_unit(tile: Any) -> None:
    """Heal the unit on `tile`, by more in its owner's territory."""
    gain = HEALING_IN_TERRITORY if tile.owner == tile.unit.owner else HEALING
    tile.unit.health = min(tile.unit.health + gain, get_max_health(tile.unit))


@helper_kernel
def find_reachable_tiles(state: Any, source: int) -> int:
    """Write the tiles that the unit at `source` can reach to `state.queue`, and count them.

    The first is `source`. Some may hold friendly units, which the unit can pass but not stop on.
    """
    unit = state.tiles[source].unit
    player, max_steps = unit.owner, UNITS[unit.kind].move
    state.queue[0], state.steps[source], head, count = source, 1, 0, 1
    while head < count:
        tile_index = state.queue[head]
        head += 1
        is_at_limit = state.steps[tile_index] > max_steps
        if is_at_limit or (tile_index != source and _ends_move(state, player, tile_index)):
            continue
        for offset in NEIGHBOR_OFFSETS:
            tile = state.tiles[tile_index + offset]
            is_open = can_enter(state, player, tile) and not has_enemy(player, tile)
            if is_open and not state.steps[tile_index + offset]:
                state.queue[count] = tile_index + offset
                state.steps[tile_index + offset] = state.steps[tile_index] + 1
                count += 1
    for tile_index in state.queue[:count]:
        state.steps[tile_index] = 0
    return count


@helper_kernel
def move_unit(state: Any, source: int, target: int) -> None:
    """Move the unit at `source` to `target`. It can attack afterward only with DASH."""
    unit = state.tiles[source].unit
    unit.can_move = unit.is_idle = False
    unit.can_attack &= UNITS[unit.kind].skills & DASH != 0
    _relocate_unit(state, source, target)


@helper_kernel
def displace_unit(state: Any, tile_index: int) -> None:
    """Move the unit at `tile_index` to a free adjacent tile, or remove it if there is none."""
    unit = state.tiles[tile_index].unit
    for offset in NEIGHBOR_OFFSETS:
        tile = state.tiles[tile_index + offset]
        if can_enter(state, unit.owner, tile) and not tile.unit.kind:
            unit.is_idle = False
            _relocate_unit(state, tile_index, tile_index + offset)
            return
    state.players[unit.owner].casualties += 1
    remove_unit(unit)


@shared_kernel
def compute_damage(state: Any, source: int, target: int) -> tuple[int, int]:
    """Return the (damage, retaliation) of an attack between two tile indices, rounded half up."""
    attacker, defender = state.tiles[source].unit, state.tiles[target].unit
    attack, defense = UNITS[attacker.kind].attack, UNITS[defender.kind].defense
    # Scaling both forces by the two maximum healths keeps them exact, so that .5 rounds correctly.
    attack_force = attack * attacker.health * get_max_health(defender)
    bonus = _get_defense_bonus(state, state.tiles[target])
    defense_force = defense * defender.health * get_max_health(attacker) * bonus
    total_force = attack_force + defense_force
    damage = int(DAMAGE_SCALE * attack * attack_force / total_force + 0.5)
    if damage >= defender.health or get_distance(source, target) > UNITS[defender.kind].range:
        return damage, 0
    return damage, int(DAMAGE_SCALE * defense * defense_force / total_force + 0.5)


@helper_kernel
def attack_unit(state: Any, source: int, target: int) -> None:
    """Resolve an attack of the unit at `source` on the unit at `target`."""
    attacker, defender = state.tiles[source].unit, state.tiles[target].unit
    damage, retaliation = compute_damage(state, source, target)
    skills, kills = UNITS[attacker.kind].skills, damage >= defender.health
    attacker.can_move, attacker.is_idle = skills & ESCAPE != 0, False
    attacker.can_attack = kills and skills & PERSIST != 0
    _apply_damage(state, defender, attacker, damage)
    if retaliation:
        _apply_damage(state, attacker, defender, retaliation)
    is_melee = UNITS[attacker.kind].range == 1
    if kills and is_melee and can_enter(state, attacker.owner, state.tiles[target]):
        _relocate_unit(state, source, target)


@inline_kernel
def _ends_move(state: Any, player: int, tile_index: int) -> bool:
    is_stop = state.tiles[tile_index].terrain != FIELD
    for offset in NEIGHBOR_OFFSETS:
        is_stop |= has_enemy(player, state.tiles[tile_index + offset])
    return is_stop


@helper_kernel
def _relocate_unit(state: Any, source: int, target: int) -> None:
    tile, unit = state.tiles[target], state.tiles[source].unit
    tile.unit = unit
    remove_unit(unit)
    reveal_tiles(state, tile.unit.owner, target, get_unit_vision(tile))


@inline_kernel
def _get_defense_bonus(state: Any, tile: Any) -> float:
    owner = tile.unit.owner
    if tile.city.level and tile.owner == owner and UNITS[tile.unit.kind].skills & FORTIFY:
        return 4.0 if tile.city.has_walls else 1.5
    has_cover = (tile.terrain == FOREST and has_techs(state, owner, ARCHERY)) or (
        tile.terrain == MOUNTAIN and has_techs(state, owner, MEDITATION)
    )
    return 1.5 if has_cover else 1.0


@helper_kernel
def _apply_damage(state: Any, target: Any, attacker: Any, damage: int) -> None:
    if damage < target.health:
        target.health -= damage
        return
    state.players[target.owner].casualties += 1
    state.players[attacker.owner].kills += 1
    remove_unit(target)
    if attacker.kills < VETERAN_KILLS:
        attacker.kills += 1
        if attacker.kills == VETERAN_KILLS:
            attacker.health = get_max_health(attacker)
