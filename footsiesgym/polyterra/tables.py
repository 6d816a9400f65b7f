"""The game's constants. Code 0 means none in each list of names, except for techs and rewards."""

from typing import Any

import numpy as np

TERRAIN_NAMES = ("none", "water", "ocean", "field", "mountain", "forest")
OFF_MAP, WATER, OCEAN, FIELD, MOUNTAIN, FOREST = range(len(TERRAIN_NAMES))
RESOURCE_NAMES = ("none", "game", "crop", "fish", "whale", "metal", "fruit")
_, GAME, CROP, FISH, WHALE, METAL, FRUIT = range(len(RESOURCE_NAMES))
# The two equally likely resources of each terrain.
TERRAIN_RESOURCES = np.array(
    [(0, 0), (FISH, FISH), (WHALE, WHALE), (CROP, FRUIT), (METAL, METAL), (GAME, GAME)]
)

ACTION_TYPES = (
    *("end_turn", "move", "attack", "research", "build"),
    *("train", "capture", "harvest", "city_reward"),
)
END_TURN, MOVE, ATTACK, RESEARCH, BUILD, TRAIN, CAPTURE, HARVEST, CITY_REWARD = range(9)

_PARENTS = {
    **dict.fromkeys(("climbing", "fishing", "hunting", "organization", "riding")),
    **{"mining": "climbing", "meditation": "climbing", "whaling": "fishing"},
    **{"archery": "hunting", "forestry": "hunting", "freespirit": "riding"},
    **{"farming": "organization", "shields": "organization"},
    **{"smithery": "mining", "philosophy": "meditation", "aquatism": "whaling"},
    **{"spiritualism": "archery", "mathematics": "forestry"},
    **{"construction": "farming", "chivalry": "freespirit"},
}
TECH_NAMES = tuple(_PARENTS)


def get_tech_bit(name: str | None) -> int:
    """Return the bit of the tech `name` in a player's `techs` bitmask, or 0 for None."""
    return 1 << TECH_NAMES.index(name) if name else 0


def _get_tier(name: str | None) -> int:
    return 1 + _get_tier(_PARENTS[name]) if name else 0


TECHS: Any = np.array(
    [(_get_tier(name), get_tech_bit(parent)) for name, parent in _PARENTS.items()],
    [("tier", "i8"), ("required_techs", "i8")],
)
CLIMBING, ARCHERY, MEDITATION, PHILOSOPHY = map(
    get_tech_bit, ("climbing", "archery", "meditation", "philosophy")
)

DASH, ESCAPE, PERSIST, FORTIFY = 1, 2, 4, 8
_UNITS = {  # cost, health, attack, defense, move, range, skills, tech
    "none": (0, 0, 0, 0, 0, 0, 0, None),
    "warrior": (2, 10, 2, 2, 1, 1, DASH | FORTIFY, None),
    "rider": (3, 10, 2, 1, 2, 1, DASH | ESCAPE | FORTIFY, "riding"),
    "archer": (3, 10, 2, 1, 1, 2, DASH | FORTIFY, "archery"),
    "defender": (3, 15, 1, 3, 1, 1, FORTIFY, "shields"),
    "swordsman": (5, 15, 3, 3, 1, 1, DASH | FORTIFY, "smithery"),
    "catapult": (8, 10, 4, 0, 1, 3, 0, "mathematics"),
    "knight": (8, 15, 3.5, 1, 3, 1, DASH | PERSIST | FORTIFY, "chivalry"),
    "giant": (10, 40, 5, 4, 1, 1, 0, None),
}
UNIT_NAMES = tuple(_UNITS)
WARRIOR, RIDER, GIANT = map(UNIT_NAMES.index, ("warrior", "rider", "giant"))
UNITS: Any = np.array(
    [(*stats, get_tech_bit(tech)) for *stats, tech in _UNITS.values()],
    [
        *(("cost", "i8"), ("health", "i8"), ("attack", "f8")),
        *((name, "i8") for name in ("defense", "move", "range", "skills", "required_techs")),
    ],
)
VETERAN_KILLS, VETERAN_HEALTH = 3, 5

TRIBE_NAMES = ("climbing", "organization", "hunting", "riding")  # named after the starting tech
TRIBE_TECHS = np.array([get_tech_bit(name) for name in TRIBE_NAMES])
TRIBE_UNITS = np.array([WARRIOR, WARRIOR, WARRIOR, RIDER])

_IMPROVEMENTS = {  # tech, cost, terrains, resource, population, stars, required adjacent building
    "none": (None, 0, (), 0, 0, 0, "none"),
    "harvest_fruit": ("organization", 2, (FIELD,), FRUIT, 1, 0, "none"),
    "harvest_game": ("hunting", 2, (FOREST,), GAME, 1, 0, "none"),
    "harvest_fish": ("fishing", 2, (WATER,), FISH, 1, 0, "none"),
    "harvest_whale": ("whaling", 0, (OCEAN,), WHALE, 0, 10, "none"),
    "farm": ("farming", 5, (FIELD,), CROP, 2, 0, "none"),
    "mine": ("mining", 5, (MOUNTAIN,), METAL, 2, 0, "none"),
    "lumber_hut": ("forestry", 2, (FOREST,), 0, 1, 0, "none"),
    "windmill": ("construction", 5, (FIELD,), 0, 1, 0, "farm"),
    "sawmill": ("mathematics", 5, (FIELD,), 0, 1, 0, "lumber_hut"),
    "forge": ("smithery", 5, (FIELD,), 0, 2, 0, "mine"),
    "temple": ("freespirit", 20, (FIELD,), 0, 1, 0, "none"),
    "mountain_temple": ("meditation", 20, (MOUNTAIN,), 0, 1, 0, "none"),
    "water_temple": ("aquatism", 20, (WATER, OCEAN), 0, 1, 0, "none"),
    "forest_temple": ("spiritualism", 15, (FOREST,), 0, 1, 0, "none"),
}
# Harvests come first, then buildings, with the temples last.
IMPROVEMENT_NAMES = tuple(_IMPROVEMENTS)
FIRST_BUILDING, FIRST_TEMPLE = map(IMPROVEMENT_NAMES.index, ("farm", "temple"))
_FIELDS = ("required_techs", "cost", "terrains", "resource", "population", "stars", "supplier")
_get_code = IMPROVEMENT_NAMES.index
IMPROVEMENTS: Any = np.array(
    [
        (get_tech_bit(tech), cost, sum(1 << t for t in terrains), *stats, _get_code(supplier))
        for tech, cost, terrains, *stats, supplier in _IMPROVEMENTS.values()
    ],
    [(name, "i8") for name in _FIELDS],
)

# Two rewards per city level, from level 2. The last two repeat at higher levels.
REWARD_NAMES = ("workshop", "explorer", "walls", "stars", "population", "border", "park", "giant")
WORKSHOP, EXPLORER, WALLS, STARS, POPULATION, BORDER, PARK, GIANT_REWARD = range(len(REWARD_NAMES))

# The names of an action's `item`, by action type: see `ACTION` in state.py.
ITEM_NAMES = (
    *(("",), UNIT_NAMES, UNIT_NAMES, TECH_NAMES, IMPROVEMENT_NAMES),
    *(UNIT_NAMES, ("village", "city"), IMPROVEMENT_NAMES[:FIRST_BUILDING], REWARD_NAMES),
)
