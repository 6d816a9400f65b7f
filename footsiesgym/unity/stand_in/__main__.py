"""python -m footsiesgym.unity.stand_in --scene NAME --mlagents-port P"""

import argparse
import io
import random
import struct
import sys
import time
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from PIL import Image

from footsiesgym.unity import side_channels
from footsiesgym.unity.behaviors import has_channels_last
from footsiesgym.unity.protocol import (
    API_VERSION,
    CAPABILITIES,
    METHOD,
    QUIT,
    RESET,
    SERVICE,
    STATUS_OK,
    messages,
)
from footsiesgym.unity.stand_in.scenes import SCENES, AgentAction, AgentStep
from footsiesgym.utils.sockets import LOOPBACK, format_address

CRASH_EXIT_CODE = 3


class MockPlayer:
    """Implements Unity's side of the ML-Agents protocol, for one of `SCENES`."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._arena_type = options, SCENES[options.scene]
        address = format_address(LOOPBACK, options.mlagents_port)
        self._rpc = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]).unary_unary(
            f"/{SERVICE}/{METHOD}", messages.Message.SerializeToString, messages.Message.FromString
        )
        self._parameters: dict[str, float] = {}
        self._sent_brains: set[str] = set()
        self._pending_agents: dict[str, list[tuple[int, int]]] = {}  # (arena, agent), by brain

    def run(self) -> None:
        """Connect to the trainer, and execute its commands until it quits or disconnects."""
        options, handshake = self._options, messages.Message()
        introduction = handshake.output.introduction
        introduction.api_version, introduction.package_version = options.api, options.package
        introduction.capabilities.CopyFrom(CAPABILITIES)
        rng = random.Random(self._exchange(handshake).welcome.seed)
        arenas = [self._arena_type(rng, self._parameters) for _ in range(options.arenas)]
        report = messages.Message()
        for command_index in range(sys.maxsize):
            order = self._exchange(report).order
            self._inject_fault(command_index)
            report = messages.Message()
            report.output.report.side = self._echo_side_channels(order.side)
            if order.command == QUIT:
                return
            if order.command == RESET:
                steps = [arena.reset() for arena in arenas]
            else:
                actions = self._parse_actions(order)
                steps = list(map(self._arena_type.step, arenas, actions, strict=True))
            self._write_steps(report.output, steps)

    def _exchange(self, message: Any) -> Any:
        message.header.status = STATUS_OK
        reply = self._rpc(message, wait_for_ready=self._options.wait)
        if reply.header.status != STATUS_OK:
            sys.exit()
        return reply.input

    def _inject_fault(self, command_index: int) -> None:
        if command_index == self._options.crash_at:
            if self._options.logFile:
                self._options.logFile.write_text("NullReferenceException (--crash-at)\n")
            sys.exit(CRASH_EXIT_CODE)
        if command_index == self._options.hang_at:
            time.sleep(3600)

    def _echo_side_channels(self, side: bytes) -> bytes:
        """Return the received values as statistics, after a record on an unknown channel."""
        received = {}
        for channel, payload in side_channels.decode_records(side):
            if channel == side_channels.PARAMETERS:
                key, remainder = side_channels.decode_string(payload)
                received[key] = self._parameters[key] = struct.unpack("<if", remainder)[1]
            elif channel == side_channels.ENGINE:
                struct_format = "<if" if payload[0] == side_channels.TIME_SCALE else "<ii"
                received[f"engine/{payload[0]}"] = struct.unpack_from(struct_format, payload)[1]
        stats = (
            side_channels.encode_string(key) + struct.pack("<fi", v, 0)
            for key, v in received.items()
        )
        records = b"".join(side_channels.encode_record(side_channels.STATS, stat) for stat in stats)
        return records and side_channels.encode_record(bytes(16), b"?") + records

    def _parse_actions(self, order: Any) -> list[dict[int, AgentAction]]:
        actions: list[dict[int, AgentAction]] = [{} for _ in range(self._options.arenas)]
        for key, pending_agents in self._pending_agents.items():
            for (arena, agent), action in zip(pending_agents, order.actions[key].all, strict=True):
                continuous = memoryview(action.continuous).cast("f")
                actions[arena][agent] = AgentAction(continuous, action.discrete)
        return actions

    def _write_steps(self, output: Any, steps: list[list[AgentStep]]) -> None:
        """Write the agents with descending ids, so that the trainer cannot rely on their order."""
        agent_keys, self._pending_agents = self._arena_type.agent_keys, {}
        for arena, arena_steps in enumerate(steps):
            for step in arena_steps:
                key = agent_keys[step.agent_index]
                if key not in self._sent_brains:
                    self._write_brain(output.introduction.brains.add(), key)
                agent = output.report.agents[key].all.add(
                    id=100_000 - arena * len(agent_keys) - step.agent_index,
                    reward=step.reward,
                    group_reward=step.group_reward,
                    done=step.done,
                    timed_out=step.truncated,
                    forbidden=bytes(step.forbidden),
                )
                for values in step.sensors:
                    self._write_sensor(agent.sensors.add(), values)
                if not step.done:
                    self._pending_agents.setdefault(key, []).append((arena, step.agent_index))

    def _write_brain(self, brain: Any, key: str) -> None:
        self._sent_brains.add(key)
        brain.name, (continuous, branches) = key, self._arena_type.brains[key]
        if self._options.package.startswith("1.0"):
            brain.is_continuous = continuous > 0
            brain.sizes[:] = [continuous] if continuous else branches
        else:
            brain.actions.continuous, brain.actions.num_branches = continuous, len(branches)
            brain.actions.branches[:] = branches

    def _write_sensor(self, sensor: Any, values: np.ndarray) -> None:
        is_channels_last = values.ndim == 3 and has_channels_last(self._options.package)
        wire_values = values.transpose(1, 2, 0) if is_channels_last else values
        sensor.shape[:] = wire_values.shape
        if values.dtype != np.uint8:
            sensor.floats.packed = wire_values.tobytes()
            return
        channels, padding = len(values), -len(values) % 3
        planes = np.concatenate([values, values[-1:].repeat(padding, axis=0)])
        sensor.channel_map[:] = [0, 0, 0] if channels == 1 else [*range(channels), *[-1] * padding]
        sensor.is_png, content = True, io.BytesIO()
        for start in range(0, len(planes), 3):
            Image.fromarray(planes[start : start + 3].transpose(1, 2, 0)).save(content, "PNG")
        sensor.png = content.getvalue()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--scene", choices=SCENES, default="Basic")
    parser.add_argument("--arenas", type=int, default=1, help="the number of copies of the scene")
    parser.add_argument("--mlagents-port", type=int, required=True)
    parser.add_argument("-logFile", type=Path)
    for flag in ("-nographics", "-batchmode"):
        parser.add_argument(flag, action="store_true", help="a Unity flag, which is ignored")
    parser.add_argument("--wait", action="store_true", help="wait until the trainer listens")
    parser.add_argument("--api", default=API_VERSION, help="the API version to report")
    parser.add_argument("--package", default="3.0.0", help="the package version to emulate")
    for fault in ("crash", "hang"):
        parser.add_argument(f"--{fault}-at", type=int, metavar="N", help="after N commands")
    return parser.parse_args()


if __name__ == "__main__":
    MockPlayer(_parse_arguments()).run()
