"""Tests the `BatchGame` interface on Footsies, including its input validation."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footsiesgym import InputError, ResetNeededError, make_batch
from testing.support.helpers import sample_random_actions


@st.composite
def generate_config(draw):
    frame_skip = draw(st.integers(1, 9))
    return {
        "frame_skip": frame_skip,
        "action_delay": frame_skip * draw(st.integers(0, 4)),
        "max_t": draw(st.sampled_from([1, 37, 4000])),
        "use_special_charge_action": draw(st.booleans()),
        "action_slots": draw(st.sampled_from([7, 9])),
        "guard_break_reward": draw(st.sampled_from([0, 0.3])),
        "use_reward_budget": draw(st.booleans()),
    }


seeds = st.integers(0, 1000)


def start_game(env_count, **config):
    game = make_batch("footsies", env_count, **config)
    game.reset()
    return game


def sample_actions(game, step_count, seed=0):
    return sample_random_actions(step_count, game.num_games, game.spec.action_space.n, seed)


def get_valid_arrays(step, envs=slice(None)):
    """Return the step's arrays for `envs`, with the entries that are not valid zeroed."""
    step_arrays = [step.observations, step.rewards, step.terminated, step.truncated, step.game_over]
    final_arrays = [step.final_observations, step.ranks, step.scores, *step.events.values()]
    return [array[envs].copy() for array in step_arrays] + [
        (array.T * step.game_over).T[envs] for array in final_arrays
    ]


def assert_arrays_equal(actual, expected):
    assert all(np.array_equal(a, b) for a, b in zip(actual, expected, strict=True))


@given(generate_config(), seeds)
def test_step_gives_zero_sum_rewards_and_bounded_observations(config, seed):
    game = start_game(70, **config)
    for actions in sample_actions(game, 150, seed):
        step = game.step(actions)
        assert not step.rewards.sum(axis=1).any()
        assert not step.scores.sum(axis=1).any()
        for observations in (step.observations, step.final_observations):
            assert np.abs(observations).max() <= game.spec.observation_space.high.min()


@given(generate_config(), seeds, st.integers(0, 130))
def test_batched_env_matches_single_env(config, seed, index):
    batch, single = start_game(131, **config), start_game(1, **config)
    for actions in sample_actions(batch, 150, seed):
        assert_arrays_equal(
            get_valid_arrays(batch.step(actions), index),
            get_valid_arrays(single.step(actions[[index]]), 0),
        )


@given(generate_config(), seeds)
def test_autoreset_restores_initial_state(config, seed):
    game = start_game(70, **config | {"max_t": min(config["max_t"], 60)})
    initial_state = game.get_state()
    for actions in sample_actions(game, 60, seed):
        game_over = game.step(actions).game_over.copy()
        if game_over.any():
            break
    game.reset(~game_over)
    assert game_over.any()
    for name, array in game.get_state().items():
        assert array.tobytes() == initial_state[name].tobytes()


@given(generate_config(), seeds, st.floats(0.05, 0.95))
def test_step_advances_only_envs_that_are_not_idle(config, seed, idle_probability):
    batch, rng = start_game(70, **config), np.random.default_rng(seed)
    env_index = rng.integers(70)
    single = start_game(1, **config)
    observations = single.reset().observations[0]
    for actions in sample_actions(batch, 150, seed):
        idle = rng.random(70) < idle_probability
        step = batch.step(np.where(idle[:, None], 99, actions), idle)
        assert not step.rewards[idle].any()
        assert not step.game_over[idle].any()
        if idle[env_index]:
            assert np.array_equal(step.observations[env_index], observations)
        else:
            assert_arrays_equal(
                get_valid_arrays(step, env_index),
                get_valid_arrays(single.step(actions[[env_index]]), 0),
            )


def test_step_accepts_game_over_buffer_as_idle_mask():
    game = start_game(2, max_t=1)
    step = game.step([[0, 0]] * 2)
    assert step.game_over.all()
    assert not game.step([[-100, 99]] * 2, idle=step.game_over).game_over.any()


def test_partial_reset_leaves_other_envs_unchanged():
    game = start_game(3)
    initial = game.reset().observations.copy()
    for actions in sample_actions(game, 10):
        before = game.step(actions).observations.copy()
    after = game.reset([False, True, False]).observations
    assert not np.array_equal(before[1], initial[1])
    np.testing.assert_array_equal(after, [before[0], initial[1], before[2]])


def copy_via_state(game):
    other = make_batch("footsies", game.num_games, **vars(game.config))
    other.set_state(game.get_state())
    return other


@pytest.mark.parametrize(
    "duplicate", [copy_via_state, copy.deepcopy, lambda game: pickle.loads(pickle.dumps(game))]
)
def test_mid_episode_copy_continues_identically(duplicate):
    game = start_game(
        70, use_special_charge_action=True, guard_break_reward=0.2, use_reward_budget=True
    )
    actions = sample_actions(game, 300)
    for step_actions in actions[:100]:
        game.step(step_actions)
    other = duplicate(game)
    for step_actions in actions[100:]:
        assert_arrays_equal(
            get_valid_arrays(game.step(step_actions)), get_valid_arrays(other.step(step_actions))
        )


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("fights", "move", 17),
        ("fights", "move", -1),
        ("fights", "guard", 4),
        ("fights", "frame", 10**6),
        ("rounds", "chosen", 6),
    ],
)
def test_set_state_rejects_out_of_bounds_values(part, field, value):
    game = start_game(2)
    saved = game.get_state()
    saved[part]["p2"][field][0, 1] = value
    with pytest.raises(InputError, match="was modified"):
        game.set_state(saved)


@pytest.mark.parametrize(
    "other", [{"env_count": 3}, {"env_count": 2, "frame_skip": 2, "action_delay": 4}]
)
def test_set_state_rejects_state_of_other_config(other):
    with pytest.raises(InputError, match="same num_games"):
        start_game(2).set_state(start_game(**other).get_state())


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([[0, 0], [0, 6]], r"\[0, 6\] of env 1 are outside.*0 to 5"),
        ([[0, 0], [-1, 0]], "outside"),
        (np.array([[0, 0], [2**32, 0]]), "outside"),
        (np.array([[0, 0], [2**63, 0]], np.uint64), "outside"),
        ([[0, 0], [10**30, 0]], "integers"),
        ([[0, 0], [1.5, 0]], "integers"),
        ([[True, False]] * 2, "integers"),
        ([["1", "2"]] * 2, "integers"),
        ([0, 0], r"shape \(2, 2\), not \(2,\)"),
        ([[0, 0], [0]], "ragged"),
        (None, "shape"),
    ],
)
def test_step_rejects_invalid_actions_without_changing_state(actions, message):
    game = start_game(2)
    game.step([[2, 3], [4, 5]])
    before = game.get_state()
    with pytest.raises(InputError, match=message):
        game.step(actions)
    assert_arrays_equal(before.values(), game.get_state().values())


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(">i8"),
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
        np.ndarray.tolist,
    ],
)
def test_step_accepts_any_integer_dtype_and_layout(convert):
    reference, other = start_game(5), start_game(5)
    for actions in sample_actions(reference, 5):
        assert_arrays_equal(
            get_valid_arrays(reference.step(actions)),
            get_valid_arrays(other.step(convert(actions))),
        )


@pytest.mark.parametrize("mask", [[0, 1], [True], [[True, False]]])
def test_env_mask_requires_one_bool_per_env(mask):
    game = start_game(2)
    with pytest.raises(InputError, match="one bool for each of the 2 envs"):
        game.step([[0, 0]] * 2, idle=mask)
    with pytest.raises(InputError, match="one bool for each of the 2 envs"):
        game.reset(mask)


def test_step_requires_reset():
    with pytest.raises(ResetNeededError, match=r"call reset\(\)"):
        make_batch("footsies").step([[0, 0]])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"frameskip": 2}, "Unknown key 'frameskip'. Did you mean 'frame_skip'?"),
        ({"frame_skip": 0}, "frame_skip must be at least 1 and at most 600, not 0."),
        ({"frame_skip": 1.5}, "frame_skip must be a whole number, not 1.5."),
        ({"frame_skip": True}, "frame_skip must be a whole number, not True."),
        ({"action_delay": 6}, "must be a multiple of frame_skip (4), such as 4 or 8."),
        ({"action_slots": 8}, "action_slots must be 7 or 9, not 8."),
        ({"guard_break_reward": 0.34}, "must stay below win_reward_scaling_coeff"),
        ({"guard_break_reward": float("nan")}, "guard_break_reward must be at least 0"),
        ({"max_t": float("inf")}, "max_t must be a whole number"),
        ({"use_reward_budget": "no"}, "use_reward_budget must be true or false"),
        ({"num_games": 10**12}, "num_games must be at least 1 and at most 1,000,000"),
    ],
)
def test_make_batch_names_invalid_setting(config, message):
    with pytest.raises(InputError) as error:
        make_batch("footsies", **config)
    assert message in str(error.value)


def test_make_batch_suggests_nearest_game():
    with pytest.raises(InputError, match="Did you mean 'footsies'"):
        make_batch("footsie")


def test_step_rejects_invalid_action_after_caller_modifies_acting():
    game = make_batch("footsies", 2)
    game.reset().acting[:] = False
    with pytest.raises(InputError, match="outside the action space"):
        game.step(np.array([[0, 0], [0, 99]]))
