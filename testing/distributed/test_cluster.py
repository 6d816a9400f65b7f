"""A cluster of real Ray nodes. The trainer's node has no CPUs, and the others lack its files."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys

import psutil
import pytest
import ray
from ray._private import ray_constants

from components.distributed.cluster import join_cluster
from components.module_repository import ModuleRepository
from components.ray_internals import loopback_only
from experimentation import train
from footsiesgym import InputError
from testing.support.helpers import (
    REPOSITORY,
    build_algorithm,
    create_small_config,
    run_command,
    train_until,
)

UNSHARE_COMMAND = ["unshare", "--user", "--map-root-user", "--mount"]


@contextlib.contextmanager
def start_node(cpu_count, head_address=None, hidden_directory=None):
    """Yield the node's process, and its address if it is the head, otherwise its node ID."""
    arguments = str(cpu_count), *filter(None, [head_address])
    command = [sys.executable, "-m", "testing.support.ray_node", *arguments]
    if hidden_directory:
        mount_script = 'mount -t tmpfs none "$0" && exec "$@"'
        command = [*UNSHARE_COMMAND, "sh", "-c", mount_script, hidden_directory, *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen(command, text=True, cwd=REPOSITORY, **pipes) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            kill_process_tree(process)


def kill_process_tree(process):
    """Simulate a node failure. The raylet is killed first, or it would restart its children."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


@pytest.fixture
def head_address():
    # This cluster is on loopback, so a process that joins it must be too.
    with start_node(0) as (_, address), loopback_only():
        yield address
        ray.shutdown()


def test_train_runs_on_node_without_run_directory_or_custom_code(head_address, tmp_path, capsys):
    if (
        not shutil.which("unshare")
        or subprocess.run([*UNSHARE_COMMAND, "true"], check=False).returncode
    ):
        pytest.skip("This system cannot hide a directory from a process.")
    code = shutil.copy(REPOSITORY / "testing/support/own_code.py", tmp_path)
    arguments = [
        *("--experiment-name", "far", f"resources.address={head_address}", "stop.env_steps=30000"),
        *(f"env={code}:Parity", f"model={code}:Encoder", "algorithm.lr=0.01", "algorithm=appo"),
        *("resources.evaluation_runners=1", "logging.evaluation_seconds=0"),
    ]
    with start_node(2, head_address, hidden_directory=tmp_path):
        assert run_command(train.main, *arguments, "resources.runners=9") == 2
        assert "2 free CPUs, at most 2 on a node, but this run needs 10" in capsys.readouterr().err
        assert run_command(train.main, *arguments) == 0
        assert "1 runner, 1 evaluation runner" in capsys.readouterr().out

        join_cluster(head_address)
        assert len(ray.nodes()) == 2
        assert ray.get(ray.remote(lambda: list(tmp_path.iterdir())).remote()) == []
    actions = ModuleRepository().get("far", seed=0).act([0, 1, 2, 3] * 25, [True] * 100)
    assert (actions == [0, 1] * 50).mean() > 0.75


@pytest.mark.slow
def test_training_continues_after_node_failure_and_uses_new_node(head_address):
    def get_env_steps(result):
        return result["env_runners"]["num_env_steps_sampled"]

    run = create_small_config(f"resources.address={head_address}", "resources.runners=2")
    with (
        start_node(1, head_address) as (_, surviving_node_id),
        start_node(1, head_address) as (node_process, _),
        build_algorithm(run) as algorithm,
    ):
        assert get_env_steps(algorithm.train()) == 1024
        with pytest.raises(InputError, match="has 0 free CPUs"), build_algorithm(run):
            pass
        kill_process_tree(node_process)
        assert [get_env_steps(algorithm.train()) for _ in range(3)] == [512] * 3
        with start_node(1, head_address) as (_, new_node_id):
            train_until(algorithm, lambda result: get_env_steps(result) == 1024)
            node_ids = algorithm.env_runner_group.foreach_env_runner(
                lambda _: ray.get_runtime_context().get_node_id(), local_env_runner=False
            )
            assert set(node_ids) == {surviving_node_id, new_node_id}


def test_join_cluster_does_not_force_loopback(monkeypatch):
    monkeypatch.delenv(ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, raising=False)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    init_state = []

    def record_init(address, **options):
        is_loopback_forced = ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR in os.environ
        init_state.extend([address, ray_constants.ENABLE_RAY_CLUSTER, is_loopback_forced])

    monkeypatch.setattr(ray, "init", record_init)
    join_cluster("auto")
    assert init_state == ["auto", True, False]


@pytest.mark.parametrize(
    ("address", "message"),
    [("127.0.0.1:{}", "resources.address=null"), ("head", "HOST:PORT"), ("'ray://x'", "HOST:PORT")],
)
def test_train_rejects_invalid_address_before_writing(results_directory, capsys, address, message):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        override = f"resources.address={address.format(closed_socket.getsockname()[1])}"
        assert run_command(train.main, "--experiment-name", "lost", override) == 2
    assert message in capsys.readouterr().err
    assert not results_directory.exists()
