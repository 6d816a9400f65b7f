"""The ports of game servers, and their ownership on this machine."""

import os
import socket
import weakref

from footsiesgym.utils.sockets import LOOPBACK

TRAINING_PORTS = range(50051, 50051 + 2048)
EVALUATION_PORTS = range(40051, 40051 + 2048)

_claims: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def claim_port(port: int) -> socket.socket | None:
    """Claim this machine's server on `port` until the result is closed, or return None if owned.

    The claim is the UDP port of the same number, over which nothing is sent. Like a lock file, it
    ends with its process. Unlike one, it applies across users and temporary directories.
    """
    udp_socket = socket.socket(type=socket.SOCK_DGRAM)
    try:
        udp_socket.bind((LOOPBACK, port))
    except OSError:
        udp_socket.close()
        return None
    _claims.add(udp_socket)
    return udp_socket


def _close_claims() -> None:
    for udp_socket in _claims:
        udp_socket.close()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_close_claims)  # otherwise a fork would keep them


def is_free(port: int) -> bool:
    """Return whether a server could listen on `port`, which Linux may use as an ephemeral port."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True
