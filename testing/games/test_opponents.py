"""The scripted Footsies opponents."""

import numpy as np
import pytest

from footsiesgym import InputError, describe_game, make_batch, make_opponent
from footsiesgym.driver import EnvDriver
from footsiesgym.footsies import observations as layout
from footsiesgym.footsies import tables

SPEC = describe_game("footsies")
NONE, BACK, FORWARD, ATTACK = range(4)


def make_observations(distance, opponent_move=tables.STAND, rows=6000):
    observations = np.zeros((rows, 86), np.float32)
    observations[:, layout.DISTANCE] = distance / 8
    observations[:, -layout.PUBLIC_WIDTH + layout.MOVE + opponent_move] = 1
    return observations


def sample_actions(name, observations, step_count, spec=SPEC, seed=0):
    """Return the actions [row, step] of a new opponent whose observations never change."""
    player = make_opponent(name, spec, seed)
    episode_starts = (np.full(len(observations), t == 0) for t in range(step_count))
    return np.stack([player.act(observations, first) for first in episode_starts], axis=1)


def test_noop_back_and_random_play_their_actions():
    assert set(sample_actions("noop", make_observations(4), 2).flat) == {NONE}
    assert set(sample_actions("back", make_observations(4), 2).flat) == {BACK}
    charging = describe_game("footsies", use_special_charge_action=True, action_slots=9)
    actions = sample_actions("random", make_observations(4), 5, charging)
    fractions = np.bincount(actions.ravel()) / 30_000
    assert fractions == pytest.approx([1 / 9] * 9, abs=0.01)


def test_cpu_walks_or_dashes_at_long_range_with_durations_rounded_up():
    walk = [FORWARD] * 10 + [BACK] * 3 + [FORWARD] * 7
    dash = ([FORWARD, NONE, FORWARD] + [BACK] * 7) * 2
    actions = sample_actions("cpu", make_observations(4.1), 20)
    plans, counts = np.unique(actions, axis=0, return_counts=True)
    assert plans.tolist() == [dash, walk]
    assert counts / 6000 == pytest.approx([0.5, 0.5], abs=0.03)


@pytest.mark.parametrize(
    ("distance", "opponent_move", "expected"),
    [
        # The probabilities of wait, poke, combo, and the two charges together.
        (4.1, tables.STAND, [1, 0, 0, 0]),
        (4.1, tables.N_ATTACK, [1, 0, 0, 0]),
        (4.0, tables.STAND, [2 / 5, 2 / 5, 0, 1 / 5]),
        (4.0, tables.B_ATTACK, [0, 0, 1, 0]),
        (3.0, tables.N_ATTACK, [1 / 3, 1 / 3, 1 / 3, 0]),
        (2.5, tables.STAND, [0, 1 / 3, 1 / 3, 1 / 3]),
        (2.0, tables.STAND, [0, 1 / 3, 2 / 3, 0]),
        (5.0, tables.DAMAGE, [0, 0, 1, 0]),
        (2.2, tables.GUARD_BREAK, [0, 0, 1, 0]),
        (2.7, tables.B_SPECIAL, [0, 0, 1, 0]),
    ],
)
def test_cpu_samples_attack_plans_by_distance(distance, opponent_move, expected):
    attacks = sample_actions("cpu", make_observations(distance, opponent_move), 3) >= ATTACK
    patterns = [[0, 0, 0], [1, 0, 0], [1, 0, 1], [1, 1, 1]]
    fractions = [(attacks == pattern).all(axis=1).mean() for pattern in patterns]
    assert fractions == pytest.approx(expected, abs=0.03)


def test_cpu_keeps_plan_per_row_until_episode_start():
    player, is_start = make_opponent("cpu", SPEC, 0), np.array([True])
    punishable, far = make_observations(5, tables.DAMAGE, rows=1), make_observations(5, rows=1)

    def is_attacking(observations, first, row):
        return bool(player.act(observations, first, rows=np.array([row]))[0] >= ATTACK)

    assert [is_attacking(punishable, is_start, 7), is_attacking(far, is_start, 2)] == [True, False]
    # The combo continues.
    assert [is_attacking(far, ~is_start, 7) for _ in range(2)] == [False, True]
    assert is_attacking(punishable, is_start, 2)  # a new round interrupts the "wait" plan


@pytest.mark.parametrize("name", ["random", "cpu"])
def test_opponent_is_deterministic_given_seed(name):
    first, again, other = (
        sample_actions(name, make_observations(2.2, rows=20), 30, seed=seed) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("name", ["noop", "back", "random", "cpu"])
def test_opponent_has_equal_return_in_both_seats(name):
    def compute_return(seat):
        players = [make_opponent(name, SPEC, 0), make_opponent("random", SPEC, 1)]
        driver = EnvDriver(
            make_batch("footsies", 1024), players, np.tile([seat, 1 - seat], (1024, 1))
        )
        driver.reset()
        return sum(driver.step().rewards[:, seat].mean() for _ in range(600))

    assert compute_return(0) == pytest.approx(compute_return(1), rel=0.08, abs=0.25)


def test_cpu_rejects_observations_of_wrong_shape():
    with pytest.raises(InputError, match=r"shape \(1, 86\)"):
        make_opponent("cpu", SPEC).act(np.zeros((1, 3)), [True])
