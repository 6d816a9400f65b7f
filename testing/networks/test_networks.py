"""`ActorCritic`: its supported spaces, its precision, and its forward pass."""

import dataclasses

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Text

from components.config.algorithm import compute_linear_schedule
from footsiesgym import InputError, describe_game
from models.networks import ActorCritic, has_fast_bf16
from models.tensors import CPU
from testing.support.helpers import SMALL_MLP, create_untrained_agent, run_network


def create_network(observation_space, action_space):
    spaces = {"observation_space": observation_space, "action_space": action_space}
    return ActorCritic.create(
        SMALL_MLP, dataclasses.replace(describe_game("footsies"), **spaces), 0
    )


@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [(Dict(name=Text(5)), Discrete(2)), (Box(0, 1), Discrete(2, start=1)), (Box(0, 1), Text(5))],
)
def test_network_rejects_unsupported_spaces(observation_space, action_space):
    with pytest.raises(InputError, match="must be Box"):
        create_network(observation_space, action_space)


def test_bf16_network_stays_close_to_fp32_and_follows_weight_updates():
    network = create_network(Box(0, 1, (5,)), Discrete(3))
    observations = np.random.default_rng(0).random((8, 5), np.float32)
    _, exact = run_network(network, observations)
    network.set_device_and_precision(CPU, "bf16")
    _, rounded = run_network(network, observations)
    assert rounded.dtype == np.float32
    assert 0 < np.abs(rounded - exact).max() < 0.02
    weights = network.export_weights()
    network.import_weights(weights | {"head.bias": weights["head.bias"] + 1})
    np.testing.assert_allclose(run_network(network, observations)[1], exact + 1, atol=0.03)


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [({"avx512_bf16": True}, True), ({"amx_bf16": True}, True), ({"avx512_f": True}, False)],
)
def test_has_fast_bf16_follows_the_cpu_capabilities(monkeypatch, capabilities, expected):
    actual = torch.cpu.get_capabilities()
    assert actual["architecture"] != "x86_64" or capabilities.keys() <= actual.keys()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert has_fast_bf16(CPU) == expected


@pytest.mark.parametrize("hidden", [(5,), (33, 8, 70)])
@pytest.mark.parametrize("batch_size", [0, 1, 50])
def test_mlp_forward_matches_numpy(hidden, batch_size):
    agent = create_untrained_agent(model=dataclasses.replace(SMALL_MLP, hidden=hidden))
    rng = np.random.default_rng(0)
    weights = {key: rng.normal(0, 0.3, tensor.shape) for key, tensor in agent.weights.items()}
    agent.network.import_weights({key: torch.from_numpy(array) for key, array in weights.items()})
    features = observations = np.float32(rng.normal(size=(batch_size, 86)))
    for index in range(len(hidden)):
        features = features @ weights[f"trunk.{index}.weight"].T + weights[f"trunk.{index}.bias"]
        features = features.clip(min=0)
    expected = features @ weights["head.weight"].T + weights["head.bias"]
    actual = np.column_stack(run_network(agent.network, observations))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_linear_schedule_decays_to_its_final_fraction():
    values = [compute_linear_schedule(8, 0.25, progress) for progress in (0, 0.5, 1, 7)]
    assert values == [8, 5, 2, 2]
