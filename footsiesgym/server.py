"""python -m footsiesgym.server [--port P] [--host H]: Footsies over gRPC."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from footsiesgym.errors import InputError, ResetNeededError
from footsiesgym.footsies.game.ports import TRAINING_PORTS
from footsiesgym.footsies.game.protocol import SERVICES, messages
from footsiesgym.footsies.game.services import FootsiesGameService, VectorizedFootsiesService
from footsiesgym.utils.sockets import LOOPBACK, create_listener, format_address, make_listen_error


def main(arguments: Sequence[str]) -> None:
    """Parse `arguments`, and serve until interrupted."""
    parser = argparse.ArgumentParser(
        prog="footsies server", description="Serve Footsies over gRPC.", allow_abbrev=False
    )
    default_port = TRAINING_PORTS[0]
    parser.add_argument(
        "--port", type=int, default=default_port, help=f"0 for any free port ({default_port})"
    )
    parser.add_argument("--host", default=LOOPBACK, help=f"the address to bind ({LOOPBACK})")
    for flag in ("-batchmode", "-nographics", "--grpc"):
        parser.add_argument(flag, action="store_true", help="a Unity build flag, which is ignored")
    options = parser.parse_args(arguments)
    try:
        with run_server(options.host, options.port) as (server, address):
            print(f"Serving Footsies on {address}", flush=True)
            server.wait_for_termination()
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130)


@contextlib.contextmanager
def run_server(host: str, port: int) -> Iterator[tuple[grpc.Server, str]]:
    """Run a server on `host` and `port` (0 for any), and yield it with its "host:port"."""
    _load_kernels()
    # One thread serializes access to the envs, and is also faster than several.
    # By default, gRPC lets a second server bind the same port, which splits the clients.
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 0)])
    server.add_generic_rpc_handlers(
        [
            _create_service_handler(FootsiesGameService()),
            _create_service_handler(VectorizedFootsiesService()),
        ]
    )
    health_service = health.HealthServicer()
    for name in SERVICES:
        health_service.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    address = _bind_address(server, host, port)
    server.start()
    try:
        yield server, address
    finally:
        server.stop(grace=None).wait()


def _load_kernels() -> None:
    """Compile the kernels now, so that compilation counts against no call's deadline."""
    batch = VectorizedFootsiesService()
    batch.InitEnvironments(messages.InitEnvironmentsRequest(num_environments=1))
    batch.BatchStep(messages.BatchStepInput(p1_actions=[0], p2_actions=[0], n_frames=1))
    batch.BatchResetAll(messages.Empty())


def _bind_address(server: grpc.Server, host: str, port: int) -> str:
    """Bind one IP address. Given a host name, gRPC succeeds if any of its addresses is free."""
    with create_listener(host, port) as listener:  # reports a failure's cause, which gRPC hides
        ip = listener.getsockname()[0]
    try:
        return format_address(ip, server.add_insecure_port(format_address(ip, port)))
    except RuntimeError as error:
        raise make_listen_error(host, port, error) from None


def _create_service_handler(service: Any) -> grpc.GenericRpcHandler:
    name = type(service).__name__
    handlers = {
        method.name: grpc.unary_unary_rpc_method_handler(
            _create_method_handler(
                getattr(service, method.name), getattr(messages, method.input_type.name)
            )
        )
        for method in SERVICES[name].methods
    }
    return grpc.method_handlers_generic_handler(name, handlers)


def _create_method_handler(
    method: Callable[[Any], bytes], request_type: Any
) -> Callable[[bytes, Any], Any]:
    def handle_request(request: bytes, context: grpc.ServicerContext) -> Any:
        try:
            return method(request_type.FromString(request))
        except ResetNeededError as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        except (InputError, DecodeError) as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    return handle_request


if __name__ == "__main__":
    main(sys.argv[1:])
