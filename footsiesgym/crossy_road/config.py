"""The config of Crossy Road."""

import copy
from dataclasses import dataclass, field, fields
from typing import Annotated, Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from footsiesgym.batch import GameSpec
from footsiesgym.crossy_road.generators import SectionType, parse_generator
from footsiesgym.crossy_road.masks import (
    DIAMOND,
    get_mask_shape,
    get_observed_cells,
    normalize_mask,
)
from footsiesgym.crossy_road.rows import MAX_COLUMNS, RowType, parse_row_types
from footsiesgym.errors import InputError
from footsiesgym.utils.validation import Range

NAME = "crossy_road"
RULES_VERSION = 1
ACTION_NAMES = ("up", "left", "down", "right", "stay")
UP, LEFT, DOWN, RIGHT, STAY = range(len(ACTION_NAMES))
UNSEEN_VALUE = -1
Reward = Annotated[float, Range(-1e6, 1e6)]


@dataclass(frozen=True, kw_only=True)
class TrainingOnlySettings:
    """Holds the step limit and the rewards, which are excluded from an agent's contract."""

    max_steps: Annotated[int, Range(1, 1_000_000_000)] = 1000
    death_reward: Reward = -100.0
    blocked_reward: Reward = -100.0
    new_row_reward: Reward = 10.0
    move_rewards: tuple[Reward, ...] = (2.0, -1.0, -4.0, -1.0, 0.0)
    reward_scale: Annotated[float, Range(0, 1e6, is_low_inclusive=False)] = 1.0


@dataclass(frozen=True, kw_only=True)
class CrossyRoadConfig(TrainingOnlySettings):
    """Configures Crossy Road. docs/crossy-road.md explains each key.

    The defaults are the standard rules.
    """

    num_players: Annotated[int, Range(1, 2)] = 1
    columns: Annotated[int, Range(5, MAX_COLUMNS)] = 15
    generator: str = "hybrid"
    generators: dict[str, Any] = field(default_factory=dict)
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    crossing_steps: Annotated[int, Range(1, 1000)] = 50
    crossing_attempts: Annotated[int, Range(1, 100)] = 20
    strict_collisions: bool = True
    mask: str = DIAMOND
    flatten: bool = True

    def __post_init__(self) -> None:
        # Store the grid instead of its path, so that saved configs and agents need no other file.
        object.__setattr__(self, "mask", normalize_mask(self.mask))
        if len(self.move_rewards) != len(ACTION_NAMES):
            raise InputError(
                f"move_rewards needs one reward for each of {', '.join(ACTION_NAMES)}."
            )
        max_rows = max(section.max_rows for section in self.get_section_types())
        if self.crossing_steps <= max_rows:
            raise InputError(f"crossing_steps must be above {max_rows}, a section's row count.")

    def get_row_types(self) -> dict[str, RowType]:
        """Return the built-in and custom row types by name."""
        return parse_row_types(self.rows, self.columns)

    def get_section_types(self) -> tuple[SectionType, ...]:
        """Return the section types of the selected generator."""
        return parse_generator(self.generator, self.generators, self.get_row_types())

    def describe(self) -> GameSpec:
        """Return the game's spec: its seats, spaces and contract settings."""
        cells = get_observed_cells(self.mask)
        excluded = {setting.name for setting in fields(TrainingOnlySettings)}
        low, shape = (
            (0, (len(cells),)) if self.flatten else (UNSEEN_VALUE, get_mask_shape(self.mask))
        )
        names = tuple(f"{ahead} ahead, {right} right" for ahead, right, _ in cells)
        return GameSpec(
            name=NAME,
            rules_version=RULES_VERSION,
            seats=tuple(f"player_{seat}" for seat in range(self.num_players)),
            teams=tuple(range(self.num_players)),
            observation_space=Box(low, 1, shape, np.float32),
            action_space=Discrete(len(ACTION_NAMES)),
            settings=copy.deepcopy({k: v for k, v in vars(self).items() if k not in excluded}),
            feature_names=names if self.flatten else (),
            action_names=ACTION_NAMES,
        )
