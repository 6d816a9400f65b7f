"""Timing utilities. Measurements are interleaved, so that machine drift cancels in a ratio."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

PAGE_BYTES = 4096
Iterate = Callable[[], int]  # runs one iteration, and returns its count, such as env steps
Rows = list[dict[str, Any]]  # a table: each row maps column names to values


def measure_rate(iterate: Iterate, seconds: float) -> float:
    """Return `iterate`'s count per second, over at least `seconds` and until it is nonzero."""
    start, count = time.perf_counter(), 0
    while not count or time.perf_counter() - start < seconds:
        count += iterate()
    return count / (time.perf_counter() - start)


def wrap_with_count(function: Callable[[], Any], count: int = 1) -> Iterate:
    """Return an `Iterate` that calls `function` and returns `count`."""

    def iterate() -> int:
        function()
        return count

    return iterate


def measure_interleaved(
    cases: Mapping[str, Iterate], repeats: int, seconds: float
) -> dict[str, list[float]]:
    """Time `cases` alternately in this process, and return each one's rate in each repeat."""
    rates = [[measure_rate(iterate, seconds) for iterate in cases.values()] for _ in range(repeats)]
    return {name: [row[index] for row in rates] for index, name in enumerate(cases)}


def compute_median_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """Return the median of the elementwise ratios."""
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def compare_speeds(speeds: dict[str, list[float]], name_column: str, rate_column: str) -> Rows:
    """Return a row for each case, with its median rate and its median ratio to the first case."""
    baseline = next(iter(speeds.values()))
    return [
        {
            name_column: name,
            rate_column: statistics.median(rates),
            "ratio": compute_median_ratio(rates, baseline),
        }
        for name, rates in speeds.items()
    ]


def allocate_copy_target(source: np.ndarray) -> np.ndarray:
    """Return an array like `source`, offset from it by half a page.

    Some CPUs copy far more slowly if the two page offsets differ by only a few bytes.
    """
    buffer = np.ones(source.nbytes + PAGE_BYTES, np.uint8)
    start = (source.ctypes.data + PAGE_BYTES // 2 - buffer.ctypes.data) % PAGE_BYTES
    return buffer[start : start + source.nbytes].view(source.dtype).reshape(source.shape)


def build_command_line(command: str, *arguments: str) -> list[str]:
    """Return the arguments that run `footsies COMMAND` in this interpreter."""
    main = "from experimentation.cli import main; main()"
    return [sys.executable, "-P", "-u", "-c", main, command, *arguments]


def time_command(root: str, *command: str, status: int = 0, **variables: str) -> float:
    """Run a `footsies` command, and return its duration in seconds.

    Args:
        root: The directory for its results and its cache.
        command: Its name and arguments.
        status: The expected exit status. Any other raises `RuntimeError`.
        variables: Additional environment variables.
    """
    directories = {"FOOTSIES_RESULTS_DIR": root, "FOOTSIES_CACHE_DIR": f"{root}/.cache"}
    start = time.perf_counter()
    process = subprocess.run(
        build_command_line(*command),
        env=os.environ | directories | variables,
        capture_output=True,
        text=True,
    )
    if process.returncode != status:
        raise RuntimeError(f"{command} exited with status {process.returncode}: {process.stderr}")
    return time.perf_counter() - start
