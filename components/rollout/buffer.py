"""The rollout buffer: transitions as flat, preallocated tensors.

Seats take turns, drop out and change players, so a [time, seat] grid would be mostly padding.
Transitions are listed in the order of their actions instead, and each holds the index of the same
seat's next transition in the same episode.
"""

from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from footsiesgym.batch import Step, allocate_zeros
from footsiesgym.kernels import kernel
from models.networks import ActorCritic
from models.tensors import Columns, map_leaves, to_tensors

# Values of "next_indices" that are not indices:
EPISODE_END = -1  # the return continues with "bootstrap_values", which is 0 at a termination
PENDING = -2  # the seat has not acted again yet


class RolloutFragment:
    """The transitions of one policy from one rollout. RLlib would take a dataclass apart.

    A PENDING transition only provides its value to its predecessor. It comes again at the start of
    the next fragment, and is trained on there, so none is lost or needs a second forward pass.

    Attributes:
        columns: tensors [transition, ...]. "obs" (preprocessed), any "action_mask", "actions",
            "action_logp", "vf_preds", "rewards" (all that the seat earned until it acted again),
            "next_indices", "bootstrap_values", and "loss_mask" (True where it is trained on).
        initial_state: [transition, state] for the leading transitions, whose episodes began before
            this fragment: the recurrent state before each.
    """

    def __init__(self, columns: Columns, initial_state: Tensor, env_steps: int) -> None:
        self.columns = columns
        self.initial_state = initial_state
        self._env_steps = env_steps

    def env_steps(self) -> int:
        return self._env_steps

    def agent_steps(self) -> int:
        return int(self.columns["loss_mask"].sum())

    def clone(self) -> RolloutFragment:
        """Return a copy that outlives the buffer's next rollout."""
        columns = map_leaves(torch.clone, self.columns)
        return RolloutFragment(columns, self.initial_state, self._env_steps)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the tensors as arrays, which Ray sends without copying their storage."""
        arrays = map_leaves(lambda t: _to_array(t.cpu()), [self.columns, self.initial_state])
        return _restore_fragment, (arrays, self._env_steps)


class RolloutBuffer:
    """Records one policy's transitions from a game on the host.

    The networks' inputs and outputs stay on the network's device. Rewards and links are known on
    the host, and are transferred once for each fragment.

    Args:
        network: the policy's network.
        action_space: the game's.
        has_masks: whether the game has action masks.
        row_count: the number of seats in all envs.
        step_count: the env steps in a rollout.
        timeout_cost: above 0, a truncation is a termination with this penalty.
        step_cost: the penalty for each env step.
    """

    def __init__(
        self,
        network: ActorCritic,
        action_space: Space[Any],
        *,
        has_masks: bool,
        row_count: int,
        step_count: int,
        timeout_cost: float = 0.0,
        step_cost: float = 0.0,
    ) -> None:
        capacity, self._device = row_count * (step_count + 1), network.device
        self._timeout_cost, self._step_cost = timeout_cost, step_cost
        self._columns = allocate_policy_columns(network, action_space, capacity)
        if has_masks:
            shape = capacity, network.create_distribution.input_size
            self._columns["action_mask"] = torch.empty(shape, dtype=torch.bool, device=self._device)
        self.bootstrap_values = torch.zeros(capacity, device=self._device)
        self._rewards = np.empty(capacity, np.float32)
        self._next_indices = np.empty(capacity, np.int64)
        self._pending_indices = np.full(row_count, EPISODE_END)  # by row
        self._pending_state = torch.zeros(row_count, network.state_size, device=self._device)
        self._initial_state = self._pending_state[:0]
        self._size = 0

    def start_fragment(self) -> None:
        """Move the PENDING transitions to the front. This overwrites the last fragment."""
        (rows,) = (self._pending_indices != EPISODE_END).nonzero()
        indices, self._size = self._pending_indices[rows], len(rows)
        device_rows, device_indices = to_tensors([rows, indices], self._device)
        map_leaves(
            lambda column: column[: self._size].copy_(column.index_select(0, device_indices)),
            self._columns,
        )
        self._initial_state = self._pending_state.index_select(0, device_rows)
        self.bootstrap_values.zero_()
        self._rewards[: self._size] = self._rewards[indices]
        self._next_indices[: self._size] = PENDING
        self._pending_indices[rows] = np.arange(self._size)

    def append(self, rows: np.ndarray, columns: Columns, start: int = 0) -> None:
        """Append a transition for each of `rows`.

        Args:
            columns: those of `sample_actions`, with any "action_mask", and "rows" as a tensor.
            start: the index in `columns` of the first of these transitions.
        """
        source, target = slice(start, start + len(rows)), slice(self._size, self._size + len(rows))
        _link_transitions(
            rows, self._size, self._pending_indices, self._next_indices, self._rewards
        )
        self._size = target.stop
        for key, stored in self._columns.items():
            map_leaves(lambda column, new: column[target].copy_(new[source]), stored, columns[key])
        if "state_in" in columns:
            self._pending_state.index_copy_(0, columns["rows"][source], columns["state_in"][source])

    def add_rewards(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        """Add a step's rewards to the PENDING transitions, and close the episodes that ended.

        Returns:
            The truncated rows, and the indices at which `bootstrap_values` must be set for them.
        """
        return _add_rewards(
            step.rewards,
            step.terminated,
            step.truncated,
            step.aborted,
            self._timeout_cost,
            self._step_cost,
            self._pending_indices,
            self._next_indices,
            self._rewards,
        )

    def get_fragment(self, env_steps: int) -> RolloutFragment:
        """Return views of the transitions, which are valid until `start_fragment`."""
        next_indices = self._next_indices[: self._size]
        host_columns = {
            "rewards": self._rewards[: self._size],
            "next_indices": next_indices,
            "loss_mask": next_indices != PENDING,
        }
        stored = self._columns | {"bootstrap_values": self.bootstrap_values}
        columns = map_leaves(lambda column: column[: self._size], stored)
        columns |= to_tensors(host_columns, self._device)
        return RolloutFragment(columns, self._initial_state, env_steps)


def allocate_policy_columns(network: ActorCritic, action_space: Any, capacity: int) -> Columns:
    """Allocate the columns that `sample_actions` fills, [capacity, ...] on the network's device."""
    inputs = to_tensors(allocate_zeros(network.preprocessor.space, (0,)))
    action_dtype = torch.float32 if network.create_distribution.is_continuous else torch.int64
    templates = {
        "obs": inputs if network.input_dtype is None else inputs.to(network.input_dtype),
        "actions": torch.empty(0, *action_space.shape, dtype=action_dtype),
        "action_logp": torch.empty(0),
        "vf_preds": torch.empty(0),
    }
    return map_leaves(
        lambda t: torch.empty(capacity, *t.shape[1:], dtype=t.dtype, device=network.device),
        templates,
    )


def _to_array(tensor: Tensor) -> tuple[np.ndarray, torch.dtype]:
    """Return the array and the dtype. bfloat16, which NumPy lacks, is viewed as int16."""
    bits = tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor
    return bits.numpy(), tensor.dtype


def _restore_fragment(arrays: Any, env_steps: int) -> RolloutFragment:
    columns, initial_state = map_leaves(lambda pair: to_tensors(pair[0]).view(pair[1]), arrays)
    return RolloutFragment(columns, initial_state, env_steps)


@kernel
def _link_transitions(
    rows: np.ndarray,
    start: int,
    pending_indices: np.ndarray,
    next_indices: np.ndarray,
    rewards: np.ndarray,
) -> None:
    for offset, row in enumerate(rows):
        index = start + offset
        if pending_indices[row] != EPISODE_END:
            next_indices[pending_indices[row]] = index
        pending_indices[row] = index
        next_indices[index], rewards[index] = PENDING, 0


@kernel
def _add_rewards(
    step_rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    aborted: np.ndarray,
    timeout_cost: float,
    step_cost: float,
    pending_indices: np.ndarray,
    next_indices: np.ndarray,
    rewards: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    truncations = np.empty((2, len(pending_indices)), np.int64)
    count = 0
    for row, (env_index, seat) in enumerate(np.ndindex(step_rewards.shape)):
        index = pending_indices[row]
        if index == EPISODE_END:  # another player's seat, or one that has not acted yet
            continue
        rewards[index] += step_rewards[env_index, seat] - step_cost
        if terminated[env_index, seat] or truncated[env_index, seat]:
            next_indices[index] = pending_indices[row] = EPISODE_END
        if truncated[env_index, seat] and not terminated[env_index, seat]:
            if timeout_cost > 0 and not aborted[env_index]:
                rewards[index] -= timeout_cost
            else:
                truncations[0, count], truncations[1, count] = row, index
                count += 1
    return truncations[0, :count], truncations[1, :count]
