"""`ObservationPreprocessor`: mirroring, feature binning and the action history."""

import dataclasses

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from footsiesgym import InputError, describe_game, make_batch
from footsiesgym.footsies.observations import HITS_LANDED, OWN, PUBLIC_WIDTH
from footsiesgym.hints import Hints, Magnifier, Mirror
from models.agent_file import load_agent, save_agent
from models.preprocessing import ObservationPreprocessor
from testing.support.helpers import (
    SMALL_MLP,
    build_algorithm,
    create_small_config,
    create_untrained_agent,
)

MIRRORED = dataclasses.replace(SMALL_MLP, mirror=True)
WITH_HISTORY = dataclasses.replace(MIRRORED, pending_actions=True)


@pytest.mark.parametrize("slots", [7, 9])
def test_mirroring_gives_the_second_seat_the_first_seats_observation(slots):
    env, swapped_env = (make_batch("footsies", 64, action_slots=slots) for _ in range(2))
    preprocess = ObservationPreprocessor(MIRRORED, env.spec)
    env.reset(), swapped_env.reset()
    for actions in np.random.default_rng(0).integers(6, size=(200, 64, 2)):
        first = torch.tensor(env.step(actions).observations[:, 0])
        second = preprocess(torch.tensor(swapped_env.step(actions[:, ::-1]).observations[:, 1]))
        assert torch.equal(preprocess(first), first)
        # When both strike in one frame, the rules count the seats' hits differently.
        hit_counts = [OWN + HITS_LANDED, HITS_LANDED - PUBLIC_WIDTH]
        second[:, hit_counts] = first[:, hit_counts]
        np.testing.assert_allclose(second, first, atol=1e-5)


@pytest.mark.parametrize(("delay", "history_length"), [(0, 0), (8, 2), (16, 4)])
def test_action_history_is_kept_per_row_and_reset_per_episode(tmp_path, delay, history_length):
    path = tmp_path / "agent.safetensors"
    save_agent(create_untrained_agent(model=WITH_HISTORY, action_delay=delay), path)
    agent, inputs = load_agent(path, seed=0), []
    agent.network.register_forward_pre_hook(lambda _, args: inputs.append(args[0]["obs"]))
    observations, rows = np.ones((2, 86), np.float32), np.array([5, 2])
    actions = np.array([agent.act(observations, [step == 0] * 2, rows=rows) for step in range(6)])
    agent.act(observations, [False, True], rows=rows[::-1])

    continued, restarted = inputs[-1][:, 86:]
    np.testing.assert_array_equal(continued, np.eye(6)[actions[::-1, 1][:history_length]].ravel())
    assert not restarted.any()


def test_feature_binning_matches_a_worked_example():
    hints = Hints(
        mirror=Mirror(flag=2, negated=(1,), toggled=(2,)),
        magnifier=Magnifier(measured=0, first_mark=1, spacing=0.5, marks=4, gains={1: 3, 2: 2}),
    )
    spec = dataclasses.replace(
        describe_game("footsies"), observation_space=Box(-9, 9, (3,)), hints=hints
    )
    preprocess = ObservationPreprocessor(dataclasses.replace(MIRRORED, magnify=True), spec)
    inputs = preprocess(torch.tensor([[1.75, 2, 1], [0, 2, 0]]))
    assert inputs.tolist() == [[1.75, 6, 2, 1, 0.5, -0.5, -1], [0, -6, 2, -1, -1, -1, -1]]


def test_fragment_contains_preprocessed_inputs():
    with build_algorithm(
        create_small_config("env.max_t=5", "algorithm.timeout_cost=0")
    ) as algorithm:
        module = algorithm.get_module("focal_policy")
        columns = algorithm.env_runner.sample()[0].columns
    inputs, next_indices = columns["obs"], columns["next_indices"]
    assert inputs[0].numpy() in module.observation_space
    torch.testing.assert_close(module.compute_values({"obs": inputs}), columns["vf_preds"])
    latest_actions = inputs[next_indices[next_indices >= 0], -12:-6]
    assert torch.equal(latest_actions, torch.eye(6)[columns["actions"][next_indices >= 0]])
    assert (inputs[:, describe_game("footsies").hints.mirror.flag] == 1).all()


def test_preprocessor_is_the_identity_for_a_game_without_hints():
    spec, observations = describe_game("quiz"), {"card": torch.zeros(1)}
    preprocess = ObservationPreprocessor(WITH_HISTORY, spec)
    assert preprocess.space is spec.observation_space
    assert preprocess(observations) is observations


def test_preprocessor_rejects_hints_for_unsupported_spaces():
    spec = dataclasses.replace(describe_game("footsies"), observation_space=Discrete(3))
    with pytest.raises(InputError, match="need a flat Box"):
        ObservationPreprocessor(WITH_HISTORY, spec)


@pytest.mark.parametrize(
    ("make_hints", "message"),
    [
        (lambda: Hints(mirror=Mirror(flag=0, negated=(86,), toggled=())), "feature 86"),
        (lambda: Hints(mirror=Mirror(flag=-1, negated=(), toggled=())), "feature -1"),
        (lambda: Magnifier(measured=0, first_mark=0, spacing=0, marks=1), "spacing must"),
        (lambda: Hints(pending_actions=-1), "pending_actions must"),
    ],
)
def test_preprocessor_rejects_invalid_hints(make_hints, message):
    spec = describe_game("footsies")
    with pytest.raises(InputError, match=message):
        ObservationPreprocessor(WITH_HISTORY, dataclasses.replace(spec, hints=make_hints()))


def test_agent_rejects_observations_of_the_wrong_width_before_preprocessing():
    with pytest.raises(InputError, match=r"must have shape \(1, 86\)"):
        create_untrained_agent(model=WITH_HISTORY).act(np.ones((1, 10), "f4"), np.ones(1, bool))
