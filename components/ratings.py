"""Bradley-Terry ratings on the Elo scale, with confidence intervals.

A lead of 400 × log10(p / (1 − p)) means an expected score of p, in which a draw counts half.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import breadth_first_order
from scipy.special import expit, gammaincinv

from components.results import DRAW, LOSS, WIN

ELO_PER_LOGIT = 400 / math.log(10)
Z_95 = 1.959964
MAX_ITERATIONS = 200
MAX_SKEWNESS = math.sqrt(2)  # that of a clean sweep, to which the penalty adds half a loss


class Rating(NamedTuple):
    """An Elo rating relative to the anchor, with its 95% confidence interval."""

    elo: float
    low: float
    high: float


def describe_rating(rating: Rating, anchor: str) -> str:
    """Return text such as "Elo 412 (378 to 449), with random at 0". `anchor` is a name."""
    elo, low, high = map(round, rating)
    return f"Elo {elo} ({low} to {high}), with {anchor} at 0"


def fit_ratings(table: np.ndarray, anchor: int) -> list[Rating]:
    """Fit ratings to all results jointly, so that they do not depend on the order of the games.

    The likelihood has Firth's (1993) penalty, which removes most of its bias and keeps the rating
    of an undefeated agent finite. It is equivalent to adding a fractional win and loss to each
    pair. The intervals cover the sampling error of the games. They use each pair's empirical
    variance, so they account for draws and remain valid for non-transitive results. They are
    asymmetric where a rating depends on a few upsets, which bound it only loosely on one side.

    Args:
        table: int [agent, opponent, outcome], from `results_table`. Games must connect every agent
            to the anchor.
        anchor: the index of the agent that is rated 0.

    Returns:
        One rating per agent, in index order.
    """
    strengths = np.zeros(len(table))
    penalized = table.astype(float)
    for _ in range(MAX_ITERATIONS):
        expected = expit(strengths[:, None] - strengths)
        curvature = table.sum(axis=2) * expected * (1 - expected)
        inverse = _invert_anchored_laplacian(curvature, anchor)
        gap_variances = np.add.outer(inverse.diagonal(), inverse.diagonal()) - 2 * inverse
        penalized[..., [WIN, LOSS]] = (
            table[..., [WIN, LOSS]] + (curvature * gap_variances / 2)[..., None]
        )
        games = penalized.sum(axis=2)
        gradient = (penalized[..., WIN] + penalized[..., DRAW] / 2 - games * expected).sum(axis=1)
        step = _invert_anchored_laplacian(games * expected * (1 - expected), anchor) @ gradient
        strengths += step / max(1, np.abs(step).max())  # damped, since Newton can overshoot
        if np.abs(step).max() < 1e-9:
            break
    variances, third_moments = _compute_score_moments(table, penalized, expected)
    errors = np.sqrt(((inverse @ _compute_laplacian(variances)) * inverse).sum(axis=1))
    # For each row x of `inverse`: the sum over pairs of third_moments[i, j] * (x[i] - x[j]) ** 3.
    rating_moments = (
        inverse**2 * (inverse * third_moments.sum(axis=1) - 3 * inverse @ third_moments.T)
    ).sum(axis=1)
    skewness = rating_moments / np.where(errors > 0, errors, 1) ** 3
    has_low, has_high = _find_bounded_sides(table, anchor)
    low = strengths - errors * _compute_margin(np.where(has_low, skewness, MAX_SKEWNESS))
    high = strengths + errors * _compute_margin(np.where(has_high, -skewness, MAX_SKEWNESS))
    bounds = np.stack([strengths, low, high], axis=1)
    return [Rating(*row) for row in (ELO_PER_LOGIT * bounds).tolist()]


def find_reachable(adjacency: np.ndarray, start: int) -> np.ndarray:
    """Return bool [agent]: whether a path of non-zero `adjacency` [from, to] leads from `start`."""
    return np.isin(np.arange(len(adjacency)), breadth_first_order(adjacency, start)[0])


def find_unbounded(table: np.ndarray, anchor: int) -> np.ndarray:
    """Return bool [agent]: whether the games bound the agent's rating on at most one side.

    That is the case if a group that contains the agent but not `anchor` took every point from the
    other agents, or none. The fitted rating then mostly reflects the number of games.
    """
    return ~np.logical_and(*_find_bounded_sides(table, anchor))


def _find_bounded_sides(table: np.ndarray, anchor: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two bool [agent]: whether the games bound each rating from below, and from above."""
    non_losses = table[..., WIN] + table[..., DRAW]
    return find_reachable(non_losses.T, anchor), find_reachable(non_losses, anchor)


def _compute_margin(skewness: np.ndarray) -> np.ndarray:
    """Return the distance to a one-sided 97.5% bound, in standard errors.

    A count of k rare events has skewness 1 / sqrt(k), and its rate has the Jeffreys posterior
    Gamma(k). The bound is that distribution's on the log scale, and tends to Z_95 as k grows.
    """
    event_count = np.clip(skewness, 1e-6, MAX_SKEWNESS) ** -2
    return np.sqrt(event_count) * np.log(event_count / gammaincinv(event_count, 0.025))


def _compute_score_moments(
    table: np.ndarray, penalized: np.ndarray, expected: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the second and third central moments of each pair's total score.

    They are empirical, or the model's for a pair with one game.
    """
    games = table.sum(axis=2)
    frequencies = penalized / np.maximum(penalized.sum(axis=2, keepdims=True), 1)
    mean, square, cube = (frequencies[..., WIN] + frequencies[..., DRAW] / 2**n for n in (1, 2, 3))
    variance = (square - mean**2) * games / np.maximum(games - 1, 1)
    third_moment = cube - 3 * mean * square + 2 * mean**3
    model_variance = expected * (1 - expected)
    return (
        games * np.where(games > 1, variance, model_variance),
        games * np.where(games > 1, third_moment, model_variance * (1 - 2 * expected)),
    )


def _compute_laplacian(weights: np.ndarray) -> np.ndarray:
    return np.diag(weights.sum(axis=1)) - weights


def _invert_anchored_laplacian(weights: np.ndarray, anchor: int) -> np.ndarray:
    """Invert the Laplacian of `weights`, with zeros for the anchor, whose rating is fixed."""
    non_anchor = np.ix_(*[np.arange(len(weights)) != anchor] * 2)
    inverse = np.zeros_like(weights)
    inverse[non_anchor] = np.linalg.inv(_compute_laplacian(weights)[non_anchor])
    return inverse
