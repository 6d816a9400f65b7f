"""Varied starts."""

import copy
import pickle

import numpy as np
import pytest

from experimentation.config import load_settings
from footsiesgym import InputError, describe_game, make_batch
from footsiesgym.footsies.rendering.scenes import decode_fighters
from testing.support.helpers import sample_random_actions


def decode_starts(step):
    """Return the positions and the guards, each [env, seat]."""
    fighters = [decode_fighters(observations) for observations in step.observations]
    return np.array([[(f.position, f.guard) for f in pair] for pair in fighters]).transpose(2, 0, 1)


def test_varied_starts_randomize_positions_and_guards_with_given_probability():
    game = make_batch("footsies", 2000, seed=0, varied_starts=0.5, max_t=1, guard_break_reward=0.1)
    first, _ = decode_starts(game.reset())
    step = game.step(np.zeros((2000, 2), int))
    assert not step.rewards.any()  # a reduced initial guard earns no reward
    positions, guards = decode_starts(step)
    for start_positions in (first, positions):
        assert (start_positions == [-2, 2]).all(axis=1).mean() == pytest.approx(0.5, abs=0.04)
    assert not np.array_equal(first, positions)
    assert (positions.min(), positions.max()) == pytest.approx((-4.3, 4.3))
    assert positions.mean() == pytest.approx(0, abs=0.1)  # neither seat is favored
    assert np.diff(positions).min() >= 2.2 - 1e-6
    assert np.bincount(guards.ravel().astype(int)) / 4000 == pytest.approx(
        [0.075, 0.075, 0.075, 0.775], abs=0.025
    )


def test_varied_starts_repeat_for_same_seed_and_saved_state():
    def record_observations(game):
        return np.array([game.step(a).observations.copy() for a in sample_random_actions(20, 8)])

    batches = [make_batch("footsies", 8, seed, varied_starts=1, max_t=3) for seed in (1, 1, 2, 3)]
    for game, seed in zip(batches, (None, None, None, 1), strict=True):
        game.reset(seed=seed)
    batches += [pickle.loads(pickle.dumps(batches[0])), copy.deepcopy(batches[0])]
    first, *others = map(record_observations, batches)
    assert [np.array_equal(first, other) for other in others] == [True, False, True, True, True]


def test_varied_starts_apply_only_to_training_on_embedded_game():
    assert load_settings().env["varied_starts"] == 0.7
    assert load_settings().get_game_spec() == describe_game("footsies")
    assert "varied_starts" not in load_settings(["env.backend=server"]).env
    with pytest.raises(InputError, match="does not support varied_starts"):
        make_batch("footsies", backend="server", varied_starts=0.1)
