"""Steps of the mock Unity player through our bridge, `make_batch` and `mlagents-envs`."""

import argparse
import contextlib
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from experimentation.benchmarks.timing import Rows, measure_rate, wrap_with_count
from footsiesgym import make_batch
from footsiesgym.unity.bridge import Bridge
from footsiesgym.unity.executables import write_mock_executable
from footsiesgym.unity.settings import PlayerConfig
from footsiesgym.utils.sockets import find_free_port

TITLE = "Steps per second with the mock player's Basic scene"
REPEATS, REPEAT_SECONDS = 15, 0.3
OFFICIAL = "mlagents-envs"
Timer = Callable[[float], float]  # takes a duration in seconds, and returns steps per second


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each agent count."""
    return [
        _compare_clients(options, agent_count)
        for agent_count in ((2,) if options.quick else (1, 100, 1000))
    ]


def _compare_clients(options: argparse.Namespace, agent_count: int) -> dict[str, Any]:
    config = {"env_id": "StandInBasic", "player_args": (f"--arenas={agent_count}",)}
    clients = {"bridge": _open_bridge(config), "make_batch": _open_batch(config)}
    if options.mlagents:
        clients[OFFICIAL] = _open_official(options.mlagents, agent_count)
    with contextlib.ExitStack() as stack:
        timers = {name: stack.enter_context(timer) for name, timer in clients.items()}
        durations = [0.0] if options.quick else [REPEAT_SECONDS] * REPEATS
        speeds = [{name: timer(seconds) for name, timer in timers.items()} for seconds in durations]
    row = {name: statistics.median(speed[name] for speed in speeds) for name in timers}
    if options.mlagents:
        row["bridge ÷ theirs"] = statistics.median(s["bridge"] / s[OFFICIAL] for s in speeds)
    return {"agents": str(agent_count)} | row


def _create_timer(step: Callable[[], Any]) -> Timer:
    return partial(measure_rate, wrap_with_count(step))


@contextlib.contextmanager
def _open_bridge(config: dict[str, Any]) -> Iterator[Timer]:
    def step() -> None:
        bridge.send_step(bridge.get_default_actions())
        bridge.receive()

    with contextlib.closing(Bridge(PlayerConfig(**config), 0)) as bridge:
        bridge.send_reset()
        bridge.receive()
        yield _create_timer(step)


@contextlib.contextmanager
def _open_batch(config: dict[str, Any]) -> Iterator[Timer]:
    with make_batch("unity", **config) as env:
        actions = np.zeros(env.reset().acting.shape, int)
        yield _create_timer(lambda: env.step(actions))


@contextlib.contextmanager
def _open_official(python: str, agent_count: int) -> Iterator[Timer]:
    def measure_speed(seconds: float) -> float:
        assert client.stdin is not None
        assert client.stdout is not None
        print(seconds, file=client.stdin, flush=True)
        return float(client.stdout.readline())

    with tempfile.TemporaryDirectory() as directory:
        player = write_mock_executable(Path(directory, "player"), f"--arenas={agent_count}")
        script = Path(__file__).with_name("mlagents_client.py")
        command = [python, "-I", str(script), str(player), str(find_free_port())]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as client:
            measure_speed(0)
            yield measure_speed
