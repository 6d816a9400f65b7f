"""Each game over OpenEnv's websocket, compared with the round trip of a `state` message."""

import argparse
import contextlib
import json
import statistics
from collections.abc import Iterator
from typing import Any

from websockets.sync.client import connect

from experimentation.benchmarks.timing import (
    Rows,
    compute_median_ratio,
    measure_interleaved,
    wrap_with_count,
)
from footsiesgym.adapters.openenv.launcher import LocalServer

TITLE = "Games over OpenEnv, from a plain websocket client"
REPEATS, REPEAT_SECONDS = 9, 0.2
SHOOT_ACTION = {"type": "call_tool", "tool_name": "shoot", "arguments": {"weapon": 1}}
CASES: dict[str, dict[str, Any]] = {
    "footsies": {"action": 2},
    "footsies --opponent=champion": {"action": 2},
    "crossy_road": {"action": 0},
    "polyterra": {"action": 0},
    "tee_arena --arrays": {"action": [2, 0, 0, 1, 0, 0]},
    "tee_arena": SHOOT_ACTION,
    "unity env.env_id=StandInBasic": {"discrete_actions": [2]},
}


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each game."""
    cases = list(CASES)[: 1 if options.quick else None]
    return [{"footsies serve": case} | _time_case(case, options.quick) for case in cases]


def _time_case(case: str, is_quick: bool) -> dict[str, float]:
    with open_server(case) as server, open_client(server, CASES[case]) as player:
        calls = {
            "step": wrap_with_count(player.step),
            "state": wrap_with_count(lambda: player.send_request("state")),
        }
        steps, states = measure_interleaved(
            calls, 1 if is_quick else REPEATS, REPEAT_SECONDS
        ).values()
    return {
        "steps/s": statistics.median(steps),
        "state messages": compute_median_ratio(states, steps),
    }


class Client:
    """Repeats one action over a websocket."""

    def __init__(self, socket: Any, action: dict[str, Any]) -> None:
        self._socket, self._action = socket, action
        self.send_request("reset", data={"seed": 0})

    def step(self) -> None:
        """Send the action, and reset the env if the episode ends."""
        if self.send_request("step", data=self._action)["done"]:
            self.send_request("reset", data={})

    def send_request(self, message_type: str, **message: Any) -> Any:
        """Send a message, and return the `data` of its reply."""
        self._socket.send(json.dumps({"type": message_type, **message}))
        reply = json.loads(self._socket.recv())
        assert reply["type"] != "error", reply
        return reply["data"]


@contextlib.contextmanager
def open_server(arguments: str) -> Iterator[LocalServer]:
    """Yield a server that was started with the `footsies serve` arguments `arguments`."""
    server = LocalServer(arguments.split())
    try:
        yield server
    finally:
        server.stop()


@contextlib.contextmanager
def open_client(server: LocalServer, action: dict[str, Any]) -> Iterator[Client]:
    """Yield a `Client` of `server` that repeats `action`."""
    with connect(server.url.replace("http", "ws") + "/ws", proxy=None) as socket:
        yield Client(socket, action)
