"""The config of the Tee arena."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

from footsiesgym.batch import GameSpec
from footsiesgym.tee_arena.layout import BRANCH_SIZES, FEATURE_NAMES
from footsiesgym.tee_arena.maps import clean_map
from footsiesgym.utils.validation import Range

NAME = "tee_arena"
RULES_VERSION = 1
MAX_PLAYERS = 4


@dataclass(frozen=True, kw_only=True)
class TeeArenaConfig:
    """Holds the settings that docs/tee-arena.md lists. The defaults are the standard rules."""

    num_players: Annotated[int, Range(2, MAX_PLAYERS)] = 2
    map: str | None = None
    loadout: Literal["standard", "all"] = "standard"
    # Training-only settings, which are not part of an agent's contract.
    max_steps: Annotated[int, Range(1, 10_000_000)] = 600
    damage_reward: Annotated[float, Range(0, 1000)] = 0.0

    def __post_init__(self) -> None:
        if self.map is not None:  # store the grid, not its path, so agent files are self-contained
            object.__setattr__(self, "map", clean_map(self.map, self.num_players))

    def describe(self) -> GameSpec:
        """Return the spec of the game under this config."""
        return GameSpec(
            name=NAME,
            rules_version=RULES_VERSION,
            seats=tuple(f"player_{seat}" for seat in range(self.num_players)),
            teams=tuple(range(self.num_players)),
            observation_space=Box(-1, 1, (len(FEATURE_NAMES),), np.float32),
            action_space=MultiDiscrete(list(BRANCH_SIZES)),
            settings={"num_players": self.num_players, "map": self.map, "loadout": self.loadout},
            feature_names=FEATURE_NAMES,
        )
