"""Whole runs on the device env, with CPU tensors. test_remote.py covers several learners."""

import collections

import numpy as np
import pytest
import torch

from components.learning import learner
from components.learning.checkpoints import load_latest_checkpoint, save_checkpoint
from components.learning.learner_group import DivergedError
from components.matches import play_matches
from footsiesgym.device.verification import find_device_mismatch
from models.agent import ScriptedAgent
from testing.support.helpers import (
    build_algorithm,
    create_plan,
    create_run_directory,
    create_small_config,
    get_learner_metric,
    get_local_learner,
    train_until_done,
)

pytestmark = pytest.mark.usefixtures("skip_device_env_check")
DEVICE_PLAN = create_plan(use_device_env=True)
SHORT_RUN = "algorithm.games=64", "algorithm.steps=8", "env.max_t=4", "stop.env_steps=100000"
POOL = "self_play.freeze_steps=1024 self_play.scripted=[random] self_play.scripted_share=0.2"
EXPLOITERS = f"{POOL} self_play.exploiter_steps=2048"
FOCAL, MAIN, LEAGUE = "focal_policy", "main_exploiter_1", "league_exploiter_1"


@pytest.mark.parametrize(
    ("overrides", "opponents", "policy_ids"),
    [
        ("self_play=latest", {"random", "noop", "back"}, {FOCAL}),
        (f"self_play=pfsp {POOL}", {"random", "past"}, {FOCAL}),
        (
            f"self_play=league model=lstm model.memory=4 {EXPLOITERS}",
            {"random", "past", "exploiters"},
            {FOCAL, MAIN, LEAGUE},
        ),
        (f"self_play=sparring {EXPLOITERS}", {"random", "past", "exploiters"}, {FOCAL, MAIN}),
    ],
    ids=["latest", "pfsp", "league", "sparring"],
)
def test_each_self_play_mode_trains_its_policies_against_its_opponents(
    overrides, opponents, policy_ids
):
    # With one minibatch and a ratio of 1 throughout, the KL metric must be 0.
    run = create_small_config(*SHORT_RUN, "algorithm.minibatch=10000", *overrides.split())
    with build_algorithm(run, plan=DEVICE_PLAN) as algorithm:
        results = [algorithm.train() for _ in range(16)]
        assert algorithm.plan.use_device_env
        assert algorithm.env_runner.game is None
        slots = get_local_learner(algorithm).device_iteration.collector.matchmaker.slots
        assert len(slots) <= 1 + 2 * (2 + len(policy_ids) - 1)  # the current and stale opponents
        if "freeze_steps" in overrides:
            assert len(algorithm.league.pool) > 8
            assert np.count_nonzero(algorithm.league.payoffs[FOCAL].counts.sum(1)) > 3
    last = results[-1]
    assert last["num_env_steps_sampled_lifetime"] == 16 * 64 * 8
    assert set(last["env_runners"]["results"]) == opponents
    assert set(last["env_runners"].get("exploiters", ())) == policy_ids - {FOCAL}
    for policy_id in policy_ids:
        assert last["learners"][policy_id]["kl"] == pytest.approx(0, abs=1e-7)
        assert last["learners"][policy_id]["grad_norm"] > 0


@pytest.mark.parametrize(
    ("opponents", "fractions"),
    [
        ("{self:4,champion:3,cpu:1}", {"champion@4": 3 / 8, "cpu": 1 / 8}),
        ("{champion:3,cpu:1}", {"champion@4": 3 / 4, "cpu": 1 / 4}),
    ],
    ids=["with self", "without self"],
)
def test_matchups_mode_plays_each_opponent_by_its_weight(opponents, fractions):
    overrides = "self_play=matchups", f"self_play.opponents={opponents}", "algorithm.games=256"
    run = create_small_config(*SHORT_RUN, *overrides, "self_play.scripted_share=0")
    counts = collections.Counter()
    with build_algorithm(run, plan=DEVICE_PLAN) as algorithm:
        for _ in range(6):
            metrics = algorithm.train()["env_runners"]
            counts.update(metrics["rounds"])
            counts.update({name: sum(metrics["results"][name].values()) for name in fractions})
    assert counts["count"] == 6 * 256 * 2
    assert {name: counts[name] / counts["count"] for name in fractions} == pytest.approx(
        fractions, abs=0.035
    )
    assert counts["learner_seats"] == 2 * counts["count"] - sum(counts[name] for name in fractions)


def test_policy_order_does_not_depend_on_string_hash_seed():
    """Player 0 is the opponent in self-play, and learners must reduce gradients in one order."""
    counts = "self_play.main_exploiters=3", "self_play.league_exploiters=3"
    run = create_small_config(*SHORT_RUN, "self_play=league", *counts, "algorithm.steps=1")
    with build_algorithm(run, plan=DEVICE_PLAN) as algorithm:
        local_learner = get_local_learner(algorithm)
        policy_ids = {trainer.network: key for key, trainer in local_learner.trainers.items()}
        policies = local_learner.device_iteration.collector.policies
    assert tuple(policy_ids[policy.network] for policy in policies) == run.self_play.policy_ids


def test_sparring_exploiter_is_unchanged_before_its_first_episode():
    overrides = "self_play=sparring", *EXPLOITERS.split()
    with build_algorithm(
        create_small_config(*SHORT_RUN, *overrides), plan=DEVICE_PLAN
    ) as algorithm:
        initial_identity = algorithm.snapshot("initial").identity
        result = algorithm.train()
        assert "value_loss" not in result["learners"].get(MAIN, {})
        assert algorithm.snapshot("exploiter", MAIN).identity == initial_identity


@pytest.mark.parametrize(
    "model", ["model=mlp", pytest.param("model=lstm model.memory=8", marks=pytest.mark.slow)]
)
def test_policy_learns_to_beat_an_idle_opponent(model):
    overrides = "self_play.scripted=[noop]", "self_play.scripted_share=1", "algorithm.lr=0.01"
    sizes = "algorithm.games=256", "algorithm.steps=16", "algorithm.minibatch=1024"
    run = create_small_config("stop.env_steps=160000", *model.split(), *overrides, *sizes)
    agent, results = train_until_done(run, DEVICE_PLAN)
    wins = [
        result["env_runners"].get("results", {}).get("noop", {}).get("wins", 0)
        for result in results
    ]
    assert np.nansum(wins[-5:]) > 3 * np.nansum(wins[3:8])
    (match,) = play_matches([(agent, ScriptedAgent("noop", agent.spec))], 50, seed=0)
    assert match.tally.wins >= 48


def test_training_is_determined_by_the_seed_and_leaves_torchs_generator_unchanged():
    overrides = "self_play=pfsp", *POOL.split(), "stop.env_steps=2048"
    identities = []
    for index, seed in enumerate([1, 1, 2]):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(index)
            run = create_small_config(*SHORT_RUN, *overrides, f"seed={seed}")
            with build_algorithm(run, plan=DEVICE_PLAN) as algorithm:
                rng_state = torch.get_rng_state()
                for _ in range(4):
                    algorithm.train()
                assert torch.equal(torch.get_rng_state(), rng_state)
                identities.append(algorithm.snapshot("trained").identity)
    assert identities[0] == identities[1] != identities[2]


def test_start_up_verification_passes_and_leaves_the_initial_checkpoint_unchanged(monkeypatch):
    monkeypatch.setattr(learner, "find_device_mismatch", find_device_mismatch)
    run = create_small_config(*SHORT_RUN, "algorithm.magnet_kl=0.1", "algorithm.magnet_rate=0.5")
    with build_algorithm(run, plan=DEVICE_PLAN) as device, build_algorithm(run) as host:
        assert device.plan.use_device_env
        assert device.checkpoint().compute_sha256() == host.checkpoint().compute_sha256()


@pytest.mark.parametrize(
    ("first_plan", "second_plan"),
    [(DEVICE_PLAN, DEVICE_PLAN), (DEVICE_PLAN, None), (None, DEVICE_PLAN)],
    ids=["device to device", "device to host", "host to device"],
)
def test_checkpoint_resumes_on_device_or_host(results_directory, first_plan, second_plan):
    overrides = (
        "model=lstm",
        "model.memory=4",
        "algorithm.magnet_kl=0.1",
        "algorithm.minibatch=10000",
    )
    run = create_small_config(
        *SHORT_RUN, *overrides, "stop.env_steps=2048", "algorithm.lr_decay_to=0.2"
    )
    directory = create_run_directory(results_directory, "saved")
    with (
        build_algorithm(run, plan=first_plan) as first,
        build_algorithm(run, plan=second_plan) as second,
    ):
        first.train(), first.train()
        save_checkpoint(directory, saved := first.checkpoint())
        second.resume(load_latest_checkpoint(directory))
        torch.testing.assert_close(second.checkpoint().tensors, saved.tensors, rtol=0, atol=0)
        result, tensors = second.train(), second.checkpoint().tensors
    assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (3, 1536)
    assert get_learner_metric(result, "lr") == pytest.approx(0.6 * run.algorithm.lr)
    assert get_learner_metric(result, "kl") == pytest.approx(0, abs=1e-7)
    assert tensors["optimizer/step/head.bias"] == 3
    step_size = (tensors["weights/head.weight"] - saved.tensors["weights/head.weight"]).abs().max()
    # Adam's largest step is about the learning rate.
    assert step_size == pytest.approx(get_learner_metric(result, "lr"), rel=0.1)


def test_nan_loss_stops_the_run():
    with build_algorithm(create_small_config(*SHORT_RUN), plan=DEVICE_PLAN) as algorithm:
        get_local_learner(algorithm).trainers[FOCAL].network.head.bias.data[0] = torch.nan
        with pytest.raises(DivergedError, match="no longer finite"):
            algorithm.train()
