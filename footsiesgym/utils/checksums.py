"""Checksummed saved states: the format of every game's `get_state` and `set_state`."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from footsiesgym.errors import InputError


@dataclass(frozen=True)
class StateSerializer:
    """Saves and restores the arrays of a batch, with a checksum of its settings and their bytes.

    Kernels index arrays with a state's values and check no bounds, so a modified or incompatible
    state must not reach them. Pass records that have padding as a uint8 view, since NumPy does
    not copy padding.

    Args:
        env_count: the number of envs in the batch.
        settings: plain values whose `repr` is equal for batches that can share states.
    """

    env_count: int
    settings: object

    def save(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return copies of `arrays`, and their checksum under the key "checksum"."""
        copies = {name: array.copy() for name, array in arrays.items()}
        return copies | {"checksum": self._compute_checksum(copies)}

    def restore(self, state: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray]) -> None:
        """Copy `state`, a result of `save`, into `arrays`.

        Raises:
            InputError: if `state` was modified or is from an incompatible batch. `arrays` are then
                unchanged.
        """
        saved = {name: np.asarray(state.get(name, ())) for name in arrays}
        is_valid = _get_layout(saved) == _get_layout(arrays) and np.array_equal(
            state.get("checksum", ()), self._compute_checksum(saved)
        )
        if not is_valid:
            raise InputError(
                "This state was modified, or is from an incompatible batch. It needs the same "
                f"num_games ({self.env_count}) and settings."
            )
        for name, array in arrays.items():
            array[...] = saved[name]

    def _compute_checksum(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        digest = hashlib.sha256(repr((self.env_count, self.settings, _get_layout(arrays))).encode())
        for array in arrays.values():
            digest.update(array.tobytes())
        return np.frombuffer(digest.digest(), np.uint8)


def _get_layout(arrays: Mapping[str, np.ndarray]) -> list[object]:
    return [(name, array.shape, array.dtype) for name, array in arrays.items()]
