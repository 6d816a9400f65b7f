"""The trainer's side of the ML-Agents protocol, for one Unity player."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from footsiesgym.unity.agent_steps import AgentSteps, parse_agent_steps
from footsiesgym.unity.behaviors import Behavior, has_channels_last, parse_behavior
from footsiesgym.unity.connection import Connection
from footsiesgym.unity.protocol import API_VERSION, CAPABILITIES, PACKAGE_VERSION, RESET, messages
from footsiesgym.unity.settings import PlayerConfig
from footsiesgym.unity.side_channels import encode_engine_config, encode_parameters, read_stats

DISCOVERY_STEPS = 50


class ActionTuple(NamedTuple):
    """The actions of one behavior's agents."""

    continuous: np.ndarray  # float32 [agent, action]
    discrete: np.ndarray  # int [agent, branch]


class Bridge:
    """Exchanges steps with one player. Call `receive` after each `send_reset` or `send_step`.

    Sending is separate from receiving, and the first reset does the handshake, so that many players
    can start and step in parallel.

    Attributes:
        behaviors: each behavior received so far, by key.
        stats: the latest value of each statistic from the stats side channel.
    """

    def __init__(self, config: PlayerConfig, seed: int) -> None:
        self._connection, self._seed = Connection(config), seed % 2**31
        self.behaviors: dict[str, Behavior] = {}
        self.stats: dict[str, float] = {}
        self._brains: dict[str, Any] = {}
        self._pending_masks: dict[str, np.ndarray] = {}  # of the agents that await an action
        self._is_initialized = self._is_channels_last = False
        engine = config.width, config.height, config.quality_level, config.time_scale
        self._side_data = encode_engine_config(*engine) + encode_parameters(config.parameters)
        self.abort, self.close = self._connection.abort, self._connection.close

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        """Queue environment parameters, which are sent with the next reset or step."""
        self._side_data += encode_parameters(parameters)

    def send_reset(self) -> None:
        """Send a reset command, after the handshake if this is the first."""
        if not self._is_initialized:
            self._run_handshake()
        message = messages.Message()
        message.input.order.command = RESET
        self._send(message)

    def get_default_actions(self) -> dict[str, ActionTuple]:
        """Return default actions by behavior key, for the agents not done, in Unity's order."""
        return {
            key: create_default_actions(self.behaviors[key], masks)
            for key, masks in self._pending_masks.items()
        }

    def send_step(self, actions: Mapping[str, ActionTuple]) -> None:
        """Send a step command. `actions` has the keys and shapes of the default actions."""
        message = messages.Message()
        for key, (continuous, discrete) in actions.items():
            add_action = message.input.order.actions[key].all.add
            joined = np.concatenate([continuous, discrete], axis=1, dtype="<f4", casting="unsafe")
            continuous_bytes = 4 * continuous.shape[1]
            for data, indices in zip(map(bytes, joined), discrete.tolist(), strict=True):
                add_action(joined=data, continuous=data[:continuous_bytes], discrete=indices)
        self._send(message)

    def receive(self) -> dict[str, AgentSteps]:
        """Wait for the player's next report, and return its agents by behavior key."""
        output = self._connection.receive()
        self._brains |= {brain.name: brain for brain in output.introduction.brains}
        report, key = output.report, "its side channel"
        try:
            self.stats |= read_stats(report.side) if report.side else {}
            steps_by_key = {}
            for key in report.agents:
                if agents := report.agents[key].all:
                    steps_by_key[key] = self._parse_agents(key, agents)
        except (ValueError, OSError) as error:
            raise self.abort(f"sent an invalid report for {key}: {error}") from None
        self._pending_masks = {
            key: steps.masks[np.logical_not(steps.done)] if any(steps.done) else steps.masks
            for key, steps in steps_by_key.items()
            if not all(steps.done)
        }
        return steps_by_key

    def discover_behaviors(self) -> tuple[Behavior, ...]:
        """Play `DISCOVERY_STEPS` steps, and return each behavior with its peak agent count."""
        active_ids: dict[str, set[int]] = {}
        counts: dict[str, int] = {}
        self.send_reset()
        for step_index in range(DISCOVERY_STEPS):
            if step_index:
                self.send_step(self.get_default_actions())
            for key, steps in self.receive().items():
                ids = active_ids.setdefault(key, set())
                for agent_id, is_done in zip(steps.ids, steps.done, strict=True):
                    (ids.discard if is_done else ids.add)(agent_id)
                counts[key] = max(counts.get(key, 0), len(ids))
        layout = [dataclasses.replace(self.behaviors[k], agents=n) for k, n in counts.items() if n]
        if not layout:
            raise self.abort("has no agent that requests decisions. Give each a Decision Requester")
        return tuple(sorted(layout, key=lambda behavior: (behavior.team, behavior.key)))

    def _run_handshake(self) -> None:
        introduction = self._connection.receive().introduction
        if introduction.api_version.partition(".")[0] != API_VERSION.partition(".")[0]:
            raise self.abort(
                f"uses version {introduction.api_version!r:.40} of the ML-Agents API, and "
                f"footsiesgym uses {API_VERSION}. Build it with a com.unity.ml-agents package "
                "whose API is 1.x"
            )
        self._is_channels_last = has_channels_last(introduction.package_version)
        self._brains |= {brain.name: brain for brain in introduction.brains}
        welcome = messages.Welcome(
            seed=self._seed,
            api_version=API_VERSION,
            package_version=PACKAGE_VERSION,
            capabilities=CAPABILITIES,
            num_areas=1,
        )
        self._connection.send(messages.Message(input={"welcome": welcome}))
        self._connection.receive()  # an empty request for the first command
        self._is_initialized = True

    def _send(self, message: Any) -> None:
        # Assigning even empty data creates the `order` submessage.
        message.input.order.side, self._side_data = self._side_data, b""
        self._connection.send(message)

    def _parse_agents(self, key: str, agents: Any) -> AgentSteps:
        if key not in self.behaviors:
            if key not in self._brains:
                raise ValueError("no action spec was received for this behavior")
            brain = self._brains[key]
            self.behaviors[key] = parse_behavior(brain, agents[0], self._is_channels_last)
        return parse_agent_steps(agents, self.behaviors[key], self._is_channels_last)


def create_default_actions(behavior: Behavior, masks: np.ndarray) -> ActionTuple:
    """Return zero for each continuous action, and the first legal action of each branch.

    Args:
        masks: bool [agent, action], with the branches concatenated.
    """
    discrete, offset = np.empty((len(masks), len(behavior.branches)), int), 0
    for branch, size in enumerate(behavior.branches):
        discrete[:, branch] = masks[:, offset : offset + size].argmax(axis=1)
        offset += size
    return ActionTuple(np.zeros((len(masks), behavior.continuous), np.float32), discrete)
