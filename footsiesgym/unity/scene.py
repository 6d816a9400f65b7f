"""Maps a player's agents to fixed seats. In an episode, each seat plays one Unity agent episode."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from footsiesgym.unity.agent_steps import AgentSteps
from footsiesgym.unity.behaviors import Behavior
from footsiesgym.unity.bridge import ActionTuple, Bridge, create_default_actions

UNASSIGNED, ACTIVE, TERMINATED, TRUNCATED = range(4)  # the status of a seat


class BehaviorAgents:
    """The latest state of one behavior's seats. Each array has the shape [seat, ...].

    Attributes:
        actions: the caller writes the actions of the `acting` seats here.
        rewards: accumulated until the caller zeroes them.
        returns: the total reward of the current episode.
    """

    def __init__(self, behavior: Behavior) -> None:
        self.behavior, count = behavior, behavior.agents
        self.vectors = np.zeros((count, behavior.floats), np.float32)
        self.images = [np.zeros((count, *c.shape), c.dtype) for c in behavior.cameras]
        self.masks = np.ones((count, sum(behavior.branches)), bool)
        self.actions = create_default_actions(behavior, self.masks)
        self.status, self.acting = np.zeros(count, np.int8), np.zeros(count, bool)
        self.rewards, self.returns = np.zeros(count, np.float32), np.zeros(count)
        self.reset()

    def reset(self) -> None:
        """Unassign all seats, for a new episode."""
        self.status[:], self.returns[:], self.acting[:] = UNASSIGNED, 0, False
        self._seats: dict[int, int] = {}  # by Unity's agent id
        # For each seated agent that awaits an action: its index in Unity's actions, and its seat.
        self._pending: tuple[list[int], list[int]] = [], []

    def update(self, steps: AgentSteps | None) -> None:
        """Apply a report's `steps`, which are None if it has no agent of this behavior."""
        self.acting[:] = False
        self._pending = action_indices, pending_seats = [], []
        if steps is None:
            return
        self._assign_seats(steps)
        status, batch_indices, seats, action_index = self.status.tolist(), [], [], 0
        for batch_index, (agent_id, is_done) in enumerate(zip(steps.ids, steps.done, strict=True)):
            seat = self._seats.get(agent_id)
            if seat is not None and status[seat] <= ACTIVE and (status[seat] or not is_done):
                if status[seat] == UNASSIGNED:
                    steps.rewards[batch_index] = 0  # the reward predates this episode
                status[seat] = (TERMINATED + steps.truncated[batch_index]) if is_done else ACTIVE
                batch_indices.append(batch_index)
                seats.append(seat)
                if not is_done:
                    action_indices.append(action_index)
                    pending_seats.append(seat)
            action_index += not is_done
        self.status[:] = status
        self._store_steps(steps, np.array(batch_indices, int), np.array(seats, int))
        self.acting[pending_seats] = self.status[pending_seats] == ACTIVE

    def copy_actions(self, output: ActionTuple) -> None:
        """Copy the actions of the acting seats into `output`, which is in Unity's agent order."""
        action_indices, seats = (np.array(indices, int) for indices in self._pending)
        for destination, source in zip(output, self.actions, strict=True):
            destination[action_indices] = source[seats]

    def _assign_seats(self, steps: AgentSteps) -> None:
        """Give the free seats to new agents, in the order of their ids."""
        if free_count := self.behavior.agents - len(self._seats):
            active_ids = {i for i, done in zip(steps.ids, steps.done, strict=True) if not done}
            for agent_id in sorted(active_ids - self._seats.keys())[:free_count]:
                self._seats[agent_id] = len(self._seats)

    def _store_steps(self, steps: AgentSteps, indices: np.ndarray, seats: np.ndarray) -> None:
        rewards = np.bincount(seats, steps.rewards[indices], len(self.rewards))
        self.rewards += rewards
        self.returns += rewards
        self.vectors[seats], self.masks[seats] = steps.vectors[indices], steps.masks[indices]
        for destination, source in zip(self.images, steps.images, strict=True):
            destination[seats] = source[indices]


class Scene:
    """The seats of one player. Agents with no seat, or whose seat is done, get default actions.

    Attributes:
        agents: the seats of each behavior in `layout`, by key.
    """

    def __init__(self, bridge: Bridge, layout: Sequence[Behavior], max_steps: int) -> None:
        self.bridge, self._max_steps = bridge, max_steps
        self.agents = {behavior.key: BehaviorAgents(behavior) for behavior in layout}
        self._step_count = 0
        self._unchecked_keys = set(self.agents)
        self.is_done = self.has_acting_seat = False

    def send_reset(self) -> None:
        """Start a new episode. Call `receive` next."""
        for agents in self.agents.values():
            agents.reset()
        self._step_count = 0
        self.bridge.send_reset()

    def send_step(self) -> None:
        """Send the actions of the acting seats. Call `receive` next."""
        actions = self.bridge.get_default_actions()
        for key in actions.keys() & self.agents.keys():
            self.agents[key].copy_actions(actions[key])
        self._step_count += 1
        self.bridge.send_step(actions)

    def receive(self) -> None:
        """Apply the next report. If it sets neither `is_done` nor `has_acting_seat`, step again."""
        steps_by_key, all_agents = self.bridge.receive(), self.agents.values()
        for key in self._unchecked_keys & steps_by_key.keys():
            self._check_behavior(self.agents[key].behavior)
        for key, agents in self.agents.items():
            agents.update(steps_by_key.get(key))
        self.has_acting_seat = any(np.count_nonzero(agents.acting) for agents in all_agents)
        if self._step_count >= self._max_steps:
            self._truncate_episode()
        self.is_done = False
        if not self.has_acting_seat:
            statuses = {status for agents in all_agents for status in agents.status.tolist()}
            self.is_done = ACTIVE not in statuses and bool(statuses - {UNASSIGNED})

    def _truncate_episode(self) -> None:
        if not any(agents.status.any() for agents in self.agents.values()):
            raise self.bridge.abort(
                f"has none of the behaviors {', '.join(self.agents)}. It runs a different scene"
            )
        self.has_acting_seat = False
        for agents in self.agents.values():
            agents.status[agents.status == ACTIVE], agents.acting[:] = TRUNCATED, False

    def _check_behavior(self, expected: Behavior) -> None:
        self._unchecked_keys.remove(expected.key)
        actual = dataclasses.replace(self.bridge.behaviors[expected.key], agents=expected.agents)
        if actual != expected:
            raise self.bridge.abort(
                f"has {actual}, but the run or agent expects {expected}. Use the build that it was "
                "trained on"
            )
