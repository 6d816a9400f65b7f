"""Conversions of nested arrays and tensors, and transfers from the host to a device."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")
ALIGNMENT_BYTES = 16

# Tensors by RLlib's column names. The column "obs" can itself be a dict of tensors.
Columns = dict[str, Any]


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to each leaf of nested dicts and lists, and to its peers in `others`."""
    if isinstance(first, dict):
        return {
            key: map_leaves(function, value, *[other[key] for other in others])
            for key, value in first.items()
        }
    if isinstance(first, list):
        return [map_leaves(function, *values) for values in zip(first, *others, strict=True)]
    return function(first, *others)


def list_leaves(nest: Any) -> list[Any]:
    """Return the leaves of nested dicts and lists, in the order of `map_leaves`."""
    leaves: list[Any] = []
    map_leaves(leaves.append, nest)
    return leaves


def to_tensors(arrays: Any, device: torch.device = CPU) -> Any:
    """Convert nested NumPy arrays to tensors on `device`.

    On the CPU they share the arrays' memory, unless that is read-only. Any other device receives
    all of them in one asynchronous transfer.
    """
    if device.type != "cpu":
        return transfer_packed(arrays, device)
    return map_leaves(
        lambda array: torch.from_numpy(array if array.flags.writeable else array.copy()), arrays
    )


def transfer_packed(arrays: Any, device: torch.device) -> Any:
    """Pack nested arrays into one pinned buffer, copy that to `device`, and return views of it."""
    leaves = list_leaves(arrays)
    padded_sizes = (-(-leaf.nbytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES for leaf in leaves)
    *offsets, total_bytes = itertools.accumulate(padded_sizes, initial=0)
    # torch's pinned allocator does not reuse a block until the transfer from it is complete.
    staging = torch.empty(total_bytes, dtype=torch.uint8, pin_memory=device.type == "cuda")
    dtypes = []
    for offset, leaf in zip(offsets, leaves, strict=True):
        target = np.ndarray(leaf.shape, leaf.dtype, staging.numpy(), offset)
        target[...] = leaf
        dtypes.append(torch.from_numpy(target).dtype)
    packed = staging.to(device, non_blocking=True)
    views = (
        packed[offset : offset + leaf.nbytes].view(dtype).view(leaf.shape)
        for offset, leaf, dtype in zip(offsets, leaves, dtypes, strict=True)
    )
    return map_leaves(lambda _: next(views), arrays)


@contextlib.contextmanager
def seed_torch(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's global generators for the CPU and `device`, and restore them on exit."""
    is_cuda = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if is_cuda else []):
        torch.default_generator.manual_seed(seed)
        if is_cuda:
            torch.cuda.manual_seed(seed)
        yield
