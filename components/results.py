"""Game outcomes (wins, draws and losses), and score statistics for games without an opponent."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

WIN, DRAW, LOSS = range(3)


class OutcomeCounts(NamedTuple):
    """One side's numbers of wins, draws and losses."""

    wins: int
    draws: int
    losses: int

    @classmethod
    def from_outcomes(cls, outcomes: np.ndarray) -> Self:
        """Count `outcomes`, an int [game] array of WIN, DRAW and LOSS."""
        return cls(*np.bincount(outcomes, minlength=3).tolist())

    @property
    def games(self) -> int:
        """The number of games."""
        return self.wins + self.draws + self.losses

    @property
    def points(self) -> float:
        """The total score, with 1 for a win and 0.5 for a draw."""
        return self.wins + self.draws / 2

    def format_percentages(self) -> str:
        """Return the win, draw and loss percentages, such as "91/2/7"."""
        return "/".join(f"{100 * count / self.games:.0f}" for count in self)


class ScoreStatistics(NamedTuple):
    """The sample statistics of per-game scores. The field names are JSON keys."""

    games: int
    mean: float
    deviation: float  # the sample's standard deviation, or 0 for one game

    @classmethod
    def from_scores(cls, scores: np.ndarray) -> Self:
        """Summarize `scores`, float [game]."""
        std = scores.std(ddof=1) if len(scores) > 1 else 0
        return cls(len(scores), float(scores.mean()), float(std))

    @property
    def standard_error(self) -> float:
        """The standard error of the mean."""
        return self.deviation / self.games**0.5


def results_table(
    agent_count: int, results: Iterable[tuple[int, int, OutcomeCounts]]
) -> np.ndarray:
    """Build the table of outcome counts between all agents.

    Args:
        agent_count: the number of agents.
        results: (index of a, index of b, a's outcomes against b). Each game counts for both agents.
            Games of an agent against itself are ignored.

    Returns:
        int [agent, opponent, outcome].
    """
    table = np.zeros((agent_count, agent_count, len(OutcomeCounts._fields)), int)
    for a, b, counts in results:
        if a != b:
            table[a, b] += counts
            table[b, a] += counts[::-1]
    return table


def get_team_seats(teams: Sequence[int], chosen_teams: np.ndarray) -> np.ndarray:
    """Return bool [game, seat]: whether `teams[seat]` equals `chosen_teams[game]`."""
    return np.equal(teams, chosen_teams[:, None])


def compute_outcomes(ranks: np.ndarray, agent_seats: np.ndarray) -> np.ndarray:
    """Compute one side's outcome of each game.

    Args:
        ranks: int [game, seat], lower is better.
        agent_seats: bool [game, seat], the seats of that side.

    Returns:
        int [game]: WIN if only that side has the best rank, DRAW if it is tied for it, else LOSS.
    """
    worst_rank = np.iinfo(ranks.dtype).max
    agent_rank = np.where(agent_seats, ranks, worst_rank).min(axis=1)
    opponent_rank = np.where(agent_seats, worst_rank, ranks).min(axis=1)
    return np.select([agent_rank < opponent_rank, agent_rank == opponent_rank], [WIN, DRAW], LOSS)
