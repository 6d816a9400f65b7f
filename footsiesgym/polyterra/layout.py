"""The layout of the fixed-shape observation for networks. docs/polyterra.md explains each name."""

import collections
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from footsiesgym.polyterra.state import MAX_PLAYERS, NUM_SLOTS
from footsiesgym.polyterra.tables import ITEM_NAMES, TECH_NAMES

SLOT_KEY = "slots"
PLANE_MAX = 100
SCALAR_MAX = 8
MAX_MOVE = 3
MAX_NEARNESS = 8  # nearness is this minus the steps to the goal, and at least 0

PLANE_NAMES = (
    *("explored", "water", "forest", "mountain", "resource", "building", "village"),
    *("own_land", "enemy_land", "own_city", "enemy_city", "own_unit", "enemy_unit", "unit_kind"),
)
PLAYER_SCALAR_NAMES = (
    *("time", "actions_taken", "moves_last", "stars", "income", "cities", "units", "ready_units"),
    *("explored", "score", "lead"),
)
OPPONENT_SCALAR_NAMES = ("is_alive", "score", "cities")
FIRST_TECH = len(PLAYER_SCALAR_NAMES)
FIRST_OPPONENT = FIRST_TECH + len(TECH_NAMES)
NUM_SCALARS = FIRST_OPPONENT + (MAX_PLAYERS - 1) * len(OPPONENT_SCALAR_NAMES)

# A slot's category is its action type's offset plus its item. 0 marks an empty slot.
CATEGORY_OFFSETS = np.cumsum([1, *map(len, ITEM_NAMES)])
_COORDINATES = ("source_x", "source_y", "target_x", "target_y")
_LIMITS = {
    "category": CATEGORY_OFFSETS[-1] - 1,
    **dict.fromkeys(_COORDINATES, 0),
    **{"cost": 20, "damage": 20, "retaliation": 20, "kills": 1, "dies": 1},
    **{"health": 20, "enemy_cost": 10, "population": 8, "population_lacking": 6},
    **{"source_site": 2, "target_site": 2, "reveals": 8, "enemies_near": 4, "enemies_in_range": 2},
    **{"village_nearness": MAX_NEARNESS, "city_nearness": MAX_NEARNESS},
    **dict.fromkeys(("village_progress", "city_progress", "fog_progress"), 2 * MAX_MOVE),
}
FEATURE_NAMES = tuple(_LIMITS)
NO_SITE, OWN_CITY, CAPTURABLE = range(3)

# Named indices, in a form that Numba can compile.
Planes = collections.namedtuple("Planes", PLANE_NAMES)  # type: ignore[misc]
Features = collections.namedtuple("Features", FEATURE_NAMES)  # type: ignore[misc]
PLANE: Any = Planes._make(range(len(PLANE_NAMES)))
FEATURE: Any = Features._make(range(len(FEATURE_NAMES)))
# Features are clipped to these limits. Coordinates are never clipped.
FEATURE_LIMITS = np.array([limit or 255 for limit in _LIMITS.values()])


def make_observation_space(map_size: int) -> Dict:
    """Return the space of `map` [plane, y, x], `scalars` and `slots` [slot, feature]."""
    high = np.array([limit or map_size - 1 for limit in _LIMITS.values()], np.uint8)
    return Dict(
        {
            "map": Box(0, PLANE_MAX, (len(PLANE_NAMES), map_size, map_size), np.uint8),
            "scalars": Box(-SCALAR_MAX, SCALAR_MAX, (NUM_SCALARS,), np.float32),
            SLOT_KEY: Box(0, np.tile(high, (NUM_SLOTS, 1)), dtype=np.uint8),
        }
    )
