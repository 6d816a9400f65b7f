"""Metagame analysis of a tournament: the Nash average and non-transitive cycles.

Every `table` is int [agent, opponent, outcome], from `results_table`.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from components.ratings import Z_95
from components.results import LOSS, WIN


class NashAverage(NamedTuple):
    """The maximum-entropy Nash equilibrium of a tournament."""

    weights: np.ndarray  # float [agent]: the probabilities of the equilibrium mixture
    scores: np.ndarray  # float [agent]: the expected score against that mixture, at most 0.5


class Cycle(NamedTuple):
    """A non-transitive triple of agents."""

    agents: tuple[int, int, int]  # indices: each beats the next, and the last beats the first
    scores: tuple[float, float, float]  # the winner's score in each of those pairs


def compute_win_margins(table: np.ndarray) -> np.ndarray:
    """Return the win rate minus the loss rate, float [agent, opponent]."""
    return (table[..., WIN] - table[..., LOSS]) / np.maximum(table.sum(axis=2), 1)


def compute_nash_average(table: np.ndarray) -> NashAverage:
    """Return the maximum-entropy equilibrium (Balduzzi et al. 2018). Every pair must have played.

    Unlike a rating, a unique equilibrium is invariant to adding copies of an agent.
    """
    margins = compute_win_margins(table)
    support = _find_maximal_support(margins)
    support_margins = margins[:, support]

    def compute_dual(multipliers: np.ndarray) -> tuple[float, np.ndarray]:
        logits = -multipliers @ support_margins
        return special.logsumexp(logits), -support_margins @ special.softmax(logits)

    # An agent in the support must score exactly 0.5 against the mixture, and any other at most 0.5.
    bounds = [(None, None) if in_support else (0, None) for in_support in support]
    solver_options = {"ftol": 0, "gtol": 1e-12, "maxiter": 100_000, "maxfun": 100_000}
    initial_multipliers = np.zeros(len(margins))
    multipliers = optimize.minimize(
        compute_dual, initial_multipliers, jac=True, bounds=bounds, options=solver_options
    ).x
    weights = np.zeros(len(margins))
    weights[support] = special.softmax(-multipliers @ support_margins)
    return NashAverage(weights, (1 + margins @ weights) / 2)


def _find_maximal_support(margins: np.ndarray) -> np.ndarray:
    """Return bool [agent]: whether the agent is in the support of any equilibrium.

    In some equilibrium, every agent has either a positive weight or a negative margin (Tucker
    1956). The weights are unnormalized here, so that each agent's weight minus its margin can be
    constrained to at least 1.
    """
    agent_count = len(margins)
    constraints = np.vstack([margins, margins - np.eye(agent_count)])
    weights = optimize.linprog(np.ones(agent_count), constraints, np.repeat([0, -1], agent_count)).x
    return weights > -margins @ weights


def find_strongest_cycles(table: np.ndarray, max_count: int = 5) -> list[Cycle]:
    """Return up to `max_count` 3-cycles, in descending order of their smallest win margin.

    Each win must be significant at the 95% level in a sign test.
    """
    net_wins = table[..., WIN] - table[..., LOSS]
    decisive_games = table[..., WIN] + table[..., LOSS]
    margins = compute_win_margins(table)
    significant = np.where(net_wins > Z_95 * np.sqrt(decisive_games), margins, 0)
    candidates = []
    for first in range(len(table)):  # the cycle's lowest index, so that each is found once
        losers = first + np.flatnonzero(significant[first, first:])
        winners = first + np.flatnonzero(significant[first:, first])
        outer_margins = np.minimum.outer(significant[first, losers], significant[winners, first])
        min_margins = np.minimum(outer_margins, significant[np.ix_(losers, winners)])
        second_indices, third_indices = min_margins.nonzero()
        order = np.argsort(-min_margins[second_indices, third_indices], kind="stable")
        for index in order[:max_count]:
            second, third = second_indices[index], third_indices[index]
            candidates.append(
                (-min_margins[second, third], first, int(losers[second]), int(winners[third]))
            )
    scores = ((1 + margins) / 2).tolist()
    return [
        Cycle((a, b, c), (scores[a][b], scores[b][c], scores[c][a]))
        for _, a, b, c in sorted(candidates)[:max_count]
    ]
