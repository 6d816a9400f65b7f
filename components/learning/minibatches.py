"""Joins fragments into a train batch, and splits that into minibatches."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from components.rollout.buffer import RolloutFragment
from footsiesgym.kernels import kernel
from models.tensors import Columns, map_leaves, to_tensors

# Large minibatches have a multiple of this size, since oneDNN compiles and caches code for each.
SIZE_MULTIPLE = 32


class MinibatchPart(NamedTuple):
    """The shard of a minibatch for one thread of one learner."""

    indices: Tensor  # into the train batch
    # For sequences: the keys that `LSTMCore.forward` reads, and "next_indices" within this part.
    sequence_columns: Columns


def concatenate_fragments(fragments: Sequence[RolloutFragment], device: torch.device) -> Columns:
    """Return the fragments' columns as one train batch on `device`."""
    if len(fragments) == 1:
        return map_leaves(lambda column: column.to(device), fragments[0].columns)
    parts, offset = [], 0
    for fragment in fragments:
        links = fragment.columns["next_indices"]
        parts.append(fragment.columns | {"next_indices": links + offset * (links >= 0)})
        offset += len(links)
    return map_leaves(lambda *columns: torch.cat(columns).to(device), *parts)


class MinibatchSampler(ABC):
    """Shuffles one learner's shard of a train batch, on the host.

    Attributes:
        transition_count: how many transitions of the shard are trained on.
        max_minibatch_count: into how many non-empty minibatches the shard can be split.
    """

    transition_count: int
    max_minibatch_count: int

    @abstractmethod
    def iterate_minibatches(
        self, count: int, part_count: int, rng: np.random.Generator
    ) -> Iterator[list[MinibatchPart]]:
        """Yield the `count` minibatches of one epoch, each in up to `part_count` parts.

        A minibatch's transitions do not depend on `part_count`.
        """


class TransitionSampler(MinibatchSampler):
    """Samples single transitions."""

    def __init__(self, batch: Columns, shard: slice) -> None:
        self._device = batch["loss_mask"].device
        self._indices = np.flatnonzero(batch["loss_mask"].numpy(force=True))[shard]
        self.transition_count = self.max_minibatch_count = len(self._indices)

    def iterate_minibatches(
        self, count: int, part_count: int, rng: np.random.Generator
    ) -> Iterator[list[MinibatchPart]]:
        size = self.transition_count // count
        size -= size % SIZE_MULTIPLE if size >= SIZE_MULTIPLE**2 else 0
        shuffled = rng.permutation(self._indices)[: count * size].reshape(count, size)
        for indices in to_tensors(shuffled, self._device):
            yield [MinibatchPart(part, {}) for part in indices.chunk(part_count)]


class SequenceSampler(MinibatchSampler):
    """Samples sequences: all transitions of one seat in one episode and one fragment.

    A sequence includes its PENDING transition, whose value the others bootstrap from.
    """

    def __init__(self, batch: Columns, shard: slice, fragments: Sequence[RolloutFragment]) -> None:
        self._device = batch["loss_mask"].device
        self._links = links = batch["next_indices"].numpy(force=True)
        loss_mask = batch["loss_mask"].numpy(force=True)
        is_start = loss_mask.copy()
        is_start[links[links >= 0]] = False
        self._starts = np.flatnonzero(is_start)[shard]
        self._lengths, self.transition_count = _measure_sequences(links, loss_mask, self._starts)
        self.max_minibatch_count = len(self._starts)
        self._states, self._state_indices = _index_initial_states(fragments)
        self._states = self._states.to(self._device)

    def iterate_minibatches(
        self, count: int, part_count: int, rng: np.random.Generator
    ) -> Iterator[list[MinibatchPart]]:
        for sequences in np.array_split(rng.permutation(len(self._starts)), count):
            sequences = sequences[np.argsort(-self._lengths[sequences], kind="stable")]
            ends = self._lengths[sequences].cumsum()
            cuts = ends.searchsorted(ends[-1] * np.arange(1, part_count) / part_count, "right")
            yield [self._pack(part) for part in np.split(sequences, cuts) if len(part)]

    def _pack(self, sequences: np.ndarray) -> MinibatchPart:
        starts = self._starts[sequences]
        indices, batch_sizes, links = _pack_sequences(self._links, starts, self._lengths[sequences])
        indices, links, state_indices = to_tensors(
            [indices, links, self._state_indices[starts]], self._device
        )
        columns = {"next_indices": links}
        if self._states.shape[1]:
            columns["state_in"] = self._states.index_select(0, state_indices)
            columns["batch_sizes"] = torch.from_numpy(batch_sizes)
        return MinibatchPart(indices, columns)


def sample_dense_minibatches(
    fragment: RolloutFragment, count: int
) -> Iterator[list[MinibatchPart]]:
    """Yield the `count` minibatches of one epoch, whose shapes do not depend on the data.

    It shuffles on the device, and keeps the rows that are outside "loss_mask".

    Args:
        fragment: from a `DeviceRolloutCollector`, whose transitions are a [time, row] grid.
    """
    columns, (row_count, state_size) = fragment.columns, fragment.initial_state.shape
    transition_count, device = len(columns["loss_mask"]), columns["loss_mask"].device
    item_count = row_count if state_size else transition_count
    shuffled = torch.rand(item_count, device=device).argsort()[: item_count - item_count % count]
    time_offsets = torch.arange(0, transition_count, row_count, device=device).unsqueeze(1)
    for items in shuffled.view(count, -1):
        if not state_size:
            yield [MinibatchPart(items, {})]
            continue
        grid = time_offsets + items
        sequence_columns = {
            "state_in": fragment.initial_state[items],
            "episode_starts": columns["episode_starts"][grid],
        }
        yield [MinibatchPart(grid.flatten(), sequence_columns)]


def _index_initial_states(fragments: Sequence[RolloutFragment]) -> tuple[Tensor, np.ndarray]:
    """Return a table of recurrent states whose row 0 is zero, and each transition's row in it."""
    states = [fragment.initial_state for fragment in fragments]
    first_rows = itertools.accumulate(map(len, states), initial=1)
    indices = [np.zeros(len(fragment.columns["loss_mask"]), np.int64) for fragment in fragments]
    for part, state, first_row in zip(indices, states, first_rows, strict=False):
        part[: len(state)] = first_row + np.arange(len(state))
    return torch.cat([states[0].new_zeros(1, states[0].shape[1]), *states]), np.concatenate(indices)


@kernel
def _pack_sequences(
    next_indices: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return time-major indices, batch sizes and links, for sequences of decreasing length."""
    indices, links = np.empty((2, lengths.sum()), np.int64)
    indices[: len(starts)] = starts
    batch_sizes, first, end = np.empty(lengths[0], np.int64), 0, len(starts)
    for step in range(len(batch_sizes)):
        batch_sizes[step] = end - first
        for position in range(first, end):
            links[position] = next_index = next_indices[indices[position]]
            if next_index >= 0:
                indices[end], links[position] = next_index, end
                end += 1
        first += batch_sizes[step]
    return indices, batch_sizes, links


@kernel
def _measure_sequences(
    next_indices: np.ndarray, loss_mask: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, int]:
    """Return each sequence's length, and how many of all their transitions are trained on."""
    lengths, trained_count = np.zeros(len(starts), np.int64), 0
    for sequence, index in enumerate(starts):
        while index >= 0:
            lengths[sequence] += 1
            trained_count += loss_mask[index]
            index = next_indices[index]
    return lengths, trained_count
