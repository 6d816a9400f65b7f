"""`play_episodes_on_device` on CPU tensors, against the host's scheduler."""

import dataclasses

import numpy as np
import pytest

from components import device_matches
from components.device_matches import play_episodes_on_device
from components.match_scheduler import EpisodeQueue, play_episodes
from components.module_repository import ModuleRepository
from experimentation import evaluate
from models.agent import NetworkAgent
from models.architecture import PREPROCESSOR_KEYS
from models.tensors import CPU
from testing.support.helpers import (
    SMALL_LSTM,
    create_deterministic_agent,
    create_untrained_agent,
    run_command,
)


def play_groups(agents, groups, device=None, seed=0):
    """Return the `EpisodeResults` of each group, int [episode, seat], as a dict."""
    queue = EpisodeQueue(agents, iter(groups), sum(map(len, groups)))
    seeds = np.random.SeedSequence(seed)
    results = dict(
        play_episodes(queue, seeds, None)
        if device is None
        else play_episodes_on_device(queue, seeds, device)
    )
    assert sorted(results) == list(range(len(groups)))
    return [dataclasses.asdict(results[index]) for index in range(len(groups))]


def create_greedy_champion(name):
    champion = ModuleRepository().get(name)
    weights = {
        key: tensor * (1e6 if "head" in key else 1) for key, tensor in champion.weights.items()
    }
    return NetworkAgent(name, champion.spec, champion.network.architecture, weights, {})


@pytest.fixture(scope="module")
def deterministic_matches():
    """Agents, groups of episodes between them, and the host's results."""
    lstm = dataclasses.replace(SMALL_LSTM, **dict.fromkeys(PREPROCESSOR_KEYS, True))
    agents = [
        create_greedy_champion("champion@4"),
        create_deterministic_agent("lstm", 0, lstm),
        ModuleRepository().get("back"),
        create_greedy_champion("champion@1"),
    ]
    groups = [
        np.array(pairs)
        for pairs in ([(0, 1), (1, 0)] * 3 + [(0, 1)], [(2, 0)], [(0, 3), (3, 0)] * 2)
    ]
    return agents, groups, play_groups(agents, groups)


@pytest.mark.parametrize(
    "limits",
    [{}, {"TARGET_ENV_COUNT": 4}, {"MAX_BATCH_AGENTS": 2}, {"MAX_BATCH_EPISODES": 8}],
    ids=["one batch", "several episodes per env", "batches by agents", "batches by episodes"],
)
def test_device_matches_equal_host_results_for_deterministic_agents(
    monkeypatch, deterministic_matches, limits
):
    agents, groups, expected = deterministic_matches
    for name, limit in limits.items():
        monkeypatch.setattr(device_matches, name, limit)
    np.testing.assert_equal(play_groups(agents, groups, CPU), expected)
    assert len({steps for group in expected for steps in group["steps"]}) >= 3


def test_device_matches_agree_with_host_win_rates_and_episode_lengths():
    agents = [
        ModuleRepository().get("cpu"),
        create_untrained_agent(),
        ModuleRepository().get("random"),
    ]
    groups = [np.tile(seats, (600, 1)) for seats in ([0, 1], [2, 0])]
    for expected, actual in zip(
        *(play_groups(agents, groups, d) for d in (None, CPU)), strict=True
    ):
        for get_values in (lambda r: r["ranks"][:, 0] < r["ranks"][:, 1], lambda r: r["steps"]):
            samples = np.array([get_values(expected), get_values(actual)])
            standard_error = np.sqrt(samples.var(axis=1).sum() / 600)
            assert abs(samples[0].mean() - samples[1].mean()) < 4 * standard_error


def test_device_matches_are_determined_by_seed():
    agents = [ModuleRepository().get("cpu"), create_untrained_agent()]
    groups = [np.tile([0, 1], (4, 1))]
    first, repeated, other = (
        play_groups(agents, groups, CPU, seed)[0]["steps"].tolist() for seed in (1, 1, 2)
    )
    assert first == repeated != other


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("champion cpu", "needs an NVIDIA GPU"),
        ("champion cpu --runners 2", "--runners and --address play on CPUs"),
        ("quiz-agent", "quiz has no version for a GPU"),
    ],
)
def test_evaluate_on_cuda_rejects_unsupported_requests(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    ModuleRepository().add("quiz-agent", create_untrained_agent(game="quiz"))
    assert run_command(evaluate.main, *arguments.split(), "--device", "cuda") == 2
    error = " ".join(capsys.readouterr().err.split())
    assert message in error
    assert "Traceback" not in error
