"""The mock player's scenes. Each class implements one arena, and a player can run many."""

import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np


class Brain(NamedTuple):
    """A behavior's number of continuous actions, and the size of each discrete branch."""

    continuous: int
    branches: tuple[int, ...]


class AgentAction(NamedTuple):
    """One agent's action."""

    continuous: Sequence[float]
    discrete: Sequence[int]


@dataclasses.dataclass
class AgentStep:
    """One agent's observation, reward and done flags."""

    agent_index: int  # into `Arena.agent_keys`
    sensors: list[np.ndarray]  # float32, or uint8 [channel, y, x] for a PNG
    reward: float = 0.0
    group_reward: float = 0.0
    forbidden: Sequence[bool] = ()
    done: bool = False
    truncated: bool = False


class Arena:
    """One copy of a scene. Subclasses are registered in `SCENES` under their class name."""

    agent_keys: ClassVar[tuple[str, ...]]  # each agent's key in `brains`
    brains: ClassVar[Mapping[str, Brain]]

    def __init__(self, rng: random.Random, parameters: Mapping[str, float]) -> None:
        self.rng, self.parameters, self.step_count = rng, parameters, 0

    def _start_episode(self) -> list[AgentStep]:
        raise NotImplementedError

    def _apply_actions(self, actions: Mapping[int, AgentAction]) -> list[AgentStep]:
        raise NotImplementedError

    def reset(self) -> list[AgentStep]:
        """Start an episode, and return the steps of the agents that request a decision."""
        self.step_count = 0
        return self._start_episode()

    def step(self, actions: Mapping[int, AgentAction]) -> list[AgentStep]:
        """Apply `actions`, by agent index. As in Unity, a finished episode resets at once."""
        self.step_count += 1
        steps = self._apply_actions(actions)
        return steps + self.reset() if all(step.done for step in steps) else steps


def _to_array(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


class Basic(Arena):
    """Walk from cell 10 to 7 for 0.1, or to 17 for 1, at 0.01 a step. The best return is 0.93."""

    agent_keys, brains = ("Basic?team=0",), {"Basic?team=0": Brain(0, (3,))}
    ONE_HOT_CELLS = np.eye(21, dtype=np.float32)

    def _start_episode(self) -> list[AgentStep]:
        self.cell = int(self.parameters.get("start", 10))
        return [AgentStep(0, [self.ONE_HOT_CELLS[self.cell]])]

    def _apply_actions(self, actions: Mapping[int, AgentAction]) -> list[AgentStep]:
        self.cell += (0, -1, 1)[actions[0].discrete[0]]
        goal_reward = {7: 0.1, 17: 1.0}.get(self.cell, 0)
        is_timeout = self.step_count == 100 and not goal_reward
        sensors = [self.ONE_HOT_CELLS[self.cell]]
        is_done = goal_reward > 0 or is_timeout
        return [AgentStep(0, sensors, goal_reward - 0.01, done=is_done, truncated=is_timeout)]


class Glide(Arena):
    """Steer to a goal in 10 steps of up to 0.5. Each step's reward is 0.1 * (1 - distance).

    Standing still returns about 0.2, and the optimal policy about 0.98.
    """

    agent_keys, brains = ("Glide?team=0",), {"Glide?team=0": Brain(2, ())}

    def _start_episode(self) -> list[AgentStep]:
        self.offset = _to_array(self.rng.uniform(-1, 1), self.rng.uniform(-1, 1))  # to the goal
        return [AgentStep(0, [self.offset[:1], self.offset[1:]])]

    def _apply_actions(self, actions: Mapping[int, AgentAction]) -> list[AgentStep]:
        movement = 0.5 * _to_array(*actions[0].continuous).clip(-1, 1)
        self.offset = (self.offset - movement).clip(-1, 1)
        reward, is_timeout = 0.1 * (1 - float(np.hypot(*self.offset))), self.step_count == 10
        sensors = [self.offset[:1], self.offset[1:]]
        return [AgentStep(0, sensors, reward, done=is_timeout, truncated=is_timeout)]


class Lantern(Arena):
    """Select the image quadrant that holds a light, for a reward of 1. A second camera is gray."""

    agent_keys, brains = ("Lantern?team=0",), {"Lantern?team=0": Brain(0, (4,))}

    def _start_episode(self) -> list[AgentStep]:
        self.quadrant = self.rng.randrange(4)
        axes = (self.quadrant // 2, 8), (self.quadrant % 2, 12)
        y, x = (half * size + self.rng.randrange(size - 3) for half, size in axes)
        color, gray = np.zeros((4, 16, 24), np.uint8), np.full((1, 6, 8), 60, np.uint8)
        color[:, y : y + 4, x : x + 4] = np.reshape([255, 200, 40, 90], (4, 1, 1))
        grid = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 24
        self.sensors = [color, _to_array(0.5), gray, grid]
        return [AgentStep(0, self.sensors)]

    def _apply_actions(self, actions: Mapping[int, AgentAction]) -> list[AgentStep]:
        reward = float(actions[0].discrete[0] == self.quadrant)
        return [AgentStep(0, self.sensors, reward, done=True)]


class Dial(Arena):
    """Turn a dial to the observed value, and press the button for its sign (hybrid actions)."""

    agent_keys, brains = ("Dial?team=0",), {"Dial?team=0": Brain(1, (2,))}

    def _start_episode(self) -> list[AgentStep]:
        self.goal = self.rng.uniform(-1, 1)
        return [AgentStep(0, [_to_array(self.goal)])]

    def _apply_actions(self, actions: Mapping[int, AgentAction]) -> list[AgentStep]:
        (turn,), (button,) = actions[0]
        reward = (button == (self.goal > 0)) - abs(turn - self.goal)
        return [AgentStep(0, [_to_array(self.goal)], reward, done=True)]


class Tug(Arena):
    """Pull a rope, two against two, in turns for 8 steps. The grip must match the observed one.

    An effort of 0, 1 or 2 moves the rope that far. Effort 2 is masked after effort 2, and sending
    it then crashes the player. The team that is ahead at the end gets 1, and the other -1.
    """

    agent_keys = ("Tug?team=0", "Tug?team=0", "Tug?team=1", "Tug?team=1")
    brains = dict.fromkeys(agent_keys, Brain(0, (3, 3)))

    def _start_episode(self) -> list[AgentStep]:
        self.rope, self.is_cooling_down, self.grips = 0, [False] * 4, [0] * 4
        return [self._observe_agent(agent) for agent in (0, 1)]

    def _apply_actions(self, actions: Mapping[int, AgentAction]) -> list[AgentStep]:
        for agent, (_, (effort, grip)) in actions.items():
            if effort == 2 and self.is_cooling_down[agent]:
                raise ValueError("A masked action was sent.")
            self.rope += (1 if agent < 2 else -1) * effort * (grip == self.grips[agent])
            self.is_cooling_down[agent] = effort == 2
        if self.step_count < 8:
            acting_agents = (2, 3) if self.step_count % 2 else (0, 1)
            return [self._observe_agent(agent) for agent in acting_agents]
        steps = [self._observe_agent(agent) for agent in range(4)]
        for step in steps:
            step.done, step.group_reward = True, float(np.sign(step.sensors[0][0]))
        return steps

    def _observe_agent(self, agent: int) -> AgentStep:
        self.grips[agent] = grip = self.rng.randrange(3)
        lead = self.rope if agent < 2 else -self.rope
        vector = _to_array(lead / 8, self.step_count / 8, *(grip == index for index in range(3)))
        forbidden = [False, False, self.is_cooling_down[agent], *[False] * 3]
        return AgentStep(agent, [vector], forbidden=forbidden)


class Chase(Arena):
    """Guess the hider's door as the seeker. The two behaviors have different spaces."""

    agent_keys = ("Hider?team=1", "Seeker?team=4")
    brains = {"Hider?team=1": Brain(0, (2, 2)), "Seeker?team=4": Brain(0, (4,))}

    def _start_episode(self) -> list[AgentStep]:
        return [AgentStep(0, [_to_array(1)]), AgentStep(1, [_to_array(2, 3)])]

    def _apply_actions(self, actions: Mapping[int, AgentAction]) -> list[AgentStep]:
        (floor, side), (door,) = actions[0].discrete, actions[1].discrete
        hider, seeker = steps = self._start_episode()
        seeker.reward = 1.0 if door == 2 * floor + side else -1.0
        hider.reward, hider.done, seeker.done = -seeker.reward, True, True
        return steps


SCENES: dict[str, type[Arena]] = {scene.__name__: scene for scene in Arena.__subclasses__()}
