"""Process-wide settings: signal handlers and garbage collection."""

import atexit
import contextlib
import gc
import signal
import sys
from collections.abc import Callable, Iterator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def handle_stop_signals(request_stop: Callable[[], None]) -> Iterator[None]:
    """Call `request_stop` on the first SIGINT or SIGTERM. A second gets the previous handler."""
    previous_handlers = {signum: signal.getsignal(signum) for signum in STOP_SIGNALS}

    def restore_handlers() -> None:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)

    def handle_signal(*_: object) -> None:
        restore_handlers()
        request_stop()

    for signum in STOP_SIGNALS:
        signal.signal(signum, handle_signal)
    try:
        yield
    finally:
        restore_handlers()


@contextlib.contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM within this context."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextlib.contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Exclude the modules imported in this context from garbage collection, now and at exit.

    torch and Ray create a million long-lived objects, and traversing them takes seconds.
    """
    module_count, was_enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > module_count:
            gc.freeze()
        if was_enabled:
            gc.enable()


@atexit.register
def _unfreeze_for_triton() -> None:
    """Prevent triton, which parts of torch import, from reporting frozen objects as leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()
