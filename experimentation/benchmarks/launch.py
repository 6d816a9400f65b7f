"""The start-up time and memory of `footsies train`, measured from another process."""

import argparse
import contextlib
import os
import statistics
import subprocess
import tempfile
import threading
import time

import psutil

from experimentation.benchmarks.baselines.builders import get_overrides
from experimentation.benchmarks.timing import Rows, build_command_line

TITLE = "Start-up and memory, with the quick recipe, the benchmark's network and a warm Numba cache"
MEGABYTE = 1e6


def measure(options: argparse.Namespace) -> Rows:
    """Return rows for the start-up time and the resident memory."""
    overrides = [*get_overrides(options), *options.set]
    if options.quick:
        overrides += ["stop.minutes=0.02", "logging.final_games=2"]
    else:
        watch_training_run([*overrides, "stop.env_steps=1"])  # fills the caches
    start_seconds, memory = watch_training_run(overrides)
    quarter = max(1, len(memory) // 4)
    metrics = {
        "seconds until the first iteration is done": start_seconds,
        "peak memory, MB": max(memory),
        "median memory in the second quarter, MB": statistics.median(memory[quarter:][:quarter]),
        "median memory in the last quarter, MB": statistics.median(memory[-quarter:]),
    }
    return [{"figure": name, "value": value} for name, value in metrics.items()]


def watch_training_run(overrides: list[str]) -> tuple[float, list[float]]:
    """Run `footsies train`, and return its seconds to the first progress line and its memory.

    The memory is a list of resident sizes in MB, sampled from that line until the process exits.
    """
    command = build_command_line("train", "--experiment-name", "run")
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"FOOTSIES_RESULTS_DIR": directory}
        start = time.perf_counter()
        with psutil.Popen(
            command + overrides, stdout=subprocess.PIPE, env=environment, text=True
        ) as process:
            next((line for line in process.stdout if "steps/s" in line), None)
            start_seconds = time.perf_counter() - start
            memory = []
            # Drain the pipe, or the process would block on writing.
            threading.Thread(target=process.stdout.read, daemon=True).start()
            while process.poll() is None:
                memory.append(_get_resident_bytes(process) / MEGABYTE)
                time.sleep(0.25)
        if process.returncode:
            raise RuntimeError(f"The training run exited with status {process.returncode}.")
    return start_seconds, memory


def _get_resident_bytes(trainer: psutil.Process) -> int:
    """Sum over the trainer and Ray's processes. A shared page counts once per process."""
    total = 0
    for process in (trainer, *trainer.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total
