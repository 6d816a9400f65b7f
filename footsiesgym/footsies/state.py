"""The memory layout of a batch of envs.

Envs are stored in blocks of `LANES`, with one array of lanes for each field. A loop over lanes
without branches or table lookups then compiles to vector instructions, which is what makes the
engine fast. Every field is 4 bytes wide, including flags, so that all vectors hold the same number
of lanes and an env can be copied as a column of words.
"""

from typing import Any

import numpy as np

from footsiesgym.footsies import tables
from footsiesgym.kernels import inline_kernel

SEAT_NAMES = ("p1", "p2")
LANES = 64
START_POSITION = 2.0
FULL_GUARD = 3

# Numba reads a record's fields as attributes, which no Python type can express.
Record = Any


def make_lane_dtype(*, floats: tuple[str, ...] = (), ints: tuple[str, ...] = ()) -> np.dtype[Any]:
    """Return a record dtype with a float32 or int32 array [lane] for each field name."""
    return np.dtype(
        [(name, "f4", LANES) for name in floats] + [(name, "i4", LANES) for name in ints]
    )


# The fighter fields that a game server reports. The observe stage reads no others.
REPORTED_FLOATS = ("position", "velocity")
REPORTED_INTS = (
    "vital",
    "guard",
    "move",
    "frame",
    "length",
    "hits_landed",
    "stun",
    "shake",
    "advantage",
    "forward_primed",
    "back_primed",
    "attack_held",  # consecutive frames, up to FULL_CHARGE
)
# The fields that only the rules read. A history has one bit per frame, with the newest lowest.
HIDDEN_INTS = ("forward_history", "back_history", "cancel_queued", "break_pending", "threatened")

FIGHTERS = make_lane_dtype(floats=REPORTED_FLOATS, ints=REPORTED_INTS + HIDDEN_INTS)
# The state of the advance stage, which is all that a game server has.
FIGHTS = np.dtype([("p1", FIGHTERS), ("p2", FIGHTERS), ("frame_count", "i4", LANES)])

EVENTS = ("attacks", "specials", "dashes", "guard_hits", "guard_breaks")
SEATS = make_lane_dtype(
    ints=("chosen", "charging", "last_guard", "last_move", "last_frame", *EVENTS)
)
# The state of the other two stages, which the client keeps when a server simulates the frames.
ROUNDS = np.dtype([("p1", SEATS), ("p2", SEATS), ("steps", "i4", LANES)])


def count_blocks(env_count: int) -> int:
    """Return the number of blocks that hold `env_count` envs."""
    return -(-env_count // LANES)


def _create_initial_blocks() -> tuple[np.ndarray, np.ndarray]:
    fights, rounds = np.zeros(1, FIGHTS), np.zeros(1, ROUNDS)
    fights["frame_count"] = -1
    for seat, position in (("p1", -START_POSITION), ("p2", START_POSITION)):
        fighters = fights[seat]
        fighters["position"] = position
        fighters["vital"] = 1
        fighters["guard"] = rounds[seat]["last_guard"] = FULL_GUARD
        fighters["move"] = rounds[seat]["last_move"] = tables.STAND
        fighters["length"] = tables.LENGTH[tables.STAND]
    return fights, rounds


INITIAL_FIGHTS, INITIAL_ROUNDS = _create_initial_blocks()


@inline_kernel
def lane_range(start: int, stop: int) -> range:
    """Return an unsigned range: Numba's check for negative indices would prevent vectorization."""
    return range(np.uint64(start), np.uint64(stop))


@inline_kernel
def copy_lane(source: np.ndarray, target: np.ndarray, lane: int) -> None:
    """Copy one env from `source` to `target`, which each hold one block."""
    source_words, target_words = source.view(np.int32), target.view(np.int32)
    for word in range(np.int64(lane), len(source_words), LANES):
        target_words[word] = source_words[word]
