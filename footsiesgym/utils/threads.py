"""Coarse-grained parallelism on a shared thread pool.

OpenMP's threads synchronize after every operation and spin while they wait, which on a loaded
machine wastes their time slices. These threads block instead, and synchronize once per call.
"""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor


def submit_task[Result](task: Callable[[], Result], thread_count: int) -> Future[Result]:
    """Queue `task` on the pool for `thread_count` threads, of which the caller is one.

    The future stays pending while no worker is available, so pass it to `run_if_pending` before
    waiting for it.
    """
    if thread_count > 1:
        try:
            return _get_executor(thread_count - 1).submit(task)
        except RuntimeError as error:
            if "shutdown" not in str(error):  # executors shut down when the main thread ends
                raise
    return Future()


def run_if_pending[Result](future: Future[Result], task: Callable[[], Result]) -> Future[Result]:
    """Return `future` if a worker has started its `task`. Otherwise run `task` in this thread."""
    if future.cancel():
        future = Future()
        try:
            future.set_result(task())
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            future.set_exception(error)
    return future


def parallel_map[Part, Result](
    function: Callable[[Part], Result], parts: Sequence[Part], thread_count: int
) -> list[Result]:
    """Return `function` of each part. Only code that releases the GIL runs in parallel.

    The caller runs the first part, then each part that no worker has started. So calls may be
    nested, and a busy worker delays nothing. All parts end before the first error is raised.
    """
    if thread_count == 1 or len(parts) <= 1:
        return [function(part) for part in parts]
    tasks = [functools.partial(function, part) for part in parts]
    futures = [Future(), *(submit_task(task, thread_count) for task in tasks[1:])]
    futures = list(map(run_if_pending, futures, tasks, strict=True))
    for future in futures:
        future.exception()  # waits without raising
    return [future.result() for future in futures]


def split_rows(row_count: int, thread_count: int, min_rows: int, alignment: int = 1) -> list[slice]:
    """Split the rows evenly into at most `thread_count` slices of about `min_rows` or more.

    Each slice starts at a multiple of `alignment`.
    """
    if (count := min(thread_count, row_count // min_rows)) <= 1:
        return [slice(0, row_count)]
    starts = [round(row_count * index / count / alignment) * alignment for index in range(count)]
    return list(itertools.starmap(slice, itertools.pairwise([*starts, row_count])))


@functools.cache
def _get_executor(worker_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count, thread_name_prefix="footsies-worker")


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_get_executor.cache_clear)  # a child inherits no threads
