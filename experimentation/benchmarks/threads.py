"""The engine's scaling with threads, and training speed under CPU contention."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from components.distributed.cluster import count_usable_cores
from experimentation.benchmarks.baselines.builders import (
    get_timing,
    load_pure_self_play,
    open_plain_loop,
    open_trainer,
)
from experimentation.benchmarks.games import create_batch_stepper
from experimentation.benchmarks.interleaving import Builder, run_interleaved_benchmark
from experimentation.benchmarks.timing import Iterate, Rows, compute_median_ratio, wrap_with_count

TITLE = "The engine on all cores against one, and training on a busy machine against an idle one"
# Keeps one core busy until its stdin is closed.
BUSY_LOOP_COMMAND = [
    sys.executable,
    "-S",
    "-c",
    "import select\nwhile not select.select([0], [], [], 0)[0]: pass",
]


def measure(options: argparse.Namespace) -> Rows:
    """Return the engine's rows, then a row for each trainer and number of busy processes."""
    return [*_measure_engine(options), *_measure_contention(options)]


def _measure_engine(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    core_count, (repeats, seconds) = count_usable_cores(), get_timing(options)
    for env_count in (2048,) if options.quick else (4096, 16_384, 100_000):
        builders: dict[str, Builder] = {
            "one": partial(_open_engine, env_count, 1),
            "all": partial(_open_engine, env_count, core_count),
        }
        speeds = run_interleaved_benchmark(builders, repeats, seconds / 6)
        yield _create_row(
            f"engine, {env_count:,} games, {core_count} threads", speeds["all"], speeds["one"]
        )


def _measure_contention(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    core_count, (repeats, seconds) = count_usable_cores(), get_timing(options)
    run = load_pure_self_play(options)
    loads = [1] if options.quick else sorted({1, core_count})
    for name, trainer in (("footsiesgym", open_trainer), ("plain loop", open_plain_loop)):
        builders: dict[str, Builder] = {
            str(load): partial(_open_under_load, load, partial(trainer, run), seconds / 2)
            for load in (0, *loads)
        }
        speeds = run_interleaved_benchmark(builders, (repeats + 1) // 2, 0)
        for load in loads:
            yield _create_row(f"{name}, busy processes: {load}", speeds[str(load)], speeds["0"])


def _create_row(case: str, speeds: list[float], baseline: list[float]) -> dict[str, Any]:
    return {
        "case": case,
        "steps/s": statistics.median(speeds),
        "ratio": compute_median_ratio(speeds, baseline),
    }


@contextlib.contextmanager
def _open_engine(env_count: int, threads: int) -> Iterator[Iterate]:
    step = create_batch_stepper(env_count, threads=threads)
    for _ in range(100):  # desynchronize the envs' episodes
        step()
    yield wrap_with_count(step, env_count)


@contextlib.contextmanager
def _open_under_load(load: int, builder: Builder, seconds: float) -> Iterator[Iterate]:
    """Yield a function that trains for `seconds`, while `load` other processes busy-loop."""

    def iterate_under_load() -> int:
        with contextlib.ExitStack() as stack:
            for _ in range(load):
                stack.enter_context(subprocess.Popen(BUSY_LOOP_COMMAND, stdin=subprocess.PIPE))
            deadline, steps = time.perf_counter() + seconds, iterate()
            while time.perf_counter() < deadline:
                steps += iterate()
            return steps

    with builder() as iterate:
        yield iterate_under_load
