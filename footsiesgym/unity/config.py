"""The config of `env=unity`."""

import dataclasses
from typing import Annotated, Any

from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError
from footsiesgym.unity.behaviors import Behavior
from footsiesgym.unity.settings import LaunchConfig, PlayerConfig
from footsiesgym.utils.validation import Range

NAME = "unity"
RULES_VERSION = 1
LAUNCH_KEYS = tuple(field.name for field in dataclasses.fields(LaunchConfig))
MAX_BEHAVIORS = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class UnityConfig(PlayerConfig):
    """A Unity scene as a game. docs/unity.md explains each key."""

    max_steps: Annotated[int, Range(1, 10**9)] = 5000
    # If empty, a player is launched to discover it. Runs and agent files store it, so that they
    # load on a machine that has no player.
    layout: tuple[Behavior, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.layout:
            from footsiesgym.unity.players import discover_layout  # gRPC is slow to import

            object.__setattr__(self, "layout", discover_layout(self))
        keys = {behavior.key for behavior in self.layout if behavior.agents}
        if not len(self.layout) == len(keys) <= MAX_BEHAVIORS:
            raise InputError(
                f"layout must list up to {MAX_BEHAVIORS} unique behaviors, each with agents. "
                "Omit it to discover the behaviors from the player."
            )

    def describe(self) -> GameSpec:
        """Return the `GameSpec` of `layout`, without launching a player."""
        from footsiesgym.unity.spaces import SceneSpaces

        spaces, teams = SceneSpaces(self.layout), sorted({b.team for b in self.layout})
        return GameSpec(
            name=NAME,
            rules_version=RULES_VERSION,
            seats=tuple(seat for behavior in self.layout for seat in behavior.seats),
            teams=tuple(teams.index(b.team) for b in self.layout for _ in range(b.agents)),
            observation_space=spaces.create_observation_space(),
            action_space=spaces.create_action_space(),
            settings={
                "env_id": self.env_id,
                "parameters": dict(self.parameters),
                "args_hash": self.args_hash,
                "max_steps": self.max_steps,
                "layout": [dataclasses.asdict(behavior) for behavior in self.layout],
            },
            takes_turns=True,  # a seat need not act in every step
        )

    def get_worker_overrides(self, *_: Any) -> dict[str, Any]:
        """Return the values of `LAUNCH_KEYS`, which are the same for every worker."""
        return {key: getattr(self, key) for key in LAUNCH_KEYS}
