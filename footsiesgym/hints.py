"""Observation metadata, which networks use to learn from fewer samples.

Trained agents depend on these, so a change to a game's hints needs a new `rules_version`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from footsiesgym.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Mirror:
    """Describes a left-right symmetry, which maps one side's observations to the other side's.

    The actions must be side-relative, as *forward* and *back* are.
    """

    flag: int  # the index of the feature that is 0 only on the side to be mirrored
    negated: tuple[int, ...]  # indices of the features whose value x becomes -x
    toggled: tuple[int, ...]  # indices of the features whose value x becomes 1 - x


@dataclass(frozen=True, kw_only=True)
class Magnifier:
    """Describes a soft binning of one feature, which makes small differences easier to learn.

    There are `marks` bin centers, `spacing` apart from `first_mark`. Each adds an input that rises
    from -1, at the previous center, to 1, at the next.
    """

    measured: int  # the index of the binned feature, which `Mirror` must not change
    first_mark: float
    spacing: float
    marks: int
    gains: Mapping[int, float] = field(default_factory=dict)  # scale factors by feature index

    def __post_init__(self) -> None:
        if self.spacing <= 0:
            raise InputError(f"A magnifier's spacing must be above 0, not {self.spacing}.")


@dataclass(frozen=True, kw_only=True)
class Hints:
    """Holds a game's observation metadata."""

    mirror: Mirror | None = None
    magnifier: Magnifier | None = None
    pending_actions: int = 0  # the number of a seat's actions that are delayed when it acts
    # If Discrete actions index a changing list of candidates: the observation key of their Box
    # [slot, feature]. The first feature is a category from 1, or 0 in an illegal slot. The other
    # features are numeric.
    action_features: str | None = None

    def __post_init__(self) -> None:
        if self.pending_actions < 0:
            raise InputError(f"pending_actions must be 0 or more, not {self.pending_actions}.")
