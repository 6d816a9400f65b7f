"""The clock of a run's time limit and schedules. It pauses while this process compiles.

Kernels compile on first use, which for an opponent or an evaluation can be at any time in a run.
Pausing covers all of them, users' too, without warm-up steps that would change a seeded run.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import event

COMPILATION_MESSAGE = (
    "Compiling kernels, which are cached for later runs. This does not count as training time."
)


class PausableClock(event.Listener):
    """A clock that also pauses during the Numba events that it listens to. Pauses can overlap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pause_depth = 0
        self._pause_start_time = self.paused_seconds = 0.0

    def get_time(self) -> float:
        """Return the time in seconds from an arbitrary origin, excluding all pauses."""
        with self._lock:
            now = self._pause_start_time if self._pause_depth else time.monotonic()
            return now - self.paused_seconds

    def exclude_seconds(self, seconds: float) -> None:
        """Count `seconds` that were just spent waiting for a paused worker as a pause."""
        with self._lock:
            self.paused_seconds += seconds

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        """Stop the clock within this context."""
        self.on_start(None)
        try:
            yield
        finally:
            self.on_end(None)

    def on_start(self, _: Any) -> None:
        with self._lock:
            if not self._pause_depth:
                self._pause_start_time = time.monotonic()
            self._pause_depth += 1

    def on_end(self, _: Any) -> None:
        with self._lock:
            self._pause_depth -= 1
            if not self._pause_depth:
                self.paused_seconds += time.monotonic() - self._pause_start_time


class _CompilationReporter(event.Listener):
    _has_reported = False

    def on_start(self, _: Any) -> None:
        if not self._has_reported:
            self._has_reported = True
            print(COMPILATION_MESSAGE, flush=True)

    def on_end(self, _: Any) -> None:
        pass


def measure_pauses[Result](
    function: Callable[..., Result], *arguments: Any
) -> tuple[Result, float]:
    """Return `function(*arguments)`, and the seconds for which it paused `TRAINING_CLOCK`."""
    initial_seconds = TRAINING_CLOCK.paused_seconds
    return function(*arguments), TRAINING_CLOCK.paused_seconds - initial_seconds


def report_compilation() -> contextlib.AbstractContextManager[Any]:
    """Return a context in which the first kernel that is not in the cache prints a message."""
    return event.install_listener("numba:compile", _CompilationReporter())


TRAINING_CLOCK = PausableClock()
# Numba holds this lock while it compiles a kernel, or loads one from its cache.
event.register("numba:compiler_lock", TRAINING_CLOCK)
