"""The opponent pool: payoff tables, prioritized sampling, and the league's checkpoint state.

The field names of the dataclasses here are stored in checkpoints, and are part of their hashes.
"""

import dataclasses
from typing import Literal

import numpy as np

from components.league.snapshot_store import SnapshotReference
from components.results import DRAW, WIN, OutcomeCounts

# Outcome counts decay, since the policy keeps changing. The estimated score against an opponent
# that is no longer played therefore returns to 0.5, and that opponent is sampled again.
HALF_LIFE_GAMES = 500  # per agent in the pool


class PayoffTable:
    """One policy's exponentially decayed outcome counts against each agent in the pool.

    Attributes:
        counts: float [pool_index, outcome].
    """

    def __init__(self, counts: object = ()) -> None:
        self.counts = np.array(counts, float).reshape(-1, len(OutcomeCounts._fields))

    def resize_table(self, pool_size: int) -> None:
        """Append rows of zeros until there are `pool_size` rows."""
        self.counts = np.pad(self.counts, [(0, pool_size - len(self.counts)), (0, 0)])

    def record_outcomes(self, pool_index: int, outcome_counts: OutcomeCounts) -> None:
        """Decay all counts, then add `outcome_counts` against the opponent at `pool_index`."""
        self.counts *= 0.5 ** (outcome_counts.games / (HALF_LIFE_GAMES * len(self.counts)))
        self.counts[pool_index] += outcome_counts

    def compute_scores(self) -> np.ndarray:
        """Return the expected scores, float [pool_index], with a prior of one win and one loss."""
        points = self.counts[:, WIN] + self.counts[:, DRAW] / 2
        return (points + 1) / (self.counts.sum(axis=1) + 2)


def compute_pfsp_weights(scores: np.ndarray, weighting: str, power: float) -> np.ndarray:
    """Compute the weights of prioritized fictitious self-play (Vinyals et al. 2019).

    Args:
        scores: float [pool_index], the expected score against each opponent.
        weighting: "hard" for (1 - score) ** power, or "even" for score * (1 - score).
        power: the exponent of "hard".

    Returns:
        Unnormalized weights, float [pool_index].
    """
    return (1 - scores) ** power if weighting == "hard" else scores * (1 - scores)


def sample_opponents(
    weights: np.ndarray, max_count: int, rng: np.random.Generator
) -> dict[int, float]:
    """Sample at most `max_count` opponents, since each costs a forward pass per step.

    Args:
        weights: float [pool_index], non-negative.
        max_count: the maximum number of distinct opponents.
        rng: the random number generator.

    Returns:
        {pool_index: probability}. The expected probabilities are proportional to `weights`.
    """
    (candidates,) = weights.nonzero()
    if len(candidates) <= max_count:
        return {int(pool_index): weights[pool_index] / weights.sum() for pool_index in candidates}
    # Systematic sampling, which has lower variance than independent draws.
    positions = (rng.random() + np.arange(max_count)) / max_count * weights.sum()
    sampled = candidates[
        weights[candidates].cumsum()[:-1].searchsorted(positions, "right")
    ].tolist()
    return {pool_index: sampled.count(pool_index) / max_count for pool_index in sampled}


OpponentKind = Literal["past", "exploiters", "guests"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoolEntry:
    """An opponent in the pool."""

    agent: SnapshotReference
    kind: OpponentKind
    weight: float = 1.0  # configurable under self_play=matchups. 0 if its file is unreadable.


@dataclasses.dataclass(kw_only=True)
class MemberState:
    """The league's state for one trainable policy."""

    parent: SnapshotReference | None = None  # the snapshot that its current weights derive from
    frozen_at: int = 0  # the run's env steps at the end of its previous generation
    # An exploiter's exponentially decayed points and game count against its targets.
    points: float = 0.0
    games: float = 0.0
    payoffs: tuple[tuple[float, ...], ...] = ()  # `PayoffTable.counts`


@dataclasses.dataclass(frozen=True, kw_only=True)
class LeagueState:
    """The league's part of a checkpoint. `members` is keyed by policy id."""

    pool: tuple[PoolEntry, ...]
    members: dict[str, MemberState]
