"""One step of a policy, as a pure function of tensors: preprocess, forward, sample.

A seat's *policy state* is what it carries between steps, as a dict of float32 [batch, size]:
"action_history" for the preprocessor and "state_in" for an LSTM, each only if the network uses it.
It is zero at the start of an episode.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from footsiesgym.utils.threads import parallel_map, split_rows
from models.networks import ActorCritic
from models.tensors import Columns, map_leaves

# Networks of one architecture, each with the number of consecutive rows in which it acts.
Segments = Sequence[tuple[ActorCritic, int]]
PolicyState = dict[str, Tensor]
MIN_ROWS_PER_THREAD = 288  # with fewer, waking a thread takes longer than it saves


def create_policy_state(network: ActorCritic, row_count: int) -> PolicyState:
    """Return the initial policy state of `row_count` seats, on the network's device."""
    sizes = {"action_history": network.preprocessor.history_size, "state_in": network.state_size}
    return {
        key: torch.zeros(row_count, size, device=network.device)
        for key, size in sizes.items()
        if size
    }


def reset_policy_state(state: PolicyState, episode_starts: Tensor) -> PolicyState:
    """Return a copy of `state` that is zero where `episode_starts`, bool [batch], is True."""
    if not state:
        return state
    keep_mask = (~episode_starts).float().unsqueeze(1)  # a product is faster than masked_fill
    return {key: part * keep_mask for key, part in state.items()}


def compute_outputs(
    segments: Segments, observations: Any, state: PolicyState, thread_count: int = 1
) -> Columns:
    """Preprocess a game's observations [batch, ...] once, and run each network on its rows.

    Returns:
        The networks' inputs ("obs" and any "state_in"), with "action_dist_inputs", "vf_preds" and
        any "state_out".
    """
    first_network = segments[0][0]
    inputs = first_network.preprocessor(observations, state.get("action_history"))
    if first_network.input_dtype is not None:
        inputs = inputs.to(first_network.input_dtype)
    batch = {"obs": inputs}
    if "state_in" in state:
        batch["state_in"] = state["state_in"]
    total_rows = sum(row_count for _, row_count in segments)
    thread_rows = split_rows(total_rows, thread_count, MIN_ROWS_PER_THREAD)
    if len(segments) == len(thread_rows) == 1:
        return batch | first_network(batch)
    return batch | _forward_segments(segments, batch, thread_rows)


def sample_actions(
    segments: Segments,
    observations: Any,
    state: PolicyState,
    uniforms: Tensor,
    action_mask: Tensor | None = None,
    thread_count: int = 1,
) -> tuple[Columns, PolicyState]:
    """Sample an action for each row.

    Args:
        segments: the networks and their row counts.
        observations: [batch, ...] in the game's observation space.
        state: the policy state before this step.
        uniforms: [action component, batch] in [0, 1).
        action_mask: bool [batch, action], True where legal.
        thread_count: for the networks' forward passes, on a CPU.

    Returns:
        The columns of `compute_outputs` with "actions" and "action_logp", and the next state.
    """
    network = segments[0][0]
    columns = compute_outputs(segments, observations, state, thread_count)
    distribution = network.create_distribution(columns["action_dist_inputs"], action_mask)
    actions = columns["actions"] = distribution.sample(uniforms)
    columns["action_logp"] = distribution.log_prob(actions)
    next_state = {}
    if "action_history" in state:
        history = network.preprocessor.push_actions(state["action_history"], actions)
        next_state["action_history"] = history
    if "state_in" in state:
        next_state["state_in"] = columns["state_out"]
    return columns, next_state


def _forward_segments(segments: Segments, batch: Columns, thread_rows: list[slice]) -> Columns:
    """Run the networks, each thread on its own rows. Smaller operations stay on one thread."""
    tasks: list[list[tuple[ActorCritic, Columns]]] = [[] for _ in thread_rows]
    stop = 0
    for network, row_count in segments:
        start, stop = stop, stop + row_count
        for task, part in zip(tasks, thread_rows, strict=True):
            if (low := max(start, part.start)) < (high := min(stop, part.stop)):
                task.append((network, map_leaves(operator.itemgetter(slice(low, high)), batch)))
    parts = [part for outputs in parallel_map(_run_task, tasks, len(tasks)) for part in outputs]
    # Joined as [input, batch], the layout that the head writes and the distribution reads.
    outputs = {
        "action_dist_inputs": torch.cat([part["action_dist_inputs"].T for part in parts], 1).T
    }
    keys = parts[0].keys() & {"vf_preds", "state_out"}
    return outputs | {key: torch.cat([part[key] for part in parts]) for key in keys}


@torch.inference_mode()
def _run_task(task: list[tuple[ActorCritic, Columns]]) -> list[dict[str, Tensor]]:
    return [network(batch) for network, batch in task]


class PolicyStateStore:
    """The policy state of each row, for callers whose acting rows differ from step to step."""

    def __init__(self, network: ActorCritic, row_count: int = 0) -> None:
        self._state = create_policy_state(network, row_count)
        self._row_count = row_count

    def reserve(self, row_count: int) -> None:
        """Grow the store to at least `row_count` rows."""
        if (missing := row_count - self._row_count) > 0:
            for key, part in self._state.items():
                self._state[key] = torch.nn.functional.pad(part, (0, 0, 0, missing))
            self._row_count = row_count

    def read(self, rows: Tensor, episode_starts: Tensor | None = None) -> PolicyState:
        """Return a copy of the state of `rows`, reset where `episode_starts` is True."""
        state = {key: part.index_select(0, rows) for key, part in self._state.items()}
        return state if episode_starts is None else reset_policy_state(state, episode_starts)

    def write(self, rows: Tensor, state: PolicyState) -> None:
        """Replace the state of `rows`."""
        for key, part in state.items():
            self._state[key].index_copy_(0, rows, part)
