"""Remote runners and learners, on real Ray."""

import contextlib
import os
import signal
import time
from functools import partial

import numpy as np
import psutil
import pytest
import ray
import torch
from numba.core import compiler_lock

from callbacks.evaluation import EvaluationCallback
from callbacks.metrics import MetricsCallback, iterate_curve_points
from components.algorithm import SelfPlayConfig
from components.distributed.worker_imports import WorkerImports
from components.evaluation.remote import EvaluationRunners
from components.league.matchmaking import add_scripted_matchups
from components.learning.learner_group import DivergedError
from components.ray_internals import start_ray
from components.rollout import env_runner_group
from footsiesgym import name_code
from footsiesgym.utils.sockets import find_free_port
from models.tensor_files import compute_digest
from testing.support.helpers import (
    REPOSITORY,
    build_algorithm,
    create_fixed_policy_agent,
    create_plan,
    create_small_config,
    find_server_ports,
    get_learner_metric,
    is_loopback,
    train_until,
    train_until_done,
    wait_until_exited,
)

QUIZ = {"name": "quiz"}


@pytest.fixture(scope="module", autouse=True)
def local_ray():
    start_ray(num_cpus=4)
    yield
    ray.shutdown()


def call_on_runners(algorithm, function):
    return algorithm.env_runner_group.foreach_env_runner(function, local_env_runner=False)


def call_on_learners(algorithm, function):
    return [result.get() for result in algorithm.learner_group.foreach_learner(function)]


def assert_only_loopback():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    processes = [process for process in processes if process.status() != psutil.STATUS_ZOMBIE]
    sockets = [socket for process in processes for socket in process.net_connections()]
    commands = " ".join(" ".join(process.cmdline()) for process in processes)
    assert sum(socket.status == psutil.CONN_LISTEN for socket in sockets) >= 4
    assert all(is_loopback(end) for s in sockets for end in (s.laddr, s.raddr) if end)
    assert "gcs_server" in commands
    assert "dashboard/dashboard.py" not in commands


def test_runners_split_envs_share_opponents_and_have_separate_rngs():
    def compute_opponent_digest(runner):
        (agent,) = runner.collector.driver.players[1:]
        return compute_digest(agent.network.export_weights())

    pool = "self_play=history", "self_play.scripted_share=0", "self_play.latest_share=0"
    run = create_small_config("resources.runners=2", "algorithm.games=5", *pool)
    with build_algorithm(run) as algorithm:
        frozen = compute_digest(algorithm.snapshot("first").weights)
        for _ in range(3):
            algorithm.train()
            assert call_on_runners(algorithm, compute_opponent_digest) == [frozen, frozen]
        assert compute_digest(algorithm.snapshot("latest").weights) != frozen
        first, second = call_on_runners(algorithm, lambda runner: runner.sample()[0])
        assert call_on_runners(algorithm, lambda _: torch.get_num_threads()) == [1, 1]
        assert_only_loopback()
    assert (first.env_steps(), second.env_steps()) == (3 * 32, 2 * 32)
    assert not np.array_equal(first.columns["actions"][:40], second.columns["actions"][:40])


def test_runner_envs_have_different_seeds():
    def get_initial_cards(runner):
        runner.make_env()
        unseeded = runner.game.reset().observations["card"].tolist()
        collector = runner._create_collector(
            0, add_scripted_matchups(run.self_play, run.get_game_spec())
        )
        return unseeded, collector.driver.latest.observations["card"].tolist()

    run = create_small_config("resources.runners=2", env=QUIZ)
    with build_algorithm(run) as algorithm:
        first, second = call_on_runners(algorithm, get_initial_cards)
    assert first[0] != second[0]  # the seed of the env's construction
    assert first[1] != second[1]  # the seed of its first reset


@pytest.mark.slow
def test_compilation_in_remote_runners_and_learners_is_not_training_time():
    def delay_first_call(worker, method_name):
        method = getattr(worker, method_name)

        def compile_and_call(*arguments, **options):
            setattr(worker, method_name, method)
            with compiler_lock.global_compiler_lock:
                time.sleep(1)
            return method(*arguments, **options)

        setattr(worker, method_name, compile_and_call)

    with build_algorithm(
        create_small_config("resources.runners=1", "resources.learners=1", env=QUIZ)
    ) as algorithm:
        initial_seconds = algorithm.train()["seconds"]
        start_time = time.monotonic()
        call_on_runners(algorithm, lambda runner: delay_first_call(runner, "sample_with"))
        call_on_learners(algorithm, lambda learner: delay_first_call(learner, "update"))
        seconds = algorithm.train()["seconds"] - initial_seconds
        assert 0 < seconds < time.monotonic() - start_time - 1.9


def test_ppo_runners_learn_registered_game_without_policy_lag():
    overrides = "resources.runners=2", "stop.env_steps=30000", "algorithm.lr=0.01"
    _, results = train_until_done(create_small_config(*overrides, env=QUIZ))
    first, last = (result["env_runners"] for result in (results[0], results[-1]))
    assert last["num_env_steps_sampled"] == 32 * 32
    assert last["events"]["misses"] < 0.1 * first["events"]["misses"]
    assert {get_learner_metric(result, "policy_lag") for result in results} == {0}


def test_appo_runners_learn_recall_task_despite_policy_lag():
    overrides = "algorithm=appo", "model=lstm", "model.memory=16", "resources.runners=2"
    env = {"name": "recall", "turns": [0, 0, 1] * 3}
    _, results = train_until_done(create_small_config(*overrides, "stop.env_steps=80000", env=env))
    assert 0.9 < np.mean([get_learner_metric(result, "policy_lag") for result in results]) < 3
    episodes = results[-1]["env_runners"]["rounds"]
    assert episodes["score"] / episodes["learner_seats"] > 0.9


def test_appo_does_not_wait_for_a_stalled_runner():
    with build_algorithm(create_small_config("algorithm=appo", "resources.runners=2")) as algorithm:
        stalled_pid, _ = call_on_runners(algorithm, lambda _: os.getpid())
        os.kill(stalled_pid, signal.SIGSTOP)
        try:
            steps = [algorithm.train()["env_runners"]["num_env_steps_sampled"] for _ in range(5)]
        finally:
            os.kill(stalled_pid, signal.SIGCONT)
        assert steps == [1024] * 5
        train_until(algorithm, lambda result: get_learner_metric(result, "policy_lag") >= 2.5)


@pytest.mark.parametrize("algorithm", ["algorithm=ppo", "algorithm=appo"])
def test_runner_exception_propagates_with_traceback(algorithm):
    run = create_small_config(
        algorithm, "resources.runners=1", env={"name": "aim", "fail_after": 40}
    )
    with pytest.raises(RuntimeError, match=r"(?s)toy_games.py.*The toy game broke"):
        train_until_done(run)


@pytest.mark.parametrize(
    ("algorithm", "runner_count"), [pytest.param("ppo", 2, marks=pytest.mark.slow), ("appo", 1)]
)
def test_killed_runner_is_replaced_and_training_continues(algorithm, runner_count):
    run = create_small_config(f"algorithm={algorithm}", f"resources.runners={runner_count}")
    with build_algorithm(run, [MetricsCallback]) as algorithm:
        algorithm.train()
        killed_pid, *surviving_pids = call_on_runners(algorithm, lambda _: os.getpid())
        os.kill(killed_pid, signal.SIGKILL)
        batch_sizes = [algorithm.train()["env_runners"]["num_env_steps_sampled"] for _ in range(4)]
        train_until(algorithm, lambda r: r["env_runners"]["num_env_steps_sampled"] == 1024)
        new_pid, *other_pids = call_on_runners(algorithm, lambda _: os.getpid())
    assert (new_pid != killed_pid, other_pids) == (True, surviving_pids)
    assert runner_count == 1 or batch_sizes[0] == 512


def test_killed_runner_leaves_no_game_server():
    # Not a default port, which other tests expect to be free.
    server_overrides = "env.backend=server", f"env.port={(server_port := find_free_port())}"
    with build_algorithm(
        create_small_config("resources.runners=1", *server_overrides)
    ) as algorithm:
        algorithm.train()  # which launches the server
        (runner,) = map(psutil.Process, call_on_runners(algorithm, lambda _: os.getpid()))
        assert find_server_ports(runner).keys() == {server_port}
        descendants = runner.children(recursive=True)
        runner.kill()
        assert wait_until_exited(descendants)


def test_run_fails_when_env_crashes_every_runner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(env_runner_group, "MAX_CONSECUTIVE_FAILURES", 1)
    (tmp_path / "length.txt").write_text("3")
    env = {
        "name": name_code(f"{REPOSITORY}/testing/support/own_code.py:FromFile"),
        "kwargs": {"crash": 1},
    }
    with pytest.raises(RuntimeError, match="Runners died 2 times"):
        train_until_done(create_small_config("resources.runners=1", env=env))


@pytest.mark.slow
def test_two_learners_match_one_learner_and_restart_after_failure():
    # One minibatch, below the size at which minibatches are trimmed. The shards differ in size.
    overrides = "algorithm.games=7", "algorithm.minibatch=1000", "model=lstm", "model.memory=4"
    overrides += ("stop.env_steps=9999",)  # or each one's learning rate would follow its clock
    with (
        build_algorithm(create_small_config(*overrides, env=QUIZ)) as single,
        build_algorithm(create_small_config(*overrides, "resources.learners=2", env=QUIZ)) as pair,
    ):
        for _ in range(3):
            single.train(), pair.train()
        assert_only_loopback()
        torch.testing.assert_close(pair.checkpoint().tensors, single.checkpoint().tensors)

        pair.train()
        expected = pair.learners.get_weights()["focal_policy"]
        _, killed_pid = call_on_learners(pair, lambda _: os.getpid())
        os.kill(killed_pid, signal.SIGKILL)
        pair.train()
        for weights in call_on_learners(
            pair, lambda learner: learner.get_weight_arrays()["focal_policy"]
        ):
            np.testing.assert_equal(weights, expected)
        pair.train()
        assert pair.checkpoint().tensors["optimizer/step/head.bias"] == 3 + 1


def create_update_function(run, fragments):
    """Return a function that trains a new learner on `fragments`, in its process's Gloo group."""
    config = SelfPlayConfig().for_run(run)
    spaces = {"focal_policy": (config.observation_space, config.action_space)}
    spec = config.get_multi_rl_module_spec(spaces=spaces)

    def update_new_learner(_):
        learner = config.learner_class(config=config, module_spec=spec)
        learner.build()
        metrics = learner.update(
            policy_id="focal_policy", fragments=fragments, progress=0, iteration=0
        )
        assert learner.trainers["focal_policy"].loss.value_loss_scale < 0.01
        return metrics, learner.export_tensors()

    return update_new_learner


class TestTwoLearners:
    """These share one pair of learners, since starting it takes most of the time."""

    @pytest.fixture(scope="class")
    @classmethod
    def pair(cls):
        resources = "resources.runners=2", "resources.learners=2"
        with build_algorithm(
            create_small_config("algorithm=appo", *resources, "algorithm.lr=0.01", env=QUIZ)
        ) as algorithm:
            yield algorithm

    @pytest.mark.parametrize(
        ("overrides", "fragment_count"),
        [("", 1), ("model=lstm", 2), ("algorithm=appo", 2), ("algorithm=appo model=lstm", 3)],
    )
    def test_loss_does_not_depend_on_learner_count(self, pair, overrides, fragment_count):
        # One minibatch, and several epochs, so that the ratios move away from 1.
        sizes = "algorithm.games=7", "algorithm.minibatch=10000", "algorithm.epochs=3"
        run = create_small_config(*overrides.split(), *sizes, env=QUIZ | {"point": 30})
        with build_algorithm(run) as algorithm:
            fragments = [algorithm.env_runner.sample()[0].clone() for _ in range(fragment_count)]
        update_new_learner = create_update_function(run, fragments)
        first, second = call_on_learners(pair, update_new_learner)
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        torch.testing.assert_close(first, update_new_learner(None), rtol=1e-4, atol=1e-5)

    def test_learners_with_a_runner_each_stay_equal_and_stop_at_nan(self, pair):
        misses = pair.train()["env_runners"]["events"]["misses"]
        train_until(pair, lambda r: r["env_runners"]["events"]["misses"] < 0.1 * misses)
        first, second = call_on_learners(pair, lambda learner: learner.get_weight_arrays())
        np.testing.assert_equal(first, second)

        def corrupt_value_bias(learner):
            learner.trainers["focal_policy"].network.head.bias.data[-1] = torch.nan

        call_on_learners(pair, corrupt_value_bias)
        with pytest.raises(DivergedError):
            pair.train()


@pytest.mark.slow
def test_device_learners_step_separate_envs_stay_equal_and_are_replaced_when_one_dies():
    def get_state(learner):
        fragment = learner.device_iteration.collector.policies[0].fragment
        return learner.export_tensors(), fragment.columns["actions"]

    def train_and_compare_learners():
        metrics = pair.train()["env_runners"]
        assert (metrics["num_env_steps_sampled"], metrics["rounds"]["count"]) == (9 * 8, 9 * 2)
        (tensors, actions), (other_tensors, other_actions) = call_on_learners(pair, get_state)
        torch.testing.assert_close(tensors, other_tensors, rtol=0, atol=0)
        assert (len(actions), len(other_actions)) == (8 * 2 * 5, 8 * 2 * 4)
        assert not torch.equal(actions[:8], other_actions[:8])
        return tensors["optimizer/step/head.bias"].item()

    sizes = "algorithm.games=9", "algorithm.steps=8", "algorithm.minibatch=72", "env.max_t=4"
    run = create_small_config(
        *sizes, "self_play=pfsp", "resources.learners=2", "stop.env_steps=9999"
    )
    with build_algorithm(run, plan=create_plan(learners=2, use_device_env=True)) as pair:
        assert [train_and_compare_learners() for _ in range(3)] == [2, 4, 6]
        assert_only_loopback()

        expected = pair.checkpoint().tensors
        _, killed_pid = call_on_learners(pair, lambda _: os.getpid())
        os.kill(killed_pid, signal.SIGKILL)
        pair.train()
        for tensors, _ in call_on_learners(pair, get_state):
            torch.testing.assert_close(tensors, expected, rtol=0, atol=0)
        assert train_and_compare_learners() == 8


def test_evaluation_runs_asynchronously_and_reports_evaluated_identity():
    overrides = "logging.evaluation_seconds=0", "logging.evaluation_games=3"
    run = create_small_config("resources.evaluation_runners=1", *overrides, env=QUIZ)
    with build_algorithm(run, [partial(EvaluationCallback, run)]) as algorithm:
        identities = []

        def has_evaluation(result):
            identities.append(algorithm.snapshot("then").identity)
            return "evaluation" in result

        result = train_until(algorithm, has_evaluation)
        iteration = identities[:-1].index(result["evaluation"].identity) + 1
        assert result["evaluation"].tallies["right"].games == 3
        assert [steps for steps, _ in iterate_curve_points(result)] == [1024 * iteration]

        (evaluator_process,) = (
            process
            for process in psutil.Process().children(recursive=True)
            if process.name().startswith("ray::Evaluation")
        )
        evaluator_process.kill()
        time.sleep(0.5)
        steps_at_kill = algorithm.train()["num_env_steps_sampled_lifetime"]
        train_until(
            algorithm, lambda r: "evaluation" in r and r["evaluation"].env_steps > steps_at_kill
        )


def test_restarted_evaluation_runner_evaluates_reported_weights():
    run = create_small_config("logging.evaluation_games=4", env={"name": "hands"})
    rock, paper, scissors = (
        create_fixed_policy_agent(probabilities) for probabilities in np.eye(3).tolist()
    )

    def evaluate_agent(agent, env_steps):
        """Submit `agent` whenever the runner is idle, and return the first result."""
        agent.origin["env_steps"], deadline = env_steps, time.monotonic() + 150
        while (result := runners.poll_result()) is None:
            assert time.monotonic() < deadline
            if runners.has_idle_runner:
                runners.submit_evaluation(agent, [], 4, seed=0)
            time.sleep(0.05)
        return result.identity, result.env_steps, result.tallies["rock"]

    with contextlib.closing(EvaluationRunners(run, 1, WorkerImports.from_run(run))) as runners:
        assert evaluate_agent(rock, 1) == (rock.identity, 1, (0, 4, 0))
        process_id = ray.get(runners._actors[0].__ray_call__.remote(lambda _: os.getpid()))
        os.kill(process_id, signal.SIGSTOP)  # so that it dies with the next request pending
        scissors.origin["env_steps"] = 2
        runners.submit_evaluation(scissors, [], 4, seed=0)
        os.kill(process_id, signal.SIGKILL)
        assert evaluate_agent(paper, 3) == (paper.identity, 3, (4, 0, 0))
