"""Tabular Q-learning through the six tools."""

import random
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from experimentation.q_learning.q_table import QTable
from footsiesgym.errors import InputError
from footsiesgym.tee_arena.status import make_state_key
from footsiesgym.tee_arena.tools import Reply

LEARNING_RATE, DISCOUNT = 0.1, 0.95
EPSILON_START, EPSILON_END = 1.0, 0.05
MAX_EPISODE_CALLS = 100_000  # a policy may repeat `get_status`, which does not step the env


class Tools(Protocol):
    """Describes the interface that `ToolGame` and `RemoteTools` share."""

    def reset(self, seed: int | None = None) -> str:
        """Start an episode, and return its status text."""

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Call the tool `name`."""


class Transition(NamedTuple):
    """Holds one step of experience. States are Q-table keys."""

    state: str
    action: int
    reward: float
    next_state: str | None  # None if the episode terminated, but not if it was truncated


def train_table(table: QTable, tools: Tools, episodes: int, seed: int) -> Iterator[float]:
    """Update `table` in place, with linearly decaying epsilon. Yield each episode's return."""
    rng = random.Random(f"train {seed} {table.episodes}")
    for episode in range(episodes):
        epsilon = EPSILON_START + (EPSILON_END - EPSILON_START) * episode / max(episodes - 1, 1)
        episode_return = 0.0
        for transition in _run_episode(table, tools, epsilon, rng):
            update_q_value(table, transition)
            episode_return += transition.reward
            table.steps += 1
        table.episodes += 1
        table.total_reward += episode_return
        yield episode_return


def evaluate_table(table: QTable, tools: Tools, episodes: int, seed: int) -> list[float]:
    """Return each episode's return under the greedy policy, which is random in unvisited states."""
    rng = random.Random(f"play {seed}")
    return [sum(t.reward for t in _run_episode(table, tools, 0, rng)) for _ in range(episodes)]


def update_q_value(table: QTable, transition: Transition) -> None:
    """Apply one Q-learning update. Untried actions have no entry, so the max ignores them."""
    next_values = table.q_table.get(transition.next_state or "", {})
    target = transition.reward + DISCOUNT * max(next_values.values(), default=0.0)
    values, action = table.q_table.setdefault(transition.state, {}), str(transition.action)
    value = values.get(action, 0.0)
    values[action] = value + LEARNING_RATE * (target - value)


def get_greedy_action(values: dict[str, float]) -> int:
    """Return the argmax of `values`. Ties go to the lowest index, whatever the key order."""
    return int(max(sorted(values, key=int), key=values.__getitem__))


def _run_episode(
    table: QTable, tools: Tools, epsilon: float, rng: random.Random
) -> Iterator[Transition]:
    state = make_state_key(tools.reset(rng.getrandbits(63)))
    for _ in range(MAX_EPISODE_CALLS):
        values = table.q_table.get(state)
        if values and rng.random() >= epsilon:
            action = get_greedy_action(values)
        else:
            action = rng.randrange(len(table.actions))
        reply = tools.call(table.actions[action].tool, table.actions[action].args)
        next_state = make_state_key(tools.call("get_status", {}).text)
        terminated = reply.done and not reply.truncated
        yield Transition(state, action, reply.reward, None if terminated else next_state)
        if reply.done:
            return
        state = next_state
    raise InputError(
        f"An episode took over {MAX_EPISODE_CALLS:,} tool calls. Check the table's actions."
    )
