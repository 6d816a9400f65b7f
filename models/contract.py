"""An agent's contract (environment signature), which must be equal for agents to play a match."""

import dataclasses
import json
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete

from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError
from footsiesgym.registry import describe_game


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contract:
    """A game's rules and spaces, as JSON values. The fields are hashed into agent identities.

    Training-only settings, such as the episode length and reward shaping, are excluded.
    """

    game: str
    rules_version: int
    settings: dict[str, Any]
    observation_space: dict[str, Any]
    action_space: dict[str, Any]

    @classmethod
    def from_spec(cls, spec: GameSpec) -> Self:
        """Return the contract of the game `spec`."""
        return cls(
            game=spec.name,
            rules_version=spec.rules_version,
            settings=json.loads(json.dumps(dict(spec.settings))),  # the types that a file stores
            observation_space=_describe_space(spec.observation_space),
            action_space=_describe_space(spec.action_space),
        )

    def get_game_spec(self, owner: str) -> GameSpec:
        """Return the spec of this contract's game, under the standard rules.

        Raises:
            InputError: the installed game has a different contract. The message names `owner`.
        """
        spec = describe_game(self.game, **self.settings)
        self.check_compatible(owner, Contract.from_spec(spec), "the installed game")
        return spec

    def check_compatible(self, owner: str, other: Contract, other_owner: str) -> None:
        """Raise `InputError` for the first entry that differs from `other`.

        `owner` and `other_owner` name the two sides in the message.
        """
        actual, expected = self._to_flat_dict(), other._to_flat_dict()
        for key in actual | expected:
            if actual.get(key) != expected.get(key):
                raise InputError(
                    f"{owner} has {key}={actual.get(key)}, but {other_owner} has "
                    f"{key}={expected.get(key)}. Agents play only the game settings that they were "
                    "trained on."
                )

    def _to_flat_dict(self) -> dict[str, Any]:
        return {
            "game": self.game,
            "rules_version": self.rules_version,
            **self.settings,
            "observation_space": self.observation_space,
            "action_space": self.action_space,
        }


def _describe_space(space: Any) -> dict[str, Any]:
    """Return a space's layout as JSON values, without Box bounds, which no network depends on."""
    if isinstance(space, Dict):
        return {"type": "Dict", "spaces": {key: _describe_space(space[key]) for key in space}}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n)}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist()}

    return {
        "type": type(space).__name__,
        "shape": list(space.shape),
        "dtype": np.dtype(space.dtype).name,
    }
