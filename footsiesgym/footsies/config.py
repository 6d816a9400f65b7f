"""The settings of a Footsies game."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from gymnasium.spaces import Box, Discrete

from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError
from footsiesgym.footsies.game.constants import ACTION_NAMES, EnvActions
from footsiesgym.footsies.observations import (
    MAX_FEATURE_VALUE,
    create_hints,
    get_observation_size,
    list_feature_names,
)
from footsiesgym.footsies.server_config import ServerConfig
from footsiesgym.footsies.state import FULL_GUARD, SEAT_NAMES
from footsiesgym.utils.validation import Range, optional_field

RULES_VERSION = 1
FRAME_RATE = 60
DEFAULT_VARIED_STARTS = 0.7


@dataclass(frozen=True, kw_only=True)
class FootsiesConfig(ServerConfig):
    """The settings that docs/environments.md explains. The defaults are the standard rules."""

    max_t: Annotated[int, Range(1, 1_000_000_000)] = 4000
    frame_skip: Annotated[int, Range(1, 600)] = 4
    action_delay: Annotated[int, Range(0, 600)] = 8
    use_special_charge_action: bool = False
    action_slots: Literal[7, 9] = 7
    win_reward_scaling_coeff: Annotated[float, Range(0, 1_000_000, is_low_inclusive=False)] = 1.0
    guard_break_reward: Annotated[float, Range(0, 1_000_000)] = 0.0
    use_reward_budget: bool = False
    varied_starts: Annotated[float, Range(0, 1)] | None = optional_field(float)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.varied_starts is None:
            object.__setattr__(self, "varied_starts", DEFAULT_VARIED_STARTS * self.is_embedded)
        if self.varied_starts and not self.is_embedded:
            raise InputError(
                "A game server does not support varied_starts. Use the embedded game, or a new run "
                "with varied_starts=0."
            )
        if remainder := self.action_delay % self.frame_skip:
            lower = self.action_delay - remainder
            raise InputError(
                f"action_delay ({self.action_delay}) must be a multiple of frame_skip "
                f"({self.frame_skip}), such as {lower} or {lower + self.frame_skip}."
            )
        if FULL_GUARD * self.guard_break_reward >= self.win_reward_scaling_coeff:
            raise InputError(
                f"{FULL_GUARD} × guard_break_reward ({self.guard_break_reward}) must stay below "
                f"win_reward_scaling_coeff ({self.win_reward_scaling_coeff}). Lower the first or "
                "raise the second."
            )

    @property
    def num_actions(self) -> int:
        """The size of the action space."""
        return self.action_slots if self.use_special_charge_action else EnvActions.SPECIAL_CHARGE

    @property
    def pending_actions(self) -> int:
        """The action delay, in steps."""
        return self.action_delay // self.frame_skip

    def describe(self) -> GameSpec:
        """Return the seats, spaces and observation metadata for these settings."""
        size = get_observation_size(self.action_slots)
        return GameSpec(
            name="footsies",
            rules_version=RULES_VERSION,
            seats=SEAT_NAMES,
            teams=(0, 1),
            observation_space=Box(-MAX_FEATURE_VALUE, MAX_FEATURE_VALUE, (size,), np.float32),
            action_space=Discrete(self.num_actions),
            settings={
                "frame_skip": self.frame_skip,
                "action_delay": self.action_delay,
                "use_special_charge_action": self.use_special_charge_action,
                "action_slots": self.action_slots,
            },
            hints=create_hints(self.action_slots, self.pending_actions),
            feature_names=list_feature_names(self.action_slots),
            action_names=ACTION_NAMES[: self.num_actions],
        )
