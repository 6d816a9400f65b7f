"""Calls to one game server, each with a deadline."""

import grpc

from footsiesgym.errors import ServerError
from footsiesgym.footsies.game.protocol import SERVICES
from footsiesgym.utils.sockets import format_address

CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),  # otherwise $http_proxy applies even to loopback
    ("grpc.enable_retries", 0),  # a step must never run twice
    ("grpc.max_receive_message_length", 64 << 20),
    # A shared subchannel would keep the failure state of the previous server on this port.
    ("grpc.use_local_subchannel_pool", 1),
    *((f"grpc.{kind}_reconnect_backoff_ms", 100) for kind in ("initial", "max")),
]
# Any other status comes from a live server, and a retry would return it again.
SERVER_LOST_CODES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.FAILED_PRECONDITION,  # the server was restarted and has no envs
)


class ServerLostError(ServerError):
    """The server exited, hangs or was restarted, so the state of its envs is lost."""


class Connection:
    """A gRPC channel to one server. `timeout` is the default deadline of a call, in seconds."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        self.address = format_address(host, port)
        self._timeout = timeout
        self._channel = grpc.insecure_channel(self.address, CHANNEL_OPTIONS)
        self._methods = {
            method.name: self._channel.unary_unary(f"/{name}/{method.name}")
            for name, service in SERVICES.items()
            for method in service.methods
        }

    def call(self, method: str, request: bytes = b"", timeout: float | None = None) -> bytes:
        """Send a serialized `request` to the RPC named `method`, and return the serialized reply.

        Raises:
            ServerLostError: if the server is unreachable, times out or was restarted.
            ServerError: if it rejects the call.
        """
        try:
            return self._methods[method](request, timeout=timeout or self._timeout)
        except grpc.RpcError as error:
            error_class = ServerLostError if error.code() in SERVER_LOST_CODES else ServerError
            raise error_class(
                f"{method} failed on the game server at {self.address}, with "
                f"{error.code().name}: {error.details()}"
            ) from None

    def close(self) -> None:
        """Close the channel."""
        self._channel.close()
