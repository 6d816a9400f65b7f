"""The frame data of Footsies. `tables.py` converts it to the arrays that the rules read.

A pair such as (4, 15) is an inclusive range of frames. Speeds are in stage units per second, and
forward is positive.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from footsiesgym.footsies.game.constants import ActionID

FrameRange = tuple[int, int]


class Box(NamedTuple):
    """A rectangle whose center is `x` in front of the fighter, with its bottom at height `y`."""

    x: float
    y: float
    width: float
    height: float


def get_active_boxes(timed_boxes: Iterable[tuple[FrameRange, Box]], frame: int) -> tuple[Box, ...]:
    """Return the boxes whose frame range contains `frame`."""
    return tuple(box for (first, last), box in timed_boxes if first <= frame <= last)


ALL_FRAMES = (0, 500)
BODY = (ALL_FRAMES, Box(0, 0, 1.5, 1.2))

# The frames of a cancellable attack in which pressing attack queues N_SPECIAL.
CANCEL_WINDOW = (1, 5)
GUARD_BREAK_STUN = 30


@dataclass(frozen=True, kw_only=True)
class Attack:
    """The boxes of an attack, and its effects on a hit and on a block. Stun is in frames."""

    threat_box: tuple[FrameRange, Box]  # a victim inside it that holds back starts to guard
    hitbox: tuple[FrameRange, Box]
    hit_move: int  # the move that a hit victim starts. DEAD ends the round.
    hit_stun: int
    blocked_move: int
    blocked_stun: int
    cancellable: bool = False


@dataclass(frozen=True, kw_only=True)
class Move:
    """The frame data of one move. `length` is in frames."""

    length: int
    free: bool = False  # can be canceled on any frame
    blocking: bool = False
    hurtboxes: tuple[tuple[FrameRange, Box], ...] = (BODY,)
    pushbox_width: float = 1.4
    walk_speed: float = 0  # moves the fighter, but is never reported as its velocity
    speeds: dict[FrameRange, float] = field(default_factory=dict)
    attack: Attack | None = None


_GUARD = Move(length=15, blocking=True, speeds={(0, 3): -2, (4, 6): -1, (7, 8): -0.5, (9, 9): 0})

MOVES = {
    ActionID.STAND: Move(length=24, free=True),
    ActionID.FORWARD: Move(length=24, free=True, walk_speed=2.2),
    ActionID.BACKWARD: Move(length=24, free=True, blocking=True, walk_speed=-1.8),
    ActionID.DASH_FORWARD: Move(
        length=16,
        speeds={(0, 2): 5, (3, 8): 7, (9, 11): 5, (12, 13): 2, (14, 14): 1, (15, 15): 0},
    ),
    ActionID.DASH_BACKWARD: Move(
        length=22,
        hurtboxes=(((4, 21), Box(0, 0, 0.9, 1.2)),),
        pushbox_width=0.8,
        speeds={(0, 2): -10, (3, 8): -5, (9, 12): -3, (13, 14): -1, (15, 15): 0},
    ),
    ActionID.N_ATTACK: Move(
        length=22,
        hurtboxes=(BODY, ((4, 15), Box(0.8, 0, 1.6, 0.4)), ((16, 18), Box(0.5, 0, 1, 0.4))),
        attack=Attack(
            threat_box=((0, 5), Box(1.5, 0, 3, 0.4)),
            hitbox=((4, 5), Box(0.9, 0, 1.8, 0.3)),
            hit_move=ActionID.DAMAGE,
            hit_stun=12,
            blocked_move=ActionID.GUARD_CROUCH,
            blocked_stun=12,
            cancellable=True,
        ),
    ),
    ActionID.B_ATTACK: Move(
        length=21,
        hurtboxes=(BODY, ((3, 14), Box(0.7, 0, 1.4, 0.9)), ((15, 17), Box(0.6, 0, 1.2, 0.9))),
        attack=Attack(
            threat_box=((0, 5), Box(1.4, 0.5, 2.8, 0.4)),
            hitbox=((3, 5), Box(0.8, 0, 1.6, 0.9)),
            hit_move=ActionID.DAMAGE,
            hit_stun=12,
            blocked_move=ActionID.GUARD_STAND,
            blocked_stun=12,
            cancellable=True,
        ),
    ),
    ActionID.N_SPECIAL: Move(
        length=44,
        hurtboxes=(BODY, ((10, 25), Box(0.8, 0.7, 1.6, 0.4)), ((26, 28), Box(0.7, 0.7, 1.4, 0.4))),
        speeds={(0, 3): 2, (4, 15): 5, (16, 17): 2, (18, 20): 1, (21, 21): 0},
        attack=Attack(
            threat_box=((0, 14), Box(1.5, 0.8, 3, 0.2)),
            hitbox=((11, 14), Box(1, 0.75, 2, 0.3)),
            hit_move=ActionID.DEAD,
            hit_stun=0,
            blocked_move=ActionID.GUARD_M,
            blocked_stun=15,
        ),
    ),
    ActionID.B_SPECIAL: Move(
        length=55,
        hurtboxes=(((6, 54), BODY[1]),),
        speeds={(0, 2): 3, (3, 10): 2, (11, 15): 1, (16, 16): 0},
        attack=Attack(
            threat_box=((0, 5), Box(1.5, 0.4, 3, 0.3)),
            hitbox=((2, 7), Box(0.6, 0, 1.2, 1)),
            hit_move=ActionID.DEAD,
            hit_stun=0,
            blocked_move=ActionID.GUARD_M,
            blocked_stun=15,
        ),
    ),
    ActionID.DAMAGE: Move(length=17, speeds={(0, 3): -3, (4, 8): -2, (9, 12): -0.5, (13, 13): 0}),
    ActionID.GUARD_M: Move(
        length=23, blocking=True, speeds={(0, 6): -3, (7, 10): -2, (11, 15): -0.5, (16, 16): 0}
    ),
    ActionID.GUARD_STAND: _GUARD,
    ActionID.GUARD_CROUCH: _GUARD,
    ActionID.GUARD_BREAK: Move(
        length=36,
        hurtboxes=((ALL_FRAMES, Box(0, 0, 1.2, 1.2)),),
        speeds={(0, 3): -2, (4, 6): -1, (7, 10): -0.5, (11, 11): 0},
    ),
    ActionID.GUARD_PROXIMITY: Move(length=1, free=True, blocking=True),
    # A round ends when DEAD starts, so neither move is simulated, but observations encode both.
    ActionID.DEAD: Move(length=500, hurtboxes=()),
    ActionID.WIN: Move(length=33, hurtboxes=()),
}
