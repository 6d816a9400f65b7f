"""Child processes that cannot outlive their owner."""

import contextlib
import mmap
import os
import signal
import subprocess
import tempfile
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

from footsiesgym.errors import ServerError

# Kills its own process group at EOF on stdin, which means that the owner closed the pipe or died.
WATCHDOG_COMMAND = ["/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]
LOG_TAIL_BYTES = 2000
STOP_TIMEOUT_SECONDS = 10
POLL_SECONDS = 0.02

_managed_processes: weakref.WeakSet[ManagedProcess] = weakref.WeakSet()


class ManagedProcess:
    """Runs a program whose process tree ends when this object is collected or its process exits.

    The tree shares a process group with a watchdog, so Ctrl-C in a terminal reaches only the owner,
    which may still need the program during shutdown. Linux's parent-death signal would miss
    grandchildren, and fires when the thread that started the program ends.

    Args:
        command: the executable and its arguments.
        cwd: its working directory.
        variables: environment variables to add.
    """

    def __init__(
        self,
        command: Sequence[str],
        cwd: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        if not hasattr(os, "killpg"):
            raise ServerError(
                f"Launching {command[0]} needs process groups, which this system lacks. Start the "
                "server yourself and connect to it, or use an embedded game."
            )
        self._stderr_file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `stop`
        devnull = subprocess.DEVNULL
        self._watchdog = subprocess.Popen(
            WATCHDOG_COMMAND, stdin=subprocess.PIPE, stdout=devnull, stderr=devnull, process_group=0
        )
        _managed_processes.add(self)
        assert self._watchdog.stdin is not None
        self._close_watchdog_pipe = weakref.finalize(self, self._watchdog.stdin.close)
        self._processes = [self._watchdog]
        try:
            self._program = subprocess.Popen(
                command,
                cwd=cwd,
                env={**os.environ, **(variables or {})},
                stdin=devnull,
                stdout=devnull,
                stderr=self._stderr_file,
                process_group=self._watchdog.pid,
            )
        except BaseException:
            self.stop()
            raise
        self._processes.append(self._program)
        self.pid = self._program.pid

    def get_exit_status(self) -> int | None:
        """Return the program's exit status, or None while it runs."""
        return self._program.poll()

    def is_listening_on(self, port: int) -> bool:
        """Return whether this process tree, and not another process, listens on `port`."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return any(
                connection.status == psutil.CONN_LISTEN and connection.laddr.port == port
                for process in self._get_process_tree()
                for connection in process.net_connections("tcp")
            )
        return False

    def read_stderr_tail(self) -> str:
        """Return the end of the program's standard error output."""
        return read_log_tail(self._stderr_file)

    def stop(self) -> None:
        """Kill the process tree, and wait until it has released its ports."""
        if self._processes:
            descendants = self._get_process_tree()[1:]
            # The group id cannot be reused until the watchdog has been reaped.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
            for process in self._processes:
                process.wait()
            wait_until(lambda: not any(map(_is_alive, descendants)), STOP_TIMEOUT_SECONDS)
        self._release()

    def _get_process_tree(self) -> list[psutil.Process]:
        """Return the program's process, followed by its descendants."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self._processes[1:] and self.get_exit_status() is None:
                program = psutil.Process(self.pid)
                return [program, *program.children(recursive=True)]
        return []

    def _release(self) -> None:
        self._processes = []
        self._close_watchdog_pipe()
        self._stderr_file.close()


def read_log_tail(log: IO[bytes]) -> str:
    """Return the last `LOG_TAIL_BYTES` of `log`, decoded."""
    if not os.fstat(log.fileno()).st_size:
        return ""
    # A seek would also move the position at which the child process writes.
    with mmap.mmap(log.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content[-LOG_TAIL_BYTES:].decode(errors="replace").strip()


def wait_until(predicate: Callable[[], Any], timeout_seconds: float) -> Any:
    """Poll `predicate`, and return its first truthy result, or its last result on timeout."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return result


def _is_alive(process: psutil.Process) -> bool:
    """Return whether any thread still runs. An orphan stays a zombie if nothing reaps it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


def _release_all() -> None:
    """Release all programs in a forked child, which must neither keep them alive nor stop them."""
    for process in _managed_processes:
        process._release()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_release_all)
