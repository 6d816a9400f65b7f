"""Conversions from arrays to tensors, and the packed transfer that a GPU receives."""

import numpy as np
import pytest
import torch

from models.tensors import CPU, list_leaves, map_leaves, seed_torch, to_tensors, transfer_packed


def test_transfer_packed_copies_nested_arrays_into_one_aligned_buffer():
    rng = np.random.default_rng(0)
    arrays = [
        {"mask": rng.random((3, 5)) < 0.5, "rows": np.arange(7)},
        {
            "obs": {
                "image": rng.integers(256, size=(1, 3, 3), dtype="u1"),
                "empty": np.zeros((0, 4)),
            }
        },
        [],
        rng.random((5, 2), np.float32).T,
        np.arange(9, dtype="i2")[::-2],
        np.broadcast_to(np.float64(2.5), (3,)),  # read-only
        np.array(4, "i4"),
    ]
    expected = map_leaves(lambda array: torch.from_numpy(array.copy()), arrays)
    tensors = transfer_packed(arrays, CPU)
    arrays[0]["rows"][:] = 0
    torch.testing.assert_close(tensors, expected, rtol=0, atol=0)
    assert len({tensor.untyped_storage().data_ptr() for tensor in list_leaves(tensors)}) == 1
    assert all(tensor.data_ptr() % 16 == 0 for tensor in list_leaves(tensors))


@pytest.mark.parametrize("arrays", [[[], []], [np.zeros(0, np.int64)] * 2], ids=["none", "empty"])
def test_transfer_packed_accepts_zero_bytes(arrays):
    """A buffer's first rollout transfers empty index arrays."""
    torch.testing.assert_close(transfer_packed(arrays, CPU), to_tensors(arrays))


def test_to_tensors_shares_memory_on_the_cpu_unless_it_is_read_only():
    writable, read_only = np.zeros(2), np.zeros(2)
    read_only.flags.writeable = False
    for tensor in to_tensors([writable, read_only]):
        tensor.fill_(1)
    assert (writable.tolist(), read_only.tolist()) == ([1, 1], [0, 0])


def test_seed_torch_is_repeatable_and_restores_the_generator():
    def sample_number(seed):
        with seed_torch(seed):
            return torch.rand(()).item()

    state = torch.get_rng_state()
    assert sample_number(1) == sample_number(1) != sample_number(2)
    assert torch.equal(torch.get_rng_state(), state)
