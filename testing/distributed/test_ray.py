"""Tests on real Ray: its listening addresses, and the private APIs that we rely on."""

import contextlib
import inspect
import os
import subprocess
import sys

import psutil
import pytest
import ray
import torch
from ray._common.usage import usage_lib
from ray._private import auto_init_hook, ray_constants, services

from components.algorithm import SelfPlay, SelfPlayConfig
from components.ray_internals import start_ray
from footsiesgym import make_batch
from footsiesgym.utils.processes import wait_until
from testing.support.helpers import build_algorithm, create_small_config, run_subprocess


def test_single_process_training_creates_no_directory_and_requests_no_external_address(tmp_path):
    program = """
import sys, pathlib, ray, ray._private.services as services
from testing.support.helpers import create_small_config, train_until_done
services.node_ip_address_from_perspective = lambda *_: sys.exit("requested an external address")
train_until_done(create_small_config("stop.env_steps=1"))
print(ray.is_initialized(), (pathlib.Path.home() / "ray_results").exists())
"""
    process = run_subprocess(
        sys.executable, "-c", program, env={"HOME": str(tmp_path), "RAY_ENABLE_AUTO_CONNECT": "0"}
    )
    assert process.stdout == "False False\n"
    assert "WARNING" not in process.stderr


def test_start_ray_uses_loopback_and_disables_usage_stats(monkeypatch):
    """Uses a mock, since real sockets prove nothing on a machine with no external address."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda *_: "192.0.2.1")
    init_state = {}

    def record_init(address, **options):
        init_state["cluster"], init_state["node"] = address, ray.util.get_node_ip_address()
        init_state["reports usage"] = usage_lib.usage_stats_enabled()
        init_state["workers listen externally"] = ray_constants.env_bool(
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", True
        )

    monkeypatch.setattr(ray, "init", record_init)
    start_ray()
    assert list(init_state.values()) == ["local", "127.0.0.1", False, False]
    assert ray.util.get_node_ip_address() == "192.0.2.1"


def test_no_grpc_thread_runs_between_the_fork_and_exec_of_rays_processes(server_port):
    def print_thread_count():
        os.write(1, str(psutil.Process().num_threads()).encode())

    with make_batch("footsies", backend="server", launch_binaries=False, port=server_port) as env:
        env.reset()
        assert subprocess.check_output(["true"], preexec_fn=print_thread_count) == b"1"


def test_rllib_does_not_sync_env_runner_states(monkeypatch):
    algorithm = SelfPlay(SelfPlayConfig().for_run(create_small_config()))
    syncs = []
    monkeypatch.setattr(
        algorithm.env_runner_group, "sync_env_runner_states", lambda **_: syncs.append(1)
    )
    algorithm.train()
    assert not syncs


class RayInitCalled(BaseException):
    """Not an `Exception`, which RLlib would catch. Its argument is the address."""


@pytest.fixture
def intercept_ray_init(monkeypatch):
    """Enable Ray's automatic start, as users have it, with a `ray.init` that only raises."""

    def raise_init_called(address=None, **_):
        raise RayInitCalled(address)

    monkeypatch.setattr(ray, "init", raise_init_called)
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)


@pytest.mark.usefixtures("intercept_ray_init")
def test_evaluating_and_syncing_weights_need_no_ray_and_do_not_affect_training():
    run = create_small_config("logging.final_games=6", "stop.env_steps=9999", env={"name": "quiz"})
    with build_algorithm(run) as algorithm, build_algorithm(run) as reference:
        algorithm.train(), reference.train()
        result, agent = algorithm.evaluate(), algorithm.snapshot("latest")
        assert (result["identity"], result["env_steps"]) == (agent.identity, 1024)
        assert sum(result["tallies"]["right"].values()) == 6

        algorithm.env_runner_group.sync_weights(
            from_worker_or_learner_group=algorithm.learner_group
        )
        torch.testing.assert_close(
            algorithm.get_module("focal_policy").network.export_weights(), agent.weights
        )
        algorithm.train(), reference.train()
        assert algorithm.snapshot("next").identity == reference.snapshot("next").identity


@pytest.mark.usefixtures("intercept_ray_init")
def test_no_public_method_without_required_arguments_starts_ray(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    called_names = set()
    with build_algorithm(
        create_small_config("logging.final_games=2", env={"name": "quiz"})
    ) as algorithm:
        config = algorithm.config.copy(copy_frozen=False)
        for target in (algorithm, config, algorithm.env_runner_group, algorithm.learner_group):
            for name, _ in inspect.getmembers(type(target), inspect.isroutine):
                if not name.startswith("_") and name not in ("stop", "cleanup", "shutdown"):
                    with contextlib.suppress(Exception):  # of the old API stack, or needs arguments
                        getattr(target, name)()
                        called_names.add(name)
    assert {"evaluate", "save", "save_to_path", "build_algo", "get_weights"} <= called_names


@pytest.mark.usefixtures("intercept_ray_init")
def test_methods_that_create_actors_start_ray_through_start_ray():
    with build_algorithm(create_small_config(env={"name": "quiz"})) as algorithm:
        with pytest.raises(RayInitCalled, match="local"):
            algorithm.env_runner_group.add_workers(1)
        spec = algorithm.config.get_multi_rl_module_spec(spaces=algorithm.env_runner.get_spaces())
    config = SelfPlayConfig().for_run(
        create_small_config("resources.learners=1", env={"name": "quiz"})
    )
    with pytest.raises(RayInitCalled, match="local"):
        config.build_learner_group(rl_module_spec=spec)


def test_ray_processes_exit_when_driver_is_killed():
    program = """
import ray, sys
from components.ray_internals import start_ray
start_ray(num_cpus=1)
print(ray.get(ray.remote(lambda: "ready").remote()), flush=True)
sys.stdin.read()
"""

    def list_survivors():
        survivors = []
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    survivors.append(process)
        return survivors

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as driver:
        try:
            assert "ready\n" in driver.stdout
            descendants = psutil.Process(driver.pid).children(recursive=True)
            assert any("agent" in " ".join(child.cmdline()).lower() for child in descendants)
        finally:
            driver.kill()
    assert wait_until(lambda: not list_survivors(), 15), list_survivors()
