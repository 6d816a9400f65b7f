"""The record dtypes of the kernels. A set of a row's cells is a bitmask, one bit per column."""

import numpy as np

from footsiesgym.crossy_road.config import ACTION_NAMES, CrossyRoadConfig
from footsiesgym.crossy_road.generators import (
    MAX_SECTION_ROWS,
    MAX_SECTION_TYPES,
    MAX_STRETCHES,
    Stretch,
)
from footsiesgym.crossy_road.masks import MAX_SIDE, get_observed_cells
from footsiesgym.crossy_road.rows import MAX_PATTERNS, MAX_ROW_TYPES, OCCUPIED, RowType
from footsiesgym.jit.rng import compute_cumulative_probabilities

START_ROW = 1
MAX_ROWS_BEHIND = 64  # rows farther than this behind `best_row` are solid bush
ROW_BUFFER_SIZE = 128  # holds MAX_ROWS_BEHIND, a mask's range ahead, and one more section
MAX_SEARCH_ROWS = 40  # holds a section and some moving rows before it

DEATH_CAUSES = (None, "edge", "car", "train", "water", "swept away")
ALIVE, OFF_THE_EDGE, HIT_BY_CAR, HIT_BY_TRAIN, DROWNED, SWEPT_AWAY = range(len(DEATH_CAUSES))
EVENTS = ("blocked_moves", "off_the_edge", "hit_by_car", "hit_by_train", "drowned", "swept_away")
BLOCKED_MOVES = 0  # each other event has the index of its death cause

ROW = np.dtype(
    [
        ("cells", "i4"),  # bitmask of the bushes, pads, cars or logs at time 0
        ("cycle", "i2"),  # steps per rotation of a ring, or from one train to the next
        ("phase", "i2"),  # of a rail's cycle, at time 0
        ("type", "i1"),
        ("kind", "i1"),
        ("direction", "i1"),  # -1 is leftward
        ("speed", "i1"),
        ("length", "i1"),  # of the train
        ("warning", "i1"),  # steps from the start of the warning to the train
    ],
    align=True,
)
# One player's episode. Both players of a race generate the same world, each as far as it needs.
PLAYER_STATE = np.dtype(
    [
        ("rng_state", "u8", (1,)),  # seeds each episode's world, independently of the actions
        ("world_rng_state", "u8", (1,)),
        *((name, "i4") for name in ("time", "row", "column", "best_row", "blocked_moves")),
        ("is_finished", "?"),
        ("death", "i1"),
        ("row_count", "i4"),  # generated so far
        ("section_count", "i4"),
        # `reachable` holds the cells reachable at `search_time`, in each row from `search_row` on.
        ("search_row", "i4"),
        ("search_time", "i8"),
        ("reachable", "i4", (MAX_SEARCH_ROWS,)),
        ("frontier", "i4", (MAX_SEARCH_ROWS,)),  # the search's working copy of `reachable`
        ("rows", ROW, (ROW_BUFFER_SIZE,)),  # ring buffer: row n is at n % ROW_BUFFER_SIZE
    ],
    align=True,
)

ROW_TYPE = np.dtype(
    [
        *((name, "i8") for name in ("kind", "gap", "most_pieces", "warning", "num_patterns")),
        *((name, "i8", (2,)) for name in ("cycle", "length", "speed")),
        ("density", "f8", (2,)),
        ("directions", "f8", (3,)),
        ("patterns", "i8", (MAX_PATTERNS,)),
    ]
)
STRETCH = np.dtype(
    [
        ("rows", "f8", (MAX_ROW_TYPES,)),
        ("count", "i8", (2,)),
        ("alike", "?"),
        *((name, "f8") for name in ("chance", "fading", "gain")),
    ],
    align=True,
)
SECTION_TYPE = np.dtype(
    [
        ("num_stretches", "i8"),
        ("max_extra_rows", "i8"),  # the total that its stretches may add beyond their `count`
        ("stretches", STRETCH, (MAX_STRETCHES,)),
    ]
)
MASK_CELL = np.dtype([("ahead", "i2"), ("right", "i2"), ("index", "i2")])
COPIED_FIELDS = {
    **dict.fromkeys(("columns", "max_steps", "crossing_steps", "crossing_attempts"), "i8"),
    "strict_collisions": "?",
}
REWARD_FIELDS = ("death_reward", "blocked_reward", "new_row_reward")
# A CrossyRoadConfig. Weights are stored as cumulative probabilities, for `sample_weighted_index`.
WORLD_CONFIG = np.dtype(
    [
        *COPIED_FIELDS.items(),
        *((name, "f4") for name in REWARD_FIELDS),
        ("move_rewards", "f4", (len(ACTION_NAMES),)),
        ("all_cells", "i8"),
        ("num_mask_cells", "i8"),
        ("mask_cells", MASK_CELL, (MAX_SIDE**2,)),
        ("row_types", ROW_TYPE, (MAX_ROW_TYPES,)),
        ("section_weights", "f8", (MAX_SECTION_TYPES,)),
        ("section_types", SECTION_TYPE, (MAX_SECTION_TYPES,)),
    ],
    align=True,
)


def create_world_configs(config: CrossyRoadConfig) -> np.ndarray:
    """Convert `config` to the array that the kernels read: WORLD_CONFIG [1]."""
    worlds = np.zeros(1, WORLD_CONFIG)
    world, row_types, sections = worlds[0], config.get_row_types(), config.get_section_types()
    for name in COPIED_FIELDS:
        world[name] = getattr(config, name)
    for name in (*REWARD_FIELDS, "move_rewards"):
        world[name] = np.multiply(getattr(config, name), config.reward_scale)
    world["all_cells"] = 2**config.columns - 1
    for index, (ahead, right, grid_index) in enumerate(get_observed_cells(config.mask)):
        world["mask_cells"][index] = ahead, right, index if config.flatten else grid_index
        world["num_mask_cells"] += 1
    for record, row_type in zip(world["row_types"], row_types.values(), strict=False):
        _write_row_type(record, row_type)
    world["section_weights"] = compute_cumulative_probabilities(
        [section.weight for section in sections], MAX_SECTION_TYPES
    )
    for record, section in zip(world["section_types"], sections, strict=False):
        record["num_stretches"] = len(section.stretches)
        record["max_extra_rows"] = MAX_SECTION_ROWS - section.max_rows
        for stretch_record, stretch in zip(record["stretches"], section.stretches, strict=False):
            _write_stretch(stretch_record, stretch, list(row_types))
    return worlds


def _write_row_type(record: np.void, row_type: RowType) -> None:
    for name in ("kind", "gap", "most_pieces", "warning", "cycle", "length", "speed", "density"):
        record[name] = getattr(row_type, name)
    record["directions"] = compute_cumulative_probabilities(list(row_type.directions), 3)
    record["num_patterns"] = len(row_type.patterns)
    for index, pattern in enumerate(row_type.patterns):
        bits = (1 << column for column, cell in enumerate(pattern) if cell == OCCUPIED)
        record["patterns"][index] = sum(bits)


def _write_stretch(record: np.void, stretch: Stretch, row_names: list[str]) -> None:
    record["rows"] = compute_cumulative_probabilities(
        [stretch.rows.get(name, 0) for name in row_names], MAX_ROW_TYPES
    )
    for name in ("count", "alike", "chance", "fading", "gain"):
        record[name] = getattr(stretch, name)
