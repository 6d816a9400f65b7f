"""One Unity player or Editor, and the gRPC server that it calls. Every wait has a timeout."""

import queue
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from footsiesgym.errors import ServerError
from footsiesgym.unity.executables import build_player_command
from footsiesgym.unity.protocol import (
    MAX_MESSAGE_BYTES,
    METHOD,
    SERVICE,
    STATUS_CLOSE,
    STATUS_OK,
    messages,
)
from footsiesgym.unity.settings import PlayerConfig
from footsiesgym.utils.processes import ManagedProcess, read_log_tail, wait_until
from footsiesgym.utils.sockets import LOOPBACK, format_address

POLL_SECONDS = 0.1  # between checks that the player is still running
EXIT_TIMEOUT_SECONDS = 2
CLOSE_MESSAGE = messages.Message(header={"status": STATUS_CLOSE}).SerializeToString()


class Connection:
    """Launches a player, or waits for the Editor. Call `receive` and `send` alternately.

    Unity is the gRPC client: `receive` returns its request, and `send` replies to it.
    """

    def __init__(self, config: PlayerConfig) -> None:
        self._config = config
        self._name = "The Unity Editor" if config.editor else f"The player of {config.env_id}"
        command = None if config.editor else build_player_command(config)
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        server, port = _start_server(self._requests, self._replies, config)
        self._server_finalizer = weakref.finalize(self, _stop_server, server, self._replies)
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115 - closed by `close`
        self._process: ManagedProcess | None = None
        self._is_awaiting_reply = self._has_connected = False
        if command is None:
            print(f"Waiting on port {port}. Press Play in the Unity Editor.", file=sys.stderr)
        else:
            self._launch_player(command, port)

    def send(self, message: Any) -> None:
        """Reply to the player's pending request with a `Message`."""
        message.header.status = STATUS_OK
        self._is_awaiting_reply = False
        self._replies.put(message.SerializeToString())

    def receive(self) -> Any:
        """Wait for the player's next request, and return its `Output` message."""
        try:
            message = messages.Message.FromString(self._wait_for_request())
        except DecodeError:
            raise self.abort("sent a message that is not in the ML-Agents format") from None
        self._is_awaiting_reply = self._has_connected = True
        if message.header.status != STATUS_OK:
            raise self.abort(f"has quit. {message.header.text}")
        return message.output

    def abort(self, cause: str) -> ServerError:
        """Stop the player, and return an error with `cause` and the tail of the player's log."""
        stderr_tail = self._process.read_stderr_tail() if self._process else ""
        log_tails = read_log_tail(self._log), stderr_tail
        self.close()
        log_text = "\n".join(filter(None, log_tails))
        suffix = f" The end of its log:\n{log_text}" if log_text else ""
        return ServerError(f"{self._name} {cause.rstrip('. ')}.{suffix}")

    def close(self) -> None:
        """Stop the server and the player. A player that awaits a reply gets time to exit."""
        self._server_finalizer()
        if (process := self._process) is not None:
            self._process = None
            timeout = EXIT_TIMEOUT_SECONDS * self._is_awaiting_reply
            wait_until(lambda: process.get_exit_status() is not None, timeout)
            process.stop()
        self._log.close()

    def _launch_player(self, command: list[str], port: int) -> None:
        flags = ["--mlagents-port", str(port)]
        flags += ["-nographics", "-batchmode"] * bool(self._config.no_graphics)
        flags += ["-logFile", self._log.name] * ("-logfile" not in map(str.lower, command))
        try:
            self._process = ManagedProcess([*command, *flags])
        except OSError as error:
            raise self.abort(
                f"cannot be run: {error}. It must be built for this system, and be executable "
                "(chmod +x)"
            ) from None

    def _wait_for_request(self) -> bytes:
        if not self._server_finalizer.alive:
            raise ServerError(f"{self._name} was closed. Reset with a seed, or create a new env.")
        deadline = time.monotonic() + self._config.timeout
        while True:
            try:
                return self._requests.get(timeout=POLL_SECONDS)
            except queue.Empty:
                pass
            if self._process and (status := self._process.get_exit_status()) is not None:
                raise self.abort(f"exited with code {status}")
            if time.monotonic() > deadline:
                raise self.abort(
                    f"did not {'respond' if self._has_connected else 'connect'} within "
                    f"{self._config.timeout:g} s. Its agents' Behavior Type must be Default. "
                    "If it is only slow, raise timeout"
                )


class _DaemonExecutor(Executor):
    """Runs tasks on one daemon thread. A blocked `ThreadPoolExecutor` would block Python's exit."""

    def __init__(self) -> None:
        tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._tasks = tasks
        weakref.finalize(self, tasks.put, None)
        threading.Thread(target=_run_tasks, args=(tasks,), daemon=True).start()

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks.put(lambda: future.set_result(function(*args, **kwargs)))
        return future


def _run_tasks(tasks: queue.SimpleQueue[Any]) -> None:
    for task in iter(tasks.get, None):
        task()


def _start_server(requests: Any, replies: Any, config: PlayerConfig) -> tuple[grpc.Server, int]:
    def handle_exchange(request: bytes, _: Any) -> bytes:
        requests.put(request)
        if (reply := replies.get()) is CLOSE_MESSAGE:
            replies.put(CLOSE_MESSAGE)  # for any later call
        return reply

    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
    server = grpc.server(_DaemonExecutor(), options=options)
    handlers = {METHOD: grpc.unary_unary_rpc_method_handler(handle_exchange)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    address = format_address(LOOPBACK, config.editor_port if config.editor else 0)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise ServerError(
            f"Port {config.editor_port} is in use. The Editor runs one env, for one trainer and "
            "no evaluation: use experiment=unity_editor, or a built player."
        ) from None
    server.start()
    return server, port


def _stop_server(server: grpc.Server, replies: Any) -> None:
    replies.put(CLOSE_MESSAGE)
    stop_event = server.stop(grace=POLL_SECONDS) if threading.main_thread().is_alive() else None
    if stop_event is not None:
        stop_event.wait(EXIT_TIMEOUT_SECONDS)
