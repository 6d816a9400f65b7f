"""The RLlib algorithm, on games with known optimal policies."""

import numpy as np
import pytest
import ray
from ray.rllib.algorithms.algorithm import Algorithm

from components.algorithm import SelfPlay, SelfPlayConfig
from components.learning.learner_group import DivergedError
from components.matches import play_matches
from footsiesgym import InputError
from models.agent import ScriptedAgent
from testing.support.helpers import (
    create_small_config,
    get_learner_metric,
    run_network,
    train_until_done,
)

ALL_BITS = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]] * 50)


@pytest.mark.parametrize("algorithm", ["algorithm=ppo", "algorithm=appo"])
def test_algorithm_learns_turn_based_game_with_masks_and_dict_observations(algorithm):
    run = create_small_config(
        algorithm, "stop.env_steps=30000", "algorithm.lr=0.01", env={"name": "quiz"}
    )
    agent, results = train_until_done(run)
    opponents = [ScriptedAgent(name, agent.spec) for name in ("random", "right")]
    against_random, against_right = play_matches(
        [(agent, other) for other in opponents], 300, seed=0
    )
    assert against_random.tally.wins > 260  # a random opponent is right three times in 27
    assert against_right.tally.draws > 280
    assert set(results[-1]["env_runners"]["results"]) == {"random", "wrong"}


@pytest.mark.parametrize("continuous", [False, True])
def test_algorithm_learns_multidiscrete_and_box_actions(continuous):
    env = {"name": "aim", "continuous": continuous}
    run = create_small_config(
        "stop.env_steps=30000", "algorithm.lr=0.01", "algorithm.entropy=0", env=env
    )
    agent, _ = train_until_done(run)
    assert np.abs(agent.act(ALL_BITS, np.ones(200, bool)) - ALL_BITS).mean() < 0.05


@pytest.mark.parametrize("max_reward", [1, 10])
def test_critic_learns_small_and_large_rewards(max_reward):
    run = create_small_config(
        "stop.env_steps=50000", "algorithm.lr=0.02", env={"name": "aim", "max_reward": max_reward}
    )
    agent, _ = train_until_done(run)
    np.testing.assert_allclose(run_network(agent.network, ALL_BITS)[1], max_reward, rtol=0.1)


def test_entropy_bonus_increases_entropy():
    def get_final_entropy(weight):
        overrides = "stop.env_steps=30000", "algorithm.lr=0.01", "algorithm.entropy_decay_to=1"
        run = create_small_config(*overrides, f"algorithm.entropy={weight}", env={"name": "aim"})
        return get_learner_metric(train_until_done(run)[1][-1], "entropy")

    assert get_final_entropy(0) < 0.3
    assert get_final_entropy(10) > 0.95 * np.log(6)


@pytest.mark.parametrize(
    "variant", ["model.precision=fp32", "model.precision=bf16", "algorithm=appo model=lstm"]
)
def test_algorithm_learns_to_beat_idle_opponent_quickly(variant):
    overrides = ["self_play.scripted=[noop]", "self_play.scripted_share=1", "algorithm.lr=0.005"]
    run = create_small_config("stop.env_steps=120000", *variant.split(), *overrides)
    _, results = train_until_done(run)

    def get_episode_length(part):
        episodes = [result["env_runners"]["rounds"] for result in part]
        return np.nansum([r["steps"] for r in episodes]) / np.nansum([r["count"] for r in episodes])

    assert get_episode_length(results[-10:]) < 0.5 * get_episode_length(results[2:12])


def test_training_is_determined_by_seed_and_does_not_start_ray():
    first, repeated, other = (
        train_until_done(create_small_config("stop.env_steps=5000", f"seed={seed}"))[0]
        for seed in (1, 1, 2)
    )
    assert first.identity == repeated.identity != other.identity
    assert not ray.is_initialized()


def test_schedules_follow_env_steps_and_the_run_stops_at_the_limit():
    schedules = "algorithm.lr=0.004", "algorithm.lr_decay_to=0.2", "algorithm.entropy=0.08"
    run = create_small_config(
        "stop.env_steps=4096", "stop.minutes=60", "algorithm.entropy_decay_to=0.5", *schedules
    )
    _, results = train_until_done(run)
    assert [result["progress"] for result in results] == [0.25, 0.5, 0.75, 1]
    assert [get_learner_metric(r, "lr") for r in results] == pytest.approx(
        [0.004, 0.0032, 0.0024, 0.0016]
    )
    assert [get_learner_metric(r, "entropy_weight") for r in results] == pytest.approx(
        [0.08, 0.07, 0.06, 0.05]
    )


def test_schedules_follow_elapsed_time_without_step_limit():
    by_minutes, by_steps = (
        create_small_config(f"stop.{s}") for s in ("minutes=2", "env_steps=1000")
    )
    assert by_minutes.stop.get_progress_fractions(10**9, seconds=30) == [0.25]
    assert create_small_config().stop.get_progress_fractions(0, seconds=90) == [0.5]
    assert by_steps.stop.get_progress_fractions(10, seconds=1e9) == [0.01]


def test_config_rejects_rllib_hyperparameters():
    with pytest.raises(InputError, match="RLlib's gamma has no effect"):
        SelfPlayConfig().for_run(create_small_config()).training(gamma=0.5).build_algo()


def test_snapshot_copies_weights_and_rllib_checkpoint_restores_them(tmp_path):
    algorithm = SelfPlayConfig().for_run(create_small_config()).build_algo()
    assert isinstance(algorithm, Algorithm)
    algorithm.train()
    early = algorithm.snapshot("early")
    weights = {key: tensor.clone() for key, tensor in early.weights.items()}
    algorithm.save_to_path(tmp_path / "checkpoint")
    algorithm.train()
    assert algorithm.snapshot("late").identity != early.identity
    assert all((early.weights[key] == weights[key]).all() for key in weights)

    algorithm.restore_from_path(tmp_path / "checkpoint")
    assert algorithm.snapshot("restored").identity == early.identity
    assert algorithm.train()["num_env_steps_sampled_lifetime"] == 2048
    algorithm.stop()


def test_runner_uses_latest_learner_weights():
    algorithm = SelfPlay(SelfPlayConfig().for_run(create_small_config()))
    algorithm.train()
    newest = algorithm.snapshot("newest").weights["head.weight"]
    algorithm.train()
    assert (algorithm.get_module("focal_policy").network.head.weight == newest).all()
    algorithm.stop()


def test_nan_loss_stops_run():
    with pytest.raises(DivergedError, match="no longer finite"):
        train_until_done(create_small_config(env={"name": "aim", "max_reward": float("nan")}))


def test_algorithm_trains_with_one_env_and_one_step():
    overrides = "algorithm.games=1", "algorithm.steps=1", "stop.env_steps=30"
    run = create_small_config(*overrides, "self_play.scripted_share=0", env={"name": "quiz"})
    agent, results = train_until_done(run)
    assert len(results) == 30
    # No seat acts twice in the first three steps, so they complete no transition to train on.
    has_loss = ["value_loss" in r["learners"].get("focal_policy", {}) for r in results[:4]]
    assert has_loss == [False, False, False, True]
    assert all(tensor.isfinite().all() for tensor in agent.weights.values())
