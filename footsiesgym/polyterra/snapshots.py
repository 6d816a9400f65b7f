"""Converts an ENV_STATE record to dicts and lists: the full state, or one player's view."""

import functools
from typing import Any

import numpy as np

from footsiesgym.polyterra import tables
from footsiesgym.polyterra.cities import get_city_income
from footsiesgym.polyterra.legal_actions import can_research
from footsiesgym.polyterra.scores import get_temple_level
from footsiesgym.polyterra.state import NUM_SLOTS, get_coordinates_py
from footsiesgym.polyterra.tables import ACTION_TYPES, FIRST_TEMPLE, ITEM_NAMES, VETERAN_KILLS
from footsiesgym.polyterra.units import get_max_health

NO_FOG = 0  # the `viewer` that sees every tile
INVALID = "invalid"
EMPTY_SLOTS = [{"type": INVALID}] * NUM_SLOTS
TILE_KEYS = (
    *("x", "y", "terrain", "owner", "visible", "explored", "resource", "improvement_type"),
    *("improvement_level", "is_capital", "city_population", "has_unit", "unit_type"),
    *("unit_owner", "unit_health", "is_village", "city_level", "has_walls"),
)
ACTION_KEYS = {
    "end_turn": (),
    "move": ("unit_id", "from_x", "from_y", "to_x", "to_y"),
    "attack": ("unit_id", "from_x", "from_y", "target_x", "target_y"),
    "research": ("tech_name", "cost"),
    "build": ("x", "y", "improvement_type", "cost"),
    "train": ("city_x", "city_y", "unit_type", "cost"),
    "capture": ("unit_id", "x", "y"),
    "harvest": ("x", "y", "improvement_type", "resource_type", "cost"),
    "city_reward": ("x", "y", "reward_name", "reward_idx", "city_level"),
    INVALID: (),
}
Fields = dict[str, Any]


def get_observation(state: Any, player: int) -> Fields:
    """Return the observation of `PolyterraEnv`. Only the current player has legal actions."""
    record = state["players"][player]
    actions = get_legal_actions(state) if player == state["current_player"] else []
    mask = (np.arange(NUM_SLOTS) < len(actions)).astype(np.int8)
    available = [can_research(int(record["techs"]), tech) for tech in range(len(tables.TECHS))]
    opponent_ids = [other for other in range(1, state["num_players"] + 1) if other != player]
    return {
        **_get_turn_fields(state),
        "player_id": player,
        "currency": int(record["stars"]),
        **{key: int(record[key]) for key in ("score", "tribe")},
        **{f"num_{key}": int(record[key]) for key in ("cities", "kills", "casualties")},
        "available_techs": np.array(available, np.int8),
        "tiles": tuple(get_tiles(state, player)),
        "units": tuple(_get_units(state, player)),
        "cities": tuple(_get_cities(state, player)),
        "opponents": tuple(_get_public_fields(state, other) for other in opponent_ids),
        "valid_actions_list": (*actions, *map(dict.copy, EMPTY_SLOTS[len(actions) :])),
        "valid_actions_mask": mask,
        "action_mask": mask.copy(),
    }


def get_snapshot(state: Any) -> Fields:
    """Return the full state, without fog, as JSON-serializable values."""
    players = [
        {
            **_get_public_fields(state, player_id),
            "currency": int(player["stars"]),
            "techs": [
                name for name in tables.TECH_NAMES if player["techs"] & tables.get_tech_bit(name)
            ],
            "units": _get_units(state, player_id),
            "cities": _get_cities(state, player_id),
        }
        for player_id, player in enumerate(state["players"][1 : state["num_players"] + 1], 1)
    ]
    size, tiles = int(state["size"]), get_tiles(state, NO_FOG)
    return {**_get_turn_fields(state), "map_size": size, "players": players, "tiles": tiles}


def get_tiles(state: Any, viewer: int) -> list[Fields]:
    """Return a dict of TILE_KEYS per tile, in row-major order. Fog zeroes all but `x` and `y`."""
    tile_indices = state["tile_indices"][: state["size"] ** 2]
    tiles = state["tiles"][tile_indices]
    unit, city, building = tiles["unit"], tiles["city"], tiles["building"]
    levels = (building > 0).astype(int)
    for index in np.flatnonzero(building >= FIRST_TEMPLE):
        levels[index] = get_temple_level(int(state["turn"]), int(tiles["build_turn"][index]))
    is_seen = (tiles["seen_by"] >> viewer & 1) | (viewer == NO_FOG)
    values = (  # in the order of TILE_KEYS
        *(tiles["terrain"], tiles["owner"], is_seen, is_seen, tiles["resource"], building, levels),
        *(city["is_capital"], city["population"], unit["kind"] > 0, unit["kind"], unit["owner"]),
        *(unit["health"], tiles["is_village"], city["level"], city["has_walls"]),
    )
    columns = np.vstack([*get_coordinates_py(tile_indices), np.array(values, np.int32) * is_seen])
    packed = np.ascontiguousarray(columns.T, np.int32).view(f"V{4 * len(TILE_KEYS)}")
    return list(map(dict.copy, map(_unpack_tile, packed.ravel().tolist())))


@functools.lru_cache(8192)  # few tiles change per step, and copying a dict is faster
def _unpack_tile(packed: bytes) -> Fields:
    return dict(zip(TILE_KEYS, np.frombuffer(packed, np.int32).tolist(), strict=True))


def get_legal_actions(state: Any) -> list[Fields]:
    """Return the current player's legal actions by slot, each a dict as in ACTION_KEYS."""
    tiles, actions = state["tiles"], state["actions"][: state["num_actions"]]
    targets = tiles[actions["target"]]
    columns = tiles["unit"]["id"][actions["source"]], targets["resource"], targets["city"]["level"]
    rows = zip(actions.tolist(), *(column.tolist() for column in columns), strict=True)
    return [_describe_action(*row).copy() for row in rows]


@functools.lru_cache(8192)  # most actions stay legal from one step to the next
def _describe_action(
    action: tuple[int, ...], unit_id: int, resource: int, city_level: int
) -> Fields:
    action_type, item, source, target, cost = action
    name, item_name = ACTION_TYPES[action_type], ITEM_NAMES[action_type][item]
    (from_x, from_y), (x, y) = get_coordinates_py(source), get_coordinates_py(target)
    values = {
        **{"from_x": from_x, "from_y": from_y, "cost": cost, "reward_idx": item % 2},
        **dict.fromkeys(("x", "to_x", "target_x", "city_x"), x),
        **dict.fromkeys(("y", "to_y", "target_y", "city_y"), y),
        **dict.fromkeys(("improvement_type", "unit_type"), item),
        **dict.fromkeys(("tech_name", "reward_name"), item_name),
        **{"unit_id": unit_id, "resource_type": resource, "city_level": city_level},
    }
    return {"type": name} | {key: values[key] for key in ACTION_KEYS[name]}


def _get_turn_fields(state: Any) -> Fields:
    return {"turn": int(state["turn"]), "current_player_idx": int(state["current_player"]) - 1}


def _get_public_fields(state: Any, player_id: int) -> Fields:
    player = state["players"][player_id]
    return {
        "id": player_id,
        "tribe": int(player["tribe"]),
        "score": int(player["score"]),
        "num_cities": int(player["cities"]),
        "is_alive": int(player["cities"] > 0),
    }


def _get_units(state: Any, player: int) -> list[Fields]:
    units, entries = state["tiles"]["unit"], []
    for tile_index in np.flatnonzero(units["owner"] == player).tolist():
        unit, (x, y) = units[tile_index], get_coordinates_py(tile_index)
        values = {
            **{"id": unit["id"], "type": unit["kind"], "x": x, "y": y, "health": unit["health"]},
            **{"max_health": get_max_health(unit), "promotion": unit["kills"] == VETERAN_KILLS},
            **{"moved": not unit["can_move"], "attacked": not unit["can_attack"]},
        }
        entries.append({key: int(value) for key, value in values.items()})
    return entries


def _get_cities(state: Any, player: int) -> list[Fields]:
    tiles, entries = state["tiles"], []
    is_owned_city = (tiles["owner"] == player) & (tiles["city"]["level"] > 0)
    for tile_index in np.flatnonzero(is_owned_city).tolist():
        city, (x, y) = tiles[tile_index]["city"], get_coordinates_py(tile_index)
        values = {"x": x, "y": y, "production": get_city_income(tiles[tile_index])}
        values |= {key: city[key] for key in ("level", "population", "is_capital")}
        entries.append({key: int(value) for key, value in values.items()})
    return entries
