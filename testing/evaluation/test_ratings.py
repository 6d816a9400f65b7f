"""Tests ratings, Nash averaging and cycles against known solutions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit
from scipy.stats import beta

from components.evaluation.metagame import (
    compute_nash_average,
    compute_win_margins,
    find_strongest_cycles,
)
from components.ratings import find_unbounded, fit_ratings
from components.results import OutcomeCounts, results_table

ROCK_PAPER_SCISSORS = [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]


def build_table(*results):
    agent_count = 1 + max(max(a, b) for a, b, *_ in results)
    return results_table(agent_count, ((a, b, OutcomeCounts(*counts)) for a, b, *counts in results))


def build_table_from_margins(margins, episode_count=1000):
    pairs = itertools.combinations(range(len(margins)), 2)
    wins = {(a, b): round(episode_count * (1 + margins[a][b]) / 2) for a, b in pairs}
    return build_table(
        *((a, b, win_count, 0, episode_count - win_count) for (a, b), win_count in wins.items())
    )


def simulate_tournament(elos, episode_count, draw_rate, rng):
    """Sample results whose expected win rates follow `elos`. Equal agents draw at `draw_rate`."""
    results = []
    for a, b in itertools.combinations(range(len(elos)), 2):
        win_rate = 1 / (1 + 10 ** ((elos[b] - elos[a]) / 400))
        draws = draw_rate * 2 * min(win_rate, 1 - win_rate)
        probs = [win_rate - draws / 2, draws, 1 - win_rate - draws / 2]
        results.append((a, b, *rng.multinomial(episode_count, probs)))
    return build_table(*results)


@pytest.mark.parametrize("outcomes", [(7500, 0, 2500), (5000, 5000, 0)])
def test_fit_ratings_gives_191_elo_for_75_percent(outcomes):
    stronger, anchor = fit_ratings(build_table((0, 1, *outcomes)), anchor=1)
    assert (stronger.elo, anchor) == (pytest.approx(190.85, abs=0.1), (0, 0, 0))


@pytest.mark.parametrize(("wins", "losses"), [(600, 400), (95, 5), (99, 1), (100, 0)])
def test_rating_interval_of_one_pair_is_wald_below_and_jeffreys_above(wins, losses):
    _, rating = fit_ratings(build_table((1, 0, wins, 0, losses)), anchor=0)
    win_rate = (wins + 0.5) / (wins + losses + 1)
    wald_margin = 1.96 / np.sqrt((wins + losses) * win_rate * (1 - win_rate))
    jeffreys_margin = logit(beta.ppf(0.975, wins + 0.5, losses + 0.5)) - logit(win_rate)
    margins = np.diff([rating.low, rating.elo, rating.high]) * np.log(10) / 400
    assert margins == pytest.approx(
        [wald_margin, jeffreys_margin], rel=0.02 if losses < 9 else 1e-3
    )


def test_fit_ratings_is_finite_without_losses_and_grows_with_episodes():
    few, many = (
        fit_ratings(build_table((1, 0, episode_count, 0, 0)), 0)[1] for episode_count in (10, 1000)
    )
    assert (few.elo, many.elo) == pytest.approx(400 * np.log10([21, 2001]))
    chain = build_table(*((b, a, 200, 0, 0) for a, b in itertools.combinations(range(30), 2)))
    ratings = np.array(fit_ratings(chain, 0))
    assert np.isfinite(ratings).all()
    assert (np.diff(ratings[:, 0]) > 0).all()


def test_find_unbounded_marks_agents_separated_from_anchor():
    table = build_table((1, 0, 9, 0, 0), (2, 1, 5, 0, 4), (3, 0, 8, 1, 0), (4, 3, 0, 0, 9))
    assert find_unbounded(table, 0).tolist() == [False, True, True, False, True]


@given(st.permutations(range(5)))
def test_fit_ratings_is_invariant_to_agent_order(order):
    table = simulate_tournament([0, 100, 150, 400, 2000], 30, 0.3, np.random.default_rng(0))
    shuffled = fit_ratings(table[np.ix_(order, order)], anchor=order.index(0))
    np.testing.assert_allclose(shuffled, np.array(fit_ratings(table, 0))[order], atol=1e-5)


@pytest.mark.parametrize(
    ("agent_count", "spread", "episode_count", "draw_rate"),
    [
        (2, 200, 100, 0),
        (5, 600, 200, 0),
        (8, 400, 20, 0.3),
        (20, 1000, 200, 0.6),
        (12, 300, 10, 0.2),
    ],
)
def test_rating_intervals_have_95_percent_coverage(agent_count, spread, episode_count, draw_rate):
    rng, covered = np.random.default_rng(0), []
    for _ in range(max(300, 2000 // agent_count)):
        elos = np.append(0, rng.uniform(-spread / 2, spread / 2, agent_count - 1))
        _, low, high = np.array(
            fit_ratings(simulate_tournament(elos, episode_count, draw_rate, rng), 0)
        ).T
        covered += ((low <= elos) & (elos <= high))[1:].tolist()
    assert 0.93 <= np.mean(covered) <= 0.97


@pytest.mark.parametrize(
    ("elos", "draw_rate"),
    [([0, 300, 500, 900], 0.3), ([0, 1600, 1700, 1800], 0)],  # agent 0 loses every episode
)
def test_rating_intervals_cover_true_gap_for_each_anchor(elos, draw_rate):
    rng = np.random.default_rng(0)
    tables = [simulate_tournament(elos, 100, draw_rate, rng) for _ in range(250)]
    for anchor, anchor_elo in enumerate(elos):
        ratings = np.delete([fit_ratings(table, anchor) for table in tables], anchor, axis=1)
        gaps = np.delete(elos, anchor) - anchor_elo
        coverage = np.mean((ratings[..., 1] <= gaps) & (gaps <= ratings[..., 2]))
        assert 0.91 <= coverage < 0.995, anchor  # about three standard errors from 0.95


@pytest.mark.parametrize(
    ("margins", "weights", "scores"),
    [
        (ROCK_PAPER_SCISSORS, [1 / 3] * 3, [0.5] * 3),
        # Each weight is proportional to the margin between the other two.
        ([[0, -0.2, 0.4], [0.2, 0, -0.6], [-0.4, 0.6, 0]], [3 / 6, 2 / 6, 1 / 6], [0.5] * 3),
        # Two copies of scissors share its third.
        (
            np.array(ROCK_PAPER_SCISSORS)[np.ix_(*[[0, 1, 2, 2]] * 2)],
            [1 / 3, 1 / 3, 1 / 6, 1 / 6],
            0.5,
        ),
        ([[0, 0.2, 0.6], [-0.2, 0, 0.4], [-0.6, -0.4, 0]], [1, 0, 0], [0.5, 0.4, 0.2]),
        (np.zeros((4, 4)), [0.25] * 4, 0.5),
        # The first two are tied, but the third beats any mixture with over a quarter of the second.
        ([[0, 0, 0.2], [0, 0, -0.6], [-0.2, 0.6, 0]], [0.75, 0.25, 0], 0.5),
    ],
)
def test_nash_average_matches_analytic_solutions(margins, weights, scores):
    nash = compute_nash_average(build_table_from_margins(margins))
    np.testing.assert_allclose(nash.weights, weights, atol=1e-6)
    np.testing.assert_allclose(nash.scores, scores, atol=1e-6)


@given(st.integers(0, 10**6), st.integers(2, 60), st.sampled_from([1, 2, 200]))
def test_nash_average_is_unexploitable(seed, agent_count, episode_count):
    rng = np.random.default_rng(seed)
    table = simulate_tournament(rng.normal(0, 100, agent_count), episode_count, 0.3, rng)
    weights, _ = compute_nash_average(table)
    assert weights.sum() == pytest.approx(1)
    assert (compute_win_margins(table) @ weights).max() < 1e-5


def test_find_strongest_cycles_sorts_by_strength_and_ignores_noise():
    margins = np.zeros((7, 7))
    margins[:3, :3] = 0.4 * np.array(ROCK_PAPER_SCISSORS)
    margins[3:6, 3:6] = -0.8 * np.array(ROCK_PAPER_SCISSORS)
    margins[0, 6], margins[1, 6] = 0.9, -0.9  # so 0 beats 6, who beats 1, who beats 0
    cycles = find_strongest_cycles(build_table_from_margins(margins))
    assert [cycle.agents for cycle in cycles] == [(3, 4, 5), (0, 2, 1), (0, 6, 1)]
    assert cycles[2].scores == pytest.approx([0.95, 0.95, 0.7])
    assert (
        find_strongest_cycles(build_table_from_margins(0.04 * np.array(ROCK_PAPER_SCISSORS))) == []
    )
