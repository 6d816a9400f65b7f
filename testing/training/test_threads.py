"""Tests that multithreaded code gives the same results as a single thread."""

import dataclasses
import os
import sys
import threading
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from components.distributed.resources import Hardware, plan_resources
from components.learning import learner
from footsiesgym import InputError, make_batch
from footsiesgym.utils.threads import parallel_map, split_rows
from models import policy
from testing.support.helpers import (
    build_algorithm,
    create_plan,
    create_small_config,
    get_learner_metric,
    get_local_learner,
    run_subprocess,
)


@given(st.integers(1, 5000), st.integers(1, 9), st.sampled_from([1, 64]))
def test_split_rows_covers_rows_once_with_aligned_slices(row_count, thread_count, alignment):
    parts = split_rows(row_count, thread_count, 256, alignment)
    assert [row for part in parts for row in range(row_count)[part]] == list(range(row_count))
    assert len(parts) == max(1, min(thread_count, row_count // 256))
    assert all(part.start % alignment == 0 and part.stop > part.start for part in parts)


def test_parallel_map_runs_concurrently_and_returns_results_and_errors():
    barrier = threading.Barrier(3, timeout=30)

    def divide(part):
        barrier.wait()
        return 6 // part

    assert parallel_map(divide, [1, 2, 3], 3) == [6, 3, 2]
    with pytest.raises(ZeroDivisionError):
        parallel_map(divide, [1, 0, 3], 3)


def test_parallel_map_runs_part_in_caller_if_worker_is_busy():
    barrier, released = threading.Barrier(3, timeout=30), threading.Event()

    def block(_):
        barrier.wait()
        released.wait(30)

    other_caller = threading.Thread(target=parallel_map, args=(block, [0, 1], 2))
    other_caller.start()
    barrier.wait()
    thread_ids = parallel_map(lambda _: threading.get_ident(), [0, 1], 2)
    released.set()
    other_caller.join()
    assert thread_ids == [threading.get_ident()] * 2


def test_parallel_map_supports_nested_calls():
    def sum_range(stop):
        return sum(parallel_map(abs, range(stop), 2))

    assert parallel_map(sum_range, [3, 4, 5], 2) == [3, 6, 10]


def test_parallel_map_finishes_all_parts_before_raising():
    finished = []

    def divide(part):
        time.sleep(0.05 * part)
        finished.append(6 // part)

    with pytest.raises(ZeroDivisionError):
        parallel_map(divide, [0, 1, 2], 2)
    assert sorted(finished) == [3, 6]


def test_parallel_map_propagates_keyboard_interrupt_without_waiting():
    barrier, released, finished = threading.Barrier(2, timeout=30), threading.Event(), []

    def interrupt_or_block(part):
        barrier.wait()
        if part == 0:
            raise KeyboardInterrupt
        finished.append(released.wait(30))

    with pytest.raises(KeyboardInterrupt):
        parallel_map(interrupt_or_block, [0, 1], 2)
    assert not finished
    released.set()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_parallel_map_works_after_fork_and_at_exit():
    program = """
import atexit, os, threading
from footsiesgym.utils.threads import parallel_map

def run_on_two_threads():
    barrier = threading.Barrier(2, timeout=30)
    print(sorted(parallel_map(lambda _: barrier.wait(), [0, 1], 2)), flush=True)

run_on_two_threads()
if os.fork() == 0:
    run_on_two_threads()
    os._exit(0)
os.wait()
atexit.register(lambda: print(parallel_map(abs, [0, -1], 2)))
"""
    assert run_subprocess(sys.executable, "-c", program).stdout.splitlines() == ["[0, 1]"] * 3


def test_engine_does_not_depend_on_thread_count():
    env_count, rng = 3100, np.random.default_rng(0)
    one, three = (make_batch("footsies", env_count, threads=n, max_t=30) for n in (1, 3))
    one.reset(), three.reset()
    for _ in range(70):
        actions, idle = rng.integers(6, size=(env_count, 2)), rng.random(env_count) < 0.1
        expected, step = one.step(actions, idle), three.step(actions, idle)
        for name in step.__slots__:
            np.testing.assert_equal(getattr(step, name), getattr(expected, name))

    actions[-1] = 6
    with pytest.raises(InputError, match="of env 3099"):
        three.step(actions)
    np.testing.assert_equal(three.get_state(), one.get_state())


def test_server_backend_rejects_threads():
    with pytest.raises(InputError, match="threads is for the embedded game"):
        make_batch("footsies", backend="server", threads=2)


def train_three_iterations(run, plan):
    """Return the policy lag of each iteration, and the checkpoint's tensors after the last."""
    with build_algorithm(run, plan=plan) as algorithm:
        lags = [get_learner_metric(algorithm.train(), "policy_lag") for _ in range(3)]
        return lags, algorithm.checkpoint().tensors


def test_async_sampling_runs_one_batch_ahead_and_is_deterministic():
    run = create_small_config("algorithm=appo", "resources.threads=2", "stop.env_steps=10000")
    plan = plan_resources(run, Hardware(cores=2, gpus=0))
    (lags, tensors), (_, repeated) = (train_three_iterations(run, plan) for _ in range(2))
    assert lags == [0, 1, 1]
    torch.testing.assert_close(tensors, repeated, rtol=0, atol=0)
    _, synchronous = train_three_iterations(
        run, dataclasses.replace(plan, use_async_sampling=False)
    )
    assert not torch.equal(tensors["weights/head.weight"], synchronous["weights/head.weight"])


def test_league_training_on_two_threads_is_deterministic(monkeypatch):
    monkeypatch.setattr(learner, "MIN_ROWS_PER_THREAD", 8)
    monkeypatch.setattr(policy, "MIN_ROWS_PER_THREAD", 8)
    run = create_small_config("self_play=league", "stop.env_steps=10000")
    plan = create_plan(threads=2)
    (_, tensors), (_, repeated) = (train_three_iterations(run, plan) for _ in range(2))
    torch.testing.assert_close(tensors, repeated, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "env"), [("model=mlp", None), ("model=lstm", None), ("model=lstm", {"name": "quiz"})]
)
def test_training_on_three_threads_matches_one_and_is_deterministic(monkeypatch, model, env):
    monkeypatch.setattr(learner, "MIN_ROWS_PER_THREAD", 8)
    sizes = "algorithm.games=12", "algorithm.minibatch=10000", "self_play.scripted_share=0"
    run = create_small_config(model, *sizes, "stop.env_steps=10000", env=env)
    one, three, repeated = (
        train_three_iterations(run, create_plan(threads=count))[1] for count in (1, 3, 3)
    )
    torch.testing.assert_close(three, one, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(three, repeated, rtol=0, atol=0)
    assert not torch.equal(three["weights/head.weight"], one["weights/head.weight"])


@pytest.mark.parametrize("model", ["model=mlp", "model=lstm model.memory=8"])
@pytest.mark.parametrize("algorithm_name", ["ppo", "appo"])
def test_objective_does_not_depend_on_the_thread_count(monkeypatch, algorithm_name, model):
    monkeypatch.setattr(learner, "MIN_ROWS_PER_THREAD", 8)
    sizes = "algorithm.games=13", "algorithm.minibatch=100", "algorithm.epochs=2"
    overrides = f"algorithm={algorithm_name}", *model.split(), *sizes, "algorithm.magnet_kl=0.1"
    run = create_small_config(*overrides, env={"name": "quiz", "point": 30})
    with build_algorithm(run) as one, build_algorithm(run, plan=create_plan(threads=3)) as three:
        fragments = [one.env_runner.sample()[0].clone() for _ in range(2)]
        expected, actual = (
            (algorithm.learners.update(fragments, 0, 0), algorithm.checkpoint().tensors)
            for algorithm in (one, three)
        )
        assert get_local_learner(three).trainers["focal_policy"].loss.value_loss_scale < 0.01
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    assert expected[1]["optimizer/step/head.bias"] > 4
    key = "optimizer/exp_avg/head.weight"  # which rounds differently only if the work was split
    assert not torch.equal(actual[1][key], expected[1][key])


@pytest.mark.parametrize("env", [None, {"name": "quiz"}])
def test_inference_on_three_threads_records_the_transitions_of_one(monkeypatch, env):
    monkeypatch.setattr(policy, "MIN_ROWS_PER_THREAD", 2)
    run = create_small_config(env=env)
    with build_algorithm(run) as one, build_algorithm(run, plan=create_plan(threads=3)) as three:
        expected, columns = (algorithm.env_runner.sample()[0].columns for algorithm in (one, three))
        network = three.get_module("focal_policy").network
    torch.testing.assert_close(columns, expected)
    outputs = network(columns)
    logits, mask = outputs["action_dist_inputs"], columns.get("action_mask")
    log_probs = network.create_distribution(logits, mask).log_prob(columns["actions"])
    torch.testing.assert_close(outputs["vf_preds"], columns["vf_preds"])
    torch.testing.assert_close(log_probs, columns["action_logp"])
