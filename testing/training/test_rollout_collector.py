"""`RolloutCollector`: what it records from an env on the host, and how often it transfers."""

import dataclasses
import sys

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from components.config.self_play import FOCAL_POLICY, LatestConfig
from components.league.matchmaking import Matchmaker, Matchup, MatchupKey, add_scripted_matchups
from components.rollout.buffer import EPISODE_END, PENDING
from components.rollout.collector import RolloutCollector
from footsiesgym import describe_game, make_batch
from models.agent import ScriptedAgent
from models.tensors import CPU, to_tensors, transfer_packed
from testing.support.helpers import (
    SMALL_LSTM,
    SMALL_MLP,
    create_small_config,
    create_untrained_agent,
    run_network,
)

CONFIG = create_small_config().algorithm


def create_self_play(scripted_share=0.0, scripted=None):
    return LatestConfig(name="latest", scripted_share=scripted_share, scripted=scripted)


def create_config(step_count):
    return dataclasses.replace(CONFIG, steps=step_count, timeout_cost=0.0)


def create_collector(env, self_play, step_count):
    network = create_untrained_agent(game=env.spec.name).network
    matchups, seeds = add_scripted_matchups(self_play, env.spec), np.random.SeedSequence(0)
    config = create_config(step_count)
    return network, RolloutCollector(env, {FOCAL_POLICY: network}, matchups, config, seeds)


@pytest.mark.parametrize("step_count", [6, 8], ids=["at the last step", "earlier"])
def test_truncation_bootstraps_from_the_final_observation(step_count):
    env = make_batch("footsies", max_t=6)
    network, collector = create_collector(env, create_self_play(), step_count)
    columns = collector.sample()[0].columns
    replay = make_batch("footsies")
    first = replay.reset().observations[0].copy()
    for actions in columns["actions"][:12].view(6, 1, 2).numpy():
        last = replay.step(actions).observations[0]

    assert np.flatnonzero(columns["next_indices"] == EPISODE_END).tolist() == [10, 11]
    bootstrap_values = columns["bootstrap_values"][10:12].numpy()
    np.testing.assert_allclose(bootstrap_values, run_network(network, last)[1], rtol=1e-5)
    assert not np.allclose(bootstrap_values, run_network(network, first)[1], rtol=1e-2)
    next_episode = columns["obs"][12:14] if step_count > 6 else collector.sample()[0].columns["obs"]
    np.testing.assert_array_equal(next_episode[:2], first)


def test_each_transition_is_trained_on_once_despite_turns_and_eliminations():
    _, collector = create_collector(make_batch("quiz", 8, seed=0), create_self_play(), 5)
    fragments = [collector.sample()[0].clone() for _ in range(20)]
    for columns in (fragment.columns for fragment in fragments):
        is_trained, is_correct = columns["loss_mask"], columns["actions"] == columns["obs"]["card"]
        np.testing.assert_array_equal(columns["rewards"][is_trained], is_correct[is_trained])
        assert columns["action_mask"].gather(1, columns["actions"][:, None]).all()
    pending_count = (fragments[-1].columns["next_indices"] == PENDING).sum()
    assert sum(fragment.agent_steps() for fragment in fragments) + pending_count == 8 * 5 * 20


def test_collector_records_only_the_policys_seats_and_counts_no_aborted_episode():
    env = make_batch("quiz", 6, seed=0, abort_every=3)
    _, collector = create_collector(env, create_self_play(1.0, ("wrong",)), 100)
    columns = collector.sample()[0].columns
    counts, outcomes = collector.pop_episode_metrics()
    assert len(columns["actions"]) < 6 * 100 * 0.45
    assert counts["rounds", "count"] == env.episode_count - env.episode_count // 3
    assert counts["rounds", "learner_seats"] == counts["rounds", "count"]
    assert outcomes[MatchupKey(FOCAL_POLICY, "wrong")].games == counts["rounds", "count"]
    assert collector.pop_episode_metrics() == ({}, {})


def test_opponents_change_only_between_episodes():
    _, collector = create_collector(make_batch("footsies", 64, max_t=30), create_self_play(0.5), 1)
    change_count = 0
    for _ in range(100):
        before = collector.driver.player_indices.copy()
        collector.sample()
        has_changed = (collector.driver.player_indices != before).any(axis=1)
        assert not (has_changed & ~collector.driver.latest.game_over).any()
        change_count += has_changed.sum()
    assert change_count > 50


def test_matchmaker_follows_the_probabilities_with_balanced_seats_and_no_held_out_opponent():
    spec, seeds = describe_game("footsies"), np.random.SeedSequence(0)
    labels = [matchup.key.label for matchup in add_scripted_matchups(create_self_play(0.25), spec)]
    assert labels == [None, "random", "noop", "back"]
    matchups = add_scripted_matchups(create_self_play(0.3, ("random", "noop", "random")), spec)
    matchmaker = Matchmaker(spec, 100_000, {FOCAL_POLICY: None}, matchups, seeds)
    assignments, counts = np.unique(matchmaker.player_indices, axis=0, return_counts=True)
    assert assignments.tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [2, 0]]
    assert counts / 100_000 == pytest.approx([0.7, 0.1, 0.05, 0.1, 0.05], abs=0.005)


class TransferRecorder(TorchFunctionMode):
    """Appends to `events` each call that, with a network on a GPU, would be a transfer."""

    TO_HOST = frozenset(
        ["numpy", "cpu", "item", "tolist", "nonzero", "__array__", "__bool__", "__int__"]
    )
    TO_DEVICE = frozenset(["tensor", "as_tensor", "asarray", "new_tensor"])

    def __init__(self):
        super().__init__()
        self.events = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in self.TO_HOST | self.TO_DEVICE:
            self.events.append("to host" if function.__name__ in self.TO_HOST else "to device")
        return function(*args, **kwargs or {})

    def transfer_arrays(self, arrays, device=CPU):
        """Replaces `to_tensors`, and takes the code path of a GPU."""
        events = [*self.events, "to device"]
        tensors = transfer_packed(arrays, device)
        self.events = events
        return tensors


@pytest.mark.parametrize("is_league", [False, True], ids=["self-play", "league"])
@pytest.mark.parametrize(("game_name", "env_config"), [("footsies", {"max_t": 3}), ("quiz", {})])
def test_each_step_has_one_transfer_each_way(monkeypatch, game_name, env_config, is_league):
    def build_collector(env):
        main, exploiter, *frozen = (
            create_untrained_agent(seed=seed, game=game_name, model=model)
            for seed, model in enumerate([SMALL_LSTM] * 3 + [SMALL_MLP])
        )
        networks, matchups = {FOCAL_POLICY: main.network}, [(FOCAL_POLICY, None)]
        if is_league:
            networks["exploiter"] = exploiter.network
            opponents = *frozen, ScriptedAgent("random", env.spec)
            matchups += [("exploiter", None), *((FOCAL_POLICY, agent) for agent in opponents)]
        matchups = [Matchup(MatchupKey(key), agent, 1 / len(matchups)) for key, agent in matchups]
        return RolloutCollector(
            env, networks, matchups, create_config(8), np.random.SeedSequence(0)
        )

    env, unpatched_env = (make_batch(game_name, 64, seed=0, **env_config) for _ in range(2))
    expected = [fragment.columns for fragment in build_collector(unpatched_env).sample()]
    collector, recorder, step_env = build_collector(env), TransferRecorder(), env.step
    env.step = lambda *arguments: recorder.events.append("step") or step_env(*arguments)
    for name, module in list(sys.modules.items()):
        if name.startswith("components.") and getattr(module, "to_tensors", None) is to_tensors:
            monkeypatch.setattr(module, "to_tensors", recorder.transfer_arrays)
    with recorder:
        fragments = collector.sample()

    _, *between_steps, _ = ",".join(recorder.events).split("step")
    assert between_steps == [",to device,to host,"] * 7
    assert recorder.events.count("to host") == 8
    # Each buffer adds one transfer at the start of a rollout, and one at its end.
    assert recorder.events.count("to device") == 8 + 2 * len(fragments)
    torch.testing.assert_close([fragment.columns for fragment in fragments], expected)
