"""Acquires one server for each batch: a new one, or a running one that has no owner."""

import contextlib
import itertools
import socket
import sys
from collections.abc import Callable, Iterator

from footsiesgym.errors import ServerError
from footsiesgym.footsies.game import ports
from footsiesgym.footsies.game.connection import Connection, ServerLostError
from footsiesgym.footsies.game.protocol import messages
from footsiesgym.footsies.game.unity_builds import build_unity_command
from footsiesgym.footsies.server_config import ServerConfig
from footsiesgym.utils.paths import ROOT
from footsiesgym.utils.processes import ManagedProcess, wait_until
from footsiesgym.utils.sockets import is_loopback_host

START_SECONDS = 120.0  # the Unity build can take 40
# For a server that should already be running, but may be starting or restarting.
CONNECT_SECONDS, UNITY_CONNECT_SECONDS = 10.0, 60.0
PROBE_SECONDS = 2.0
RELEASE_SECONDS = 3.0  # for the ports of a process that has just been stopped
LAUNCH_ATTEMPTS = 3


class Server:
    """The connection to one server and the claim on its port, until `close`."""

    def __init__(self, config: ServerConfig, port: int, claim: socket.socket | None) -> None:
        self.port = port
        self.process: ManagedProcess | None = None
        self.connection = Connection(config.address, port, config.server_timeout)
        self._claim = claim

    @classmethod
    def claim(cls, config: ServerConfig, port: int) -> Server | None:
        """Claim the server on `port`, or return None if a process on this machine owns it."""
        if not is_loopback_host(config.host):
            return cls(config, port, None)
        return cls(config, port, claim) if (claim := ports.claim_port(port)) else None

    def release(self) -> None:
        """Release the claim, so that another process can take it."""
        if self._claim is not None:
            self._claim.close()

    def launch(self, command: list[str]) -> None:
        """Start the server's process with `command`, after stopping any previous one."""
        self._stop_process()
        try:
            # In ROOT, Python imports this copy of the package, whatever the user's directory.
            self.process = ManagedProcess([*command, "--port", str(self.port)], cwd=ROOT)
        except OSError as error:
            raise ServerError(f"Cannot start the game server {command[0]}: {error}") from None

    def is_responsive(self) -> bool:
        """Return whether the server replies within `PROBE_SECONDS`."""
        try:
            self.connection.call("IsReady", timeout=PROBE_SECONDS)
        except ServerLostError:
            return False
        return True

    def wait_until_listening(self) -> None:
        """Wait until the launched process replies. Raise `ServerError` if it exits or times out."""
        process = self.process
        assert process is not None
        if not wait_until(
            lambda: (
                process.get_exit_status() is not None
                or (process.is_listening_on(self.port) and self.is_responsive())
            ),
            START_SECONDS,
        ):
            raise ServerLostError(
                f"The game server on port {self.port} did not respond within {START_SECONDS:g} s."
            )
        if (status := process.get_exit_status()) is not None:
            raise ServerError(
                f"The game server on port {self.port} exited at start-up with status {status}. "
                f"Its stderr: {process.read_stderr_tail() or '(empty)'}"
            )

    def start_game(self) -> None:
        """Make the Unity build load its scene, which both services need."""
        self.connection.call("StartGame")
        self.wait_for("IsReady")

    def wait_for(self, method: str) -> None:
        """Poll the RPC named `method` until it returns true."""
        self.wait_until(
            lambda: messages.BoolValue.FromString(self.connection.call(method)).value,
            f"still returned false from {method}",
        )

    def wait_until(self, condition: Callable[[], bool], failure_description: str) -> None:
        """Poll `condition`, and raise `ServerLostError` if it is false after `START_SECONDS`."""
        if not wait_until(condition, START_SECONDS):
            raise ServerLostError(
                f"The game server at {self.connection.address} {failure_description} after "
                f"{START_SECONDS:g} s."
            )

    def close(self) -> None:
        """Close the connection, stop any launched process, and release the claim."""
        self.connection.close()
        self._stop_process()
        self.release()

    def _stop_process(self) -> None:
        if self.process is not None:
            self.process.stop()


def acquire_server(config: ServerConfig) -> Server:
    """Return a responsive server: a new one if `config.launch_binaries`, else a running one."""
    return launch_servers(config, 1)[0] if config.launch_binaries else _find_server(config)


def launch_servers(config: ServerConfig, count: int) -> list[Server]:
    """Start `count` servers in parallel on the lowest free ports, and wait until all reply."""
    command = build_server_command(config)
    ready: list[Server] = []
    with contextlib.ExitStack() as on_failure:
        for _ in range(LAUNCH_ATTEMPTS):
            starting = []
            for _ in range(count - len(ready)):
                starting.append(server := _claim_free_port(config))
                on_failure.callback(server.close)
                server.launch(command)
            ready += filter(_has_started, starting)
        if len(ready) < count:
            raise ServerError("Other programs keep binding the servers' ports. Set other ports.")
        on_failure.pop_all()
    return ready


def build_server_command(config: ServerConfig) -> list[str]:
    """Return the command that starts a server, without --port. It may download the Unity build."""
    if config.backend == "unity":
        return build_unity_command(config.platform, config.headless, config.binary_path)
    return [sys.executable, "-m", "footsiesgym.server"]


def _claim_unowned_servers(config: ServerConfig) -> Iterator[Server]:
    return filter(None, (Server.claim(config, port) for port in config.get_candidate_ports()))


def _claim_free_port(config: ServerConfig) -> Server:
    def try_once() -> Server | None:
        for server in _claim_unowned_servers(config):
            if ports.is_free(server.port):
                return server
            server.close()
        return None

    if server := wait_until(try_once, RELEASE_SECONDS):
        return server
    raise ServerError(
        f"No port is free for a game server among {config.describe_ports()}. Set other ports, "
        "or set launch_binaries=false to connect to servers that are running there."
    )


def _has_started(server: Server) -> bool:
    """Wait for `server`, and return False if another program bound its port during start-up."""
    try:
        server.wait_until_listening()
    except ServerError:
        server.close()
        if ports.is_free(server.port):
            raise
        return False
    return True


def _find_server(config: ServerConfig) -> Server:
    """Connect to an unowned server. Unless ports are listed, try only the first: never scan."""
    problem = ""

    def try_once() -> Server | None:
        nonlocal problem
        problem = f"{config.describe_ports()} already had an owner"
        is_listed = not isinstance(config.get_candidate_ports(), range)
        for server in itertools.islice(_claim_unowned_servers(config), None if is_listed else 1):
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(server.close)
                if server.is_responsive():
                    on_failure.pop_all()
                    return server
            problem = f"none responds at {server.connection.address}"
        return None

    timeout_seconds = UNITY_CONNECT_SECONDS if config.backend == "unity" else CONNECT_SECONDS
    if server := wait_until(try_once, timeout_seconds):
        return server
    raise ServerError(
        f"Too few {'evaluation' if config.evaluation else 'game'} servers are running: {problem}. "
        "Each env and each runner needs its own. Start more with `footsies pool start`, or set "
        "launch_binaries=true."
    )
