"""Listening TCP sockets, with errors that give the cause and the fix."""

import ipaddress
import os
import socket
from typing import Annotated

from footsiesgym.errors import InputError
from footsiesgym.utils.validation import Range

LOOPBACK = "127.0.0.1"
Port = Annotated[int, Range(1, 65535)]
# Together they detect an unreachable peer within 25 s. No platform but Linux has them all.
KEEPALIVE_OPTIONS = {
    "TCP_KEEPIDLE": 10,  # seconds
    "TCP_KEEPALIVE": 10,  # its name on macOS
    "TCP_KEEPINTVL": 5,  # seconds
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 25_000,  # milliseconds
}


def is_loopback_host(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback address. It makes no DNS query."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def format_address(host: str, port: int) -> str:
    """Return "host:port", with an IPv6 host in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def create_listener(host: str, port: int) -> socket.socket:
    """Listen on one address of `host`, preferring IPv4. Port 0 selects a free port."""
    return start_listening(bind_socket(host, port))


def bind_socket(host: str, port: int) -> socket.socket:
    """Return a bound socket, which refuses clients until `start_listening`."""
    Range(0, 65535).check(port, "--port")
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses, key=lambda entry: entry[0])
        with socket.socket(family) as bound:
            # On Windows, SO_REUSEADDR would share a port that is in use.
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            if family == socket.AF_INET6:
                bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
            bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # connections inherit it
            bound.bind(address)
            return socket.socket(fileno=bound.detach())
    except (OSError, UnicodeError) as error:
        raise make_listen_error(host, port, error) from None


def start_listening(bound: socket.socket) -> socket.socket:
    """Make the socket `bound` accept connections, and return it."""
    try:
        bound.listen()
    except OSError as error:  # another server has started to listen there since the bind
        host, port, *_ = bound.getsockname()
        bound.close()
        raise make_listen_error(host, port, error) from None
    return bound


def enable_keepalive(listener: socket.socket) -> None:
    """Make each connection that `listener` accepts close if its peer's machine stops answering."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, value in KEEPALIVE_OPTIONS.items():
        if hasattr(socket, name):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def find_free_port() -> int:
    """Return a loopback port that is currently free, for another process to listen on."""
    with create_listener(LOOPBACK, 0) as listener:
        return int(listener.getsockname()[1])


def make_listen_error(host: str, port: int, cause: Exception) -> InputError:
    """Return the error for a failure to bind or listen."""
    return InputError(
        f"Cannot listen on {format_address(host, port)}: {cause}. Choose another --port or --host."
    )
