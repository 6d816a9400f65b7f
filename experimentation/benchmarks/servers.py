"""Clients of our game server: ours, and that of the footsies-gym package."""

import argparse
import contextlib
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from experimentation.benchmarks.games import Stepper, create_batch_stepper, create_parallel_stepper
from experimentation.benchmarks.interleaving import Builder, run_interleaved_benchmark
from experimentation.benchmarks.timing import Iterate, Rows, compare_speeds, wrap_with_count
from footsiesgym.footsies.game.pool import acquire_server
from footsiesgym.footsies.server_config import ServerConfig

TITLE = "One of our servers, with random actions. Each ratio is to the first row of its size"
PEER_STEPS_PER_REQUEST = 20
PEER_CLIENT = Path(__file__).with_name("peer_client.py")


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each client and env count."""
    rows = []
    for env_count in [8] if options.quick else [1, 64, 1024, 16_384]:
        builders: dict[str, Builder] = {
            "PettingZoo": partial(_open_client, create_parallel_stepper, env_count),
            "make_batch": partial(_open_client, create_batch_stepper, env_count),
        }
        if options.peer:
            peer = partial(_open_peer_client, options.peer, env_count)
            builders = {"footsies-gym": peer, **builders}
        speeds = run_interleaved_benchmark(builders, *((1, 0.0) if options.quick else (9, 0.7)))
        for row in compare_speeds(speeds, "client", "steps/s"):
            rows.append({"client": row["client"], "games": env_count} | row)
    return rows


@contextlib.contextmanager
def _open_client(create_stepper: Callable[..., Stepper], env_count: int) -> Iterator[Iterate]:
    # The server exits with this process.
    yield wrap_with_count(create_stepper(env_count, backend="server"), env_count)


@contextlib.contextmanager
def _open_peer_client(python: str, env_count: int) -> Iterator[Iterate]:
    with contextlib.closing(acquire_server(ServerConfig(backend="server"))) as server:
        arguments = PEER_CLIENT, server.port, env_count, PEER_STEPS_PER_REQUEST
        command = [python, "-I", *map(str, arguments)]
        client: Any
        with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:

            def iterate() -> int:
                client.stdin.write(b"\n")
                if not client.stdout.readline():
                    raise RuntimeError(f"footsies-gym failed under {python}, as shown above.")
                return PEER_STEPS_PER_REQUEST * env_count

            yield iterate
