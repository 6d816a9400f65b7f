"""Checksummed saved states."""

import numpy as np
import pytest

from footsiesgym import InputError, make_batch
from footsiesgym.utils.checksums import StateSerializer

SERIALIZER = StateSerializer(2, {"frame_skip": 4})
VALUES = np.array([1, 2], np.int32)


@pytest.mark.parametrize(
    "state",
    [
        {},
        {"values": VALUES},
        SERIALIZER.save({"values": VALUES}) | {"values": VALUES + 1},
        SERIALIZER.save({"values": VALUES}) | {"values": VALUES.view(np.float32)},
        SERIALIZER.save({"values": VALUES[:1]}),
        StateSerializer(3, SERIALIZER.settings).save({"values": VALUES}),
        StateSerializer(2, {"frame_skip": 2}).save({"values": VALUES}),
    ],
)
def test_restore_rejects_invalid_state_and_changes_nothing(state):
    target = np.zeros_like(VALUES)
    with pytest.raises(InputError, match=r"same num_games \(2\) and settings"):
        SERIALIZER.restore(state, {"values": target})
    assert not target.any()


def test_footsies_restores_state_from_npz_file(tmp_path):
    game = make_batch("footsies", np.int64(3), varied_starts=1, frame_skip=np.int64(4))
    expected = game.reset().observations
    np.savez(tmp_path / "state.npz", **game.get_state())
    with np.load(tmp_path / "state.npz") as state:
        step = make_batch("footsies", 3).set_state(state)
    np.testing.assert_array_equal(step.observations, expected)
