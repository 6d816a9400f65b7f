"""95% confidence intervals, over the games of a match and over the seeds of an experiment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special  # scipy.stats would take most of a second to import

from components.results import OutcomeCounts, ScoreStatistics

ALPHA = 0.05


class ConfidenceInterval(NamedTuple):
    """A sample mean with the bounds of its confidence interval."""

    mean: float
    low: float | None  # None if there is only one sample
    high: float | None


def compute_points_interval(
    outcome_counts: OutcomeCounts, comparison_count: int = 1
) -> ConfidenceInterval:
    """Return the Clopper-Pearson interval of the points per game. Draws make it conservative.

    Args:
        outcome_counts: the results of at least one game.
        comparison_count: the number of intervals that must hold simultaneously (Bonferroni
            correction), as when the best of several is reported.
    """
    points_won = outcome_counts.points
    points_lost = outcome_counts.games - outcome_counts.points
    tail_probability = ALPHA / comparison_count / 2
    low = special.betaincinv(points_won, points_lost + 1, tail_probability) if points_won else 0
    high = special.betainccinv(points_won + 1, points_lost, tail_probability) if points_lost else 1
    return ConfidenceInterval(points_won / outcome_counts.games, float(low), float(high))


def compute_score_interval(score: ScoreStatistics, comparison_count: int = 1) -> ConfidenceInterval:
    """Return Student's t interval of the mean, Bonferroni-corrected for `comparison_count`."""
    if score.games < 2:
        return ConfidenceInterval(score.mean, None, None)
    margin = (
        -float(special.stdtrit(score.games - 1, ALPHA / comparison_count / 2))
        * score.standard_error
    )
    return ConfidenceInterval(score.mean, score.mean - margin, score.mean + margin)


def compute_seed_interval(values: Sequence[float]) -> ConfidenceInterval:
    """Return Student's t interval of the mean of `values`, which has one value per seed."""
    return compute_score_interval(ScoreStatistics.from_scores(np.array(values)))
