"""Pools of real servers: their ports, their lifetimes, training on them, and the scripts."""

import contextlib
import gc
import json
import multiprocessing
import os
import shlex
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

import footsiesgym
from components.module_repository import ModuleRepository
from experimentation import train
from footsiesgym import ServerError, make_batch
from footsiesgym.footsies.game import pool, ports
from footsiesgym.footsies.server_config import ServerConfig
from footsiesgym.registry import WorkerContext
from footsiesgym.utils.processes import wait_until
from testing.support.helpers import (
    FOOTSIES,
    REPOSITORY,
    build_algorithm,
    create_small_config,
    find_server_ports,
    run_command,
    run_subprocess,
    wait_until_exited,
)

pytestmark = pytest.mark.fixed_ports

SMALL_RUN = [
    "experiment=footsies_quick",
    "model.hidden=[8]",
    "algorithm.games=16",
    "resources.threads=1",
    "logging.final_games=2",
]
SCRIPTS = REPOSITORY / "scripts"


def find_free_ports(candidates, count):
    return [port for port in candidates[:100] if ports.is_free(port)][:count]


def test_servers_use_lowest_free_ports_and_exit_on_close():
    bound_port, first, second = find_free_ports(ports.TRAINING_PORTS, 3)
    (evaluation_port,) = find_free_ports(ports.EVALUATION_PORTS, 1)
    with contextlib.ExitStack() as stack:
        stack.enter_context(socket.create_server(("127.0.0.1", bound_port), reuse_port=True))
        for evaluation in (False, False, True):
            stack.enter_context(make_batch("footsies", 2, backend="server", evaluation=evaluation))
        assert find_server_ports(psutil.Process()).keys() == {first, second, evaluation_port}
    assert not find_server_ports(psutil.Process())


def test_launch_skips_port_bound_during_start_up(monkeypatch):
    launch, blockers = pool.Server.launch, []

    def launch_on_bound_port(server, command):
        blockers.append(None if blockers else socket.create_server(("127.0.0.1", server.port)))
        launch(server, command)

    monkeypatch.setattr(pool.Server, "launch", launch_on_bound_port)
    with make_batch("footsies", 2, backend="server") as game, blockers[0]:
        assert game.server.port > blockers[0].getsockname()[1]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no license >&2; exit 3", "with status 3. Its stderr: no license"),
        ('sleep 1000 & echo $! > "$0.child"; wait', "did not respond within 0.5 s"),
    ],
)
def test_launch_failure_reports_cause_and_leaves_no_process(tmp_path, monkeypatch, script, message):
    monkeypatch.setattr(pool, "START_SECONDS", 0.5)
    (tmp_path / "game").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "game").chmod(0o755)
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(ServerError, match=message):
        make_batch("footsies", backend="unity", binary_path=str(tmp_path / "game"))
    assert set(psutil.Process().children(recursive=True)) <= before
    for child in tmp_path.glob("*.child"):
        with contextlib.suppress(psutil.NoSuchProcess):
            assert psutil.Process(int(child.read_text())).status() == psutil.STATUS_ZOMBIE


def test_server_exits_when_owner_is_killed_despite_live_fork():
    program = """
import os, sys, threading, footsiesgym
envs = []
thread = threading.Thread(target=lambda: envs.append(footsiesgym.make({"backend": "server"})))
thread.start(), thread.join()
envs[0].reset()
if os.fork():
    print(envs[0].step({"p1": 0, "p2": 0})[3]["p1"], flush=True)
sys.stdin.read()
os._exit(0)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", program], text=True, **pipes) as owner:
        assert owner.stdout.readline() == "False\n"
        (server,) = find_server_ports(owner).values()
        owner.kill()
        assert wait_until_exited([server])


def test_env_reports_abort_despite_fork_and_stops_server_when_collected():
    (port,) = find_free_ports(ports.TRAINING_PORTS, 1)
    env = footsiesgym.make({"port": port})
    env.reset()
    fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60], daemon=True)
    fork.start()
    find_server_ports(psutil.Process())[port].kill()
    *_, truncated, infos = env.step({"p1": 0, "p2": 0})
    fork.kill(), fork.join()
    assert (truncated["p1"], infos["p1"]) == (True, {"aborted": True})
    replacement = find_server_ports(psutil.Process())[port]
    del env
    gc.collect()
    assert wait_until_exited([replacement])


def test_worker_overrides_divide_ports_of_running_servers():
    config = ServerConfig(ports=(1, 2, 3), evaluation_ports=(4,), launch_binaries=False, host="far")

    def get_ports(**context):
        overrides = config.get_worker_overrides(WorkerContext(**context))
        return ServerConfig(**overrides).get_candidate_ports()

    assert [get_ports(evaluation=False, index=index, count=2) for index in (0, 1)] == [(1, 3), (2,)]
    assert get_ports(evaluation=True) == (4,)


def test_training_on_servers_matches_embedded_training(results_directory):
    def train_run(name, *overrides):
        assert run_command(train.main, "--experiment-name", name, *SMALL_RUN, *overrides) == 0
        return json.loads((results_directory / name / "result.json").read_text())

    first = "stop.env_steps=4096", "resources.runners=0"
    assert train_run("served", "env.backend=server", *first) == train_run("embedded", *first)
    assert not find_server_ports(psutil.Process())
    resumed = train_run("served", "env.backend=embedded", "stop.env_steps=4608")
    assert resumed["env_steps"] == 4608


def test_aborted_rounds_count_as_no_results():
    # No round can end in so few steps.
    run = create_small_config(
        "env.backend=server", "algorithm.steps=2", "self_play.scripted_share=1"
    )
    with build_algorithm(run) as algorithm:
        algorithm.train()
        (killed_server,) = find_server_ports(psutil.Process()).values()
        killed_server.kill()
        counts = algorithm.train()["env_runners"]
        assert (counts["num_env_steps_sampled"], counts["rounds"]["count"]) == (64, 0)
        assert {n for tally in counts["results"].values() for n in tally.values()} == {0}
        assert killed_server not in find_server_ports(psutil.Process()).values()


def test_concurrent_runs_use_distinct_ports_and_leave_no_server_after_signal():
    def start_run(name, *overrides):
        command = [FOOTSIES, "train", "--experiment-name", name, "env.backend=server", *SMALL_RUN]
        process = psutil.Popen(
            [*command, *overrides], stdout=subprocess.PIPE, text=True, process_group=0
        )
        stack.enter_context(process)
        stack.callback(lambda: process.poll() is None and process.kill())
        return process

    with contextlib.ExitStack() as stack:
        runs = [start_run(name, "resources.runners=0") for name in ("stopped", "killed")]
        for run in runs:
            next(line for line in run.stdout if "steps/s" in line)
        first, second = (find_server_ports(run) for run in runs)
        assert [sorted(port // 10_000 for port in run) for run in (first, second)] == [[4, 5]] * 2
        assert not first.keys() & second.keys()
        os.killpg(runs[0].pid, signal.SIGINT)
        runs[1].kill()
        assert "Stopped early" in runs[0].stdout.read()
        assert wait_until_exited([*first.values(), *second.values()])


@pytest.mark.slow
def test_pool_scripts_start_restart_and_stop_only_their_servers(capsys, monkeypatch, request):
    def find_server(port):
        listeners = (s for s in psutil.net_connections() if s.status == psutil.CONN_LISTEN)
        return next((psutil.Process(s.pid) for s in listeners if s.laddr.port == port), None)

    monkeypatch.setenv("PATH", f"{os.path.dirname(FOOTSIES)}:{os.environ['PATH']}")  # noqa: PTH120
    request.addfinalizer(lambda: run_subprocess(SCRIPTS / "stop_local_servers.sh"))
    with make_batch("footsies", 2, backend="server") as unrelated_batch:
        started = run_subprocess(SCRIPTS / "start_local_linux_servers.sh", "2", "2")
        (line,) = (line for line in started.stdout.splitlines() if "footsies train" in line)
        arguments = shlex.split(line)[2:]
        port_lists = [json.loads(word.split("=")[1]) for word in arguments if "ports=" in word]
        (first, second), evaluation = port_lists
        assert unrelated_batch.server.port < first < second
        assert all(map(find_server, [first, second, *evaluation]))

        (killed_server := find_server(first)).kill()
        assert wait_until(lambda: find_server(first) not in (None, killed_server), 60)
        limits = "stop.env_steps=2048", "logging.evaluation_seconds=0", "logging.evaluation_games=1"
        assert run_command(train.main, *arguments, *SMALL_RUN, *limits) == 0
        assert ModuleRepository().get("my-run").origin["env_steps"] == 2048
        assert (
            run_command(train.main, *arguments, "stop.env_steps=9999", "resources.runners=3") == 2
        )
        (error,) = (e for e in capsys.readouterr().err.splitlines() if e.startswith("Error"))
        assert "Too few servers: 3 runners need one each, but env.ports lists only 2" in error

        servers = [find_server(port) for port in (first, second, *evaluation)]
        assert str(second) in run_subprocess(SCRIPTS / "stop_local_servers.sh").stdout
        assert not any(server.is_running() for server in servers)
        unrelated_batch.reset()
        assert not unrelated_batch.step([[0, 0]] * 2).aborted.any()
    assert "No pool is running" in run_subprocess(SCRIPTS / "stop_local_servers.sh").stdout
    no_build = "--backend", "unity", "--binary-path", "missing"
    result = run_subprocess(SCRIPTS / "start_local_mac_servers.sh", "1", "0", *no_build)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


def test_train_reports_missing_evaluation_server_before_training(
    server_port, results_directory, capsys, monkeypatch
):
    monkeypatch.setattr(pool, "CONNECT_SECONDS", 0.1)
    overrides = (
        f"env.port={server_port}",
        f"env.evaluation_ports=[{server_port}]",
        "env.launch_binaries=false",
    )
    assert run_command(train.main, "--experiment-name", "short", "--debug", *overrides) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "Too few evaluation servers are running" in line
    assert not list(results_directory.rglob("*.safetensors"))
    make_batch(
        "footsies", port=server_port, launch_binaries=False
    ).close()  # the run has released it
