"""The duration of each command's `--help`, and of its smallest job."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from experimentation.benchmarks.timing import Rows, compute_median_ratio, time_command
from footsiesgym.footsies.game.pool import acquire_server
from footsiesgym.footsies.server_config import ServerConfig

TITLE = "Commands, in seconds, and as multiples of the duration of `import torch`"
INPUT_ERROR_STATUS = 2
SMALLEST_JOBS = {
    "agents": "show champion",
    "train": "--experiment-name run --debug",
    "evaluate": "champion random --games 2",
    "exploit": "champion --steps 1 --attempts 1 --games 2",
    "compare": "default --seeds 1 --steps 1 --attempts 0 --games 2",
    "play": "champion cpu --wins 1 --seed 0 --record {root}/match.replay",
    "export": "champion {root}/agent.onnx",
    "q-agent": "train {root}/table.json --episodes 1",
}
COMPILED_GAMES = ("footsies", "crossy_road", "polyterra", "tee_arena")
Job = Callable[[str], float]  # takes an empty directory, and returns its duration in seconds


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each command, and for each game's first run."""
    jobs: dict[str, Job] = {
        name: _create_command_job(name, job) for name, job in SMALLEST_JOBS.items()
    }
    jobs |= {"serve": _time_serve, "server": _time_server, "pool": _time_pool}
    jobs["train, a misspelt key"] = _create_command_job(
        "train", "--experiment-name run sede=1", INPUT_ERROR_STATUS
    )
    if options.quick:
        return [_measure_job("agents", jobs["agents"], 1)]
    first_runs = {
        f"train env={game}, the first time": _create_first_run_job(game) for game in COMPILED_GAMES
    }
    rows = [_measure_job(name, job, 3) for name, job in jobs.items()]
    return rows + [_measure_job(name, job, 1) for name, job in first_runs.items()]


def _measure_job(name: str, job: Job, repeats: int) -> dict[str, Any]:
    timings = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as root:
            command = name.replace(",", " ").split()[0]
            timings.append((time_command(root, command, "--help"), job(root), _time_torch_import()))
    help_seconds, job_seconds, import_seconds = zip(*timings, strict=True)
    return {
        "command": name,
        "--help": statistics.median(help_seconds),
        "seconds": statistics.median(job_seconds),
        "imports of torch": compute_median_ratio(job_seconds, import_seconds),
    }


def _create_command_job(name: str, arguments: str, status: int = 0) -> Job:
    def job(root: str) -> float:
        tokens = (token.format(root=root) for token in arguments.split())
        return time_command(root, name, *tokens, status=status)

    return job


def _create_first_run_job(game: str) -> Job:
    """Return a training job that starts with an empty Numba cache."""
    run = "train", *SMALLEST_JOBS["train"].split(), f"env={game}"
    return lambda root: time_command(root, *run, NUMBA_CACHE_DIR=f"{root}/.numba")


def _time_torch_import() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-P", "-c", "import torch"], check=True)
    return time.perf_counter() - start


def _time_serve(root: str) -> float:
    from footsiesgym.adapters.openenv.launcher import LocalServer  # an optional dependency

    start, server = time.perf_counter(), LocalServer(["footsies"])
    seconds = time.perf_counter() - start
    server.stop()
    return seconds


def _time_server(root: str) -> float:
    start = time.perf_counter()
    with contextlib.closing(acquire_server(ServerConfig(backend="server"))):
        return time.perf_counter() - start


def _time_pool(root: str) -> float:
    try:
        return time_command(root, "pool", "start", "1", "0")
    finally:
        time_command(root, "pool", "stop")
