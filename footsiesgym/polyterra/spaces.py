"""The observation space of `PolyterraEnv`."""

from typing import Any

from gymnasium import spaces
from gymnasium.spaces import Dict, Discrete, MultiBinary

from footsiesgym.polyterra import tables
from footsiesgym.polyterra.config import PolyterraConfig
from footsiesgym.polyterra.snapshots import ACTION_KEYS, TILE_KEYS
from footsiesgym.polyterra.state import NUM_SLOTS

UNBOUNDED = 2**31  # for counts that only the episode length limits
FLAG_KEYS = (
    *("visible", "explored", "is_capital", "has_unit", "is_village", "has_walls", "promotion"),
    *("moved", "attacked", "is_alive", "reward_idx"),
)
NAME_CHOICES = {"tech_name": tables.TECH_NAMES, "reward_name": tables.REWARD_NAMES}
PLAYER_KEYS = (
    *("turn", "current_player_idx", "player_id", "currency", "score", "tribe", "num_cities"),
    *("num_kills", "num_casualties"),
)
UNIT_KEYS = ("id", "type", "x", "y", "health", "max_health", "promotion", "moved", "attacked")
CITY_KEYS = ("x", "y", "level", "population", "production", "is_capital")
OPPONENT_KEYS = ("id", "tribe", "score", "num_cities", "is_alive")


class ActionDictSpace(spaces.Space[dict[str, Any]]):
    """Describes a dict whose other keys depend on its `type`. Gymnasium has no such space.

    `sizes` maps a key to its number of values.
    """

    def __init__(self, sizes: dict[str, int]) -> None:
        super().__init__()
        self.sizes = sizes

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> dict[str, Any]:
        def sample_from(choices: Any) -> Any:
            return choices[self.np_random.integers(len(choices))]

        name = sample_from(list(ACTION_KEYS))
        return {"type": name} | {
            key: sample_from(self._get_choices(key)) for key in ACTION_KEYS[name]
        }

    def contains(self, x: Any) -> bool:
        keys = ACTION_KEYS.get(str(x.get("type"))) if isinstance(x, dict) else None
        if keys is None or x.keys() != {"type", *keys}:
            return False
        return all(isinstance(x[k], int | str) and x[k] in self._get_choices(k) for k in keys)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionDictSpace) and other.sizes == self.sizes

    def __repr__(self) -> str:
        return "ActionDictSpace()"

    def _get_choices(self, key: str) -> Any:
        return NAME_CHOICES.get(key) or range(self.sizes.get(key, UNBOUNDED))


def make_dict_space(config: PolyterraConfig) -> Dict:
    """Return the space of the human-readable observations that docs/polyterra.md describes."""
    sizes = _get_sizes(config)

    def make_spaces(keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: Discrete(sizes.get(key, UNBOUNDED)) for key in keys}

    return Dict(
        {
            **make_spaces(PLAYER_KEYS),
            "available_techs": MultiBinary(len(tables.TECH_NAMES)),
            "tiles": spaces.Tuple([Dict(make_spaces(TILE_KEYS))] * config.map_size**2),
            "units": spaces.Sequence(Dict(make_spaces(UNIT_KEYS))),
            "cities": spaces.Sequence(Dict(make_spaces(CITY_KEYS))),
            "opponents": spaces.Tuple(
                [Dict(make_spaces(OPPONENT_KEYS))] * (config.num_players - 1)
            ),
            "valid_actions_list": spaces.Tuple([ActionDictSpace(sizes)] * NUM_SLOTS),
            "valid_actions_mask": MultiBinary(NUM_SLOTS),
            "action_mask": MultiBinary(NUM_SLOTS),
        }
    )


def _get_sizes(config: PolyterraConfig) -> dict[str, int]:
    """Return the number of values that each bounded key can take."""
    coordinate_keys = [
        f"{role}{axis}" for role in ("", "from_", "to_", "target_", "city_") for axis in "xy"
    ]
    max_health = int(tables.UNITS["health"].max()) + tables.VETERAN_HEALTH
    return {
        **dict.fromkeys(FLAG_KEYS, 2),
        **dict.fromkeys(coordinate_keys, config.map_size),
        **dict.fromkeys(("player_id", "owner", "unit_owner"), config.num_players + 1),
        **dict.fromkeys(("health", "max_health", "unit_health"), max_health + 1),
        **dict.fromkeys(("type", "unit_type"), len(tables.UNIT_NAMES)),
        **dict.fromkeys(("resource", "resource_type"), len(tables.RESOURCE_NAMES)),
        "turn": config.max_turns + 1,
        "current_player_idx": config.num_players,
        "tribe": len(tables.TRIBE_NAMES),
        "terrain": len(tables.TERRAIN_NAMES),
        "improvement_type": len(tables.IMPROVEMENT_NAMES),
    }
