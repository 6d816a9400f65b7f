"""Runs `footsies serve` in a subprocess that cannot outlive its parent."""

import socket
import sys
from collections.abc import Mapping, Sequence

from footsiesgym.errors import ServerError
from footsiesgym.utils.processes import ManagedProcess, wait_until
from footsiesgym.utils.sockets import LOOPBACK, find_free_port, format_address

STARTUP_SECONDS = 120  # the first start compiles the game


class LocalServer:
    """Starts a server on a free loopback port, and waits until it responds at `url`.

    An OpenEnv client accepts it as its `provider`, and then stops it on closing.

    Args:
        arguments: the command-line arguments of `footsies serve`.
        variables: additional environment variables for the server.
    """

    def __init__(
        self, arguments: Sequence[str], variables: Mapping[str, str] | None = None
    ) -> None:
        port = find_free_port()
        self.url = f"http://{format_address(LOOPBACK, port)}"
        command = [sys.executable, "-P", "-m", "experimentation.serve", f"--port={port}"]
        self._process = process = ManagedProcess([*command, *arguments], variables=variables)
        wait_until(
            lambda: process.get_exit_status() is not None or _is_responding(port), STARTUP_SECONDS
        )
        if not process.is_listening_on(port):
            stderr = process.read_stderr_tail().removeprefix("Error: ")
            self.stop()
            raise ServerError(f"The OpenEnv server did not start. {stderr}")

    def stop(self) -> None:
        """Stop the server process."""
        self._process.stop()


def _is_responding(port: int) -> bool:
    """Return whether /health responds. The server listens only after its warm-up."""
    try:
        with socket.create_connection((LOOPBACK, port), timeout=1) as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            return bool(connection.recv(1))
    except OSError:
        return False
