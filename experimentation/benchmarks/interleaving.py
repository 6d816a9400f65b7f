"""Interleaved timing with a process for each case, so that machine drift affects all equally."""

import contextlib
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from experimentation.benchmarks.timing import Iterate, measure_rate

Builder = Callable[[], contextlib.AbstractContextManager[Iterate]]

# In a case's process: its `Iterate`, and the resources to close at the end.
_iterate: Iterate
_cleanup = contextlib.ExitStack()


def run_interleaved_benchmark(
    builders: dict[str, Builder], repeats: int, seconds: float
) -> dict[str, list[float]]:
    """Time the cases alternately, and return each one's steps per second in each repeat.

    Args:
        builders: A picklable builder for each case, by name.
        repeats: The number of measurements of each case.
        seconds: The minimum duration of a measurement.
    """
    speeds: dict[str, list[float]] = {name: [] for name in builders}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["components.algorithm"])  # import once: it takes seconds
    with contextlib.ExitStack() as stack:
        processes = {}
        for name, builder in builders.items():
            process = ProcessPoolExecutor(1, context)
            processes[name] = stack.enter_context(process)
            stack.callback(process.submit, _close_case)
            process.submit(_build_case, builder).result()
        for _ in range(repeats):
            for name, process in processes.items():
                speeds[name].append(process.submit(_measure_speed, seconds).result())
    return speeds


def _build_case(builder: Builder) -> None:
    global _iterate
    _iterate = _cleanup.enter_context(builder())
    _measure_speed(0)  # warm up


def _measure_speed(seconds: float) -> float:
    return measure_rate(_iterate, seconds)


def _close_case() -> None:
    _cleanup.close()
