"""The config of Polyterra."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from gymnasium.spaces import Discrete

from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError
from footsiesgym.hints import Hints
from footsiesgym.polyterra.layout import SLOT_KEY, make_observation_space
from footsiesgym.polyterra.state import MAX_MAP_SIZE, MAX_PLAYERS, NUM_SLOTS
from footsiesgym.utils.validation import Range

NAME = "polyterra"
RULES_VERSION = 1
MIN_TILES_PER_PLAYER = 30
SHAPING_KEYS = ("score_reward", "lead_reward")  # training-only, so excluded from the contract


@dataclass(frozen=True, kw_only=True)
class PolyterraConfig:
    """Configures Polyterra. docs/polyterra.md explains each key."""

    num_players: Annotated[int, Range(2, MAX_PLAYERS)] = 4
    game_mode: Literal["perfection", "domination"] = "perfection"
    max_turns: Annotated[int, Range(1, 1000)] = 30
    map_size: Annotated[int, Range(1, MAX_MAP_SIZE)] = 16
    score_reward: Annotated[float, Range(0, 1000)] = 0.0
    lead_reward: Annotated[float, Range(0, 1000)] = 0.0

    def __post_init__(self) -> None:
        min_size = math.ceil(math.sqrt(MIN_TILES_PER_PLAYER * self.num_players))
        if self.map_size < min_size:
            raise InputError(
                f"map_size={self.map_size} is too small for num_players={self.num_players}. "
                f"Use {min_size} or more."
            )

    def describe(self) -> GameSpec:
        """Return the game's spec: its seats, spaces and contract settings."""
        return GameSpec(
            name=NAME,
            rules_version=RULES_VERSION,
            seats=tuple(f"player_{seat}" for seat in range(self.num_players)),
            teams=tuple(range(self.num_players)),
            observation_space=make_observation_space(self.map_size),
            action_space=Discrete(NUM_SLOTS),
            settings={key: value for key, value in vars(self).items() if key not in SHAPING_KEYS},
            takes_turns=True,
            hints=Hints(action_features=SLOT_KEY),
        )
