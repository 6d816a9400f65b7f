"""The data of `moves.py` as arrays for the kernels, indexed by a move's rank among the ids."""

from collections.abc import Callable

import numpy as np

from footsiesgym.footsies.game.constants import ActionID
from footsiesgym.footsies.moves import MOVES, Box, Move, get_active_boxes
from footsiesgym.kernels import inline_kernel

MOVE_IDS = np.array(sorted(MOVES))
_MOVES = [MOVES[move_id] for move_id in MOVE_IDS]
NUM_MOVES = len(_MOVES)
TABLE_FRAMES = 64  # more than the length of any simulated move
OUT_OF_REACH = -1.0  # no gap between fighters is this small
HIT, THREAT = 0, 1  # the kinds of contact


def get_move_index(move_id: int) -> np.int32:
    """Return the table index of the move whose `ActionID` is `move_id`."""
    return np.int32(MOVE_IDS.tolist().index(move_id))


STAND = get_move_index(ActionID.STAND)
FORWARD = get_move_index(ActionID.FORWARD)
BACKWARD = get_move_index(ActionID.BACKWARD)
DASH_FORWARD = get_move_index(ActionID.DASH_FORWARD)
DASH_BACKWARD = get_move_index(ActionID.DASH_BACKWARD)
N_ATTACK = get_move_index(ActionID.N_ATTACK)
B_ATTACK = get_move_index(ActionID.B_ATTACK)
N_SPECIAL = get_move_index(ActionID.N_SPECIAL)
B_SPECIAL = get_move_index(ActionID.B_SPECIAL)
DAMAGE = get_move_index(ActionID.DAMAGE)
GUARD_BREAK = get_move_index(ActionID.GUARD_BREAK)
GUARD_PROXIMITY = get_move_index(ActionID.GUARD_PROXIMITY)
DEAD = get_move_index(ActionID.DEAD)


def make_bit_set(*members: int | np.int32) -> int:
    """Return `members`, each below 32, as a bit mask, which a vectorized loop can test."""
    return sum(1 << int(member) for member in members)


@inline_kernel
def has_member(member: int, members: int) -> bool:
    """Return whether `member` is in `members`, a result of `make_bit_set`."""
    return np.int32(np.uint32(members) >> (np.uint32(member) & 31)) & 1 != 0


def _select_moves(predicate: Callable[[Move], bool]) -> int:
    return make_bit_set(*(index for index, move in enumerate(_MOVES) if predicate(move)))


FREE_MOVES = _select_moves(lambda move: move.free)
BLOCKING_MOVES = _select_moves(lambda move: move.blocking)
WALKS = _select_moves(lambda move: move.walk_speed != 0)
CANCELLABLE_MOVES = _select_moves(lambda move: move.attack is not None and move.attack.cancellable)
NORMAL_ATTACKS = make_bit_set(N_ATTACK, B_ATTACK)
SPECIALS = make_bit_set(N_SPECIAL, B_SPECIAL)
DASHES = make_bit_set(DASH_FORWARD, DASH_BACKWARD)

LENGTH = np.array([move.length for move in _MOVES], np.int32)

# [move, blocked]: the move that an attack's victim starts, and both fighters' stun.
VICTIM_MOVE = np.zeros((NUM_MOVES, 2), np.int32)
STUN = np.zeros((NUM_MOVES, 2), np.int32)
for _index, _move in enumerate(_MOVES):
    if _attack := _move.attack:
        VICTIM_MOVE[_index] = get_move_index(_attack.hit_move), get_move_index(_attack.blocked_move)
        STUN[_index] = _attack.hit_stun, _attack.blocked_stun


def _get_speed(move: Move, frame: int) -> float:
    """Return the speed on `frame`, or NaN if it neither moves the fighter nor sets its velocity."""
    speeds = (speed for (first, last), speed in move.speeds.items() if first <= frame <= last)
    return move.walk_speed or next(speeds, np.nan)


def _find_contact(attack_boxes: tuple[Box, ...], hurtboxes: tuple[Box, ...]) -> tuple[float, ...]:
    """Return (x, width / 2) of the striking box, then of the hurtbox, that touch at maximum range.

    Fighters always face each other and never swap sides, and no box starts in front of its
    owner. So boxes at a common height touch exactly when their front edges do. If there are no
    such boxes, all values are NaN.
    """
    contacts = (
        (box.x, box.width / 2, hurtbox.x, hurtbox.width / 2)
        for box in attack_boxes
        for hurtbox in hurtboxes
        if np.float32(box.y) <= _compute_top(hurtbox) and np.float32(hurtbox.y) <= _compute_top(box)
    )
    return max(contacts, key=sum, default=(np.nan,) * 4)


def _compute_top(box: Box) -> np.float32:
    return np.float32(box.y) + np.float32(box.height)


def _compute_reach(attack_boxes: tuple[Box, ...], hurtboxes: tuple[Box, ...]) -> float:
    """Return the largest gap between the fighters at which the boxes touch, ignoring rounding."""
    return float(np.nan_to_num(sum(_find_contact(attack_boxes, hurtboxes)), nan=OUT_OF_REACH))


def _build_pose_tables() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Index the distinct sets of boxes, and compute the reach and contact of each pair."""
    attack_sets: dict[tuple[tuple[Box, ...], tuple[Box, ...]], int] = {}
    hurt_sets: dict[tuple[Box, ...], int] = {}
    fields = "speed", "pushbox", "length", "attack_set", "hurt_set"
    dtype = list(zip(fields, ("f4", "f4", "i4", "u2", "u2"), strict=True))
    poses = np.zeros((NUM_MOVES, TABLE_FRAMES), dtype)
    for index, frame in np.ndindex(poses.shape):
        move, attack = _MOVES[index], _MOVES[index].attack
        hitboxes = get_active_boxes([attack.hitbox] if attack else [], frame)
        threat_boxes = get_active_boxes([attack.threat_box] if attack else [], frame)
        attack_set = attack_sets.setdefault((hitboxes, threat_boxes), len(attack_sets))
        hurt_set = hurt_sets.setdefault(get_active_boxes(move.hurtboxes, frame), len(hurt_sets))
        speed = _get_speed(move, frame)
        poses[index, frame] = speed, move.pushbox_width, move.length, attack_set, hurt_set
    reaches = [
        [
            tuple(_compute_reach(boxes, hurtboxes) for boxes in attack_boxes)
            for hurtboxes in hurt_sets
        ]
        for attack_boxes in attack_sets
    ]
    contacts = [
        [[_find_contact(boxes, hurtboxes) for boxes in attack_boxes] for hurtboxes in hurt_sets]
        for attack_boxes in attack_sets
    ]
    return poses, np.array(reaches, [("hit", "f4"), ("threat", "f4")]), np.array(contacts, "f4")


# One array for each field, because a constant in a CUDA kernel cannot have a record dtype.
_POSES, _REACH, _CONTACTS = _build_pose_tables()
# Indexed by the pose, which is move * TABLE_FRAMES + frame.
POSE_SPEED, POSE_PUSHBOX, POSE_LENGTH, POSE_ATTACK_SET, POSE_HURT_SET = (
    _POSES[field].flatten() for field in _POSES.dtype.names or ()
)
# [the attacker's set of hitboxes and threat boxes, the victim's set of hurtboxes]
HIT_REACH, THREAT_REACH = _REACH["hit"].copy(), _REACH["threat"].copy()
# [attack set, hurt set, HIT or THREAT]
STRIKE_X, STRIKE_HALF_WIDTH, HURTBOX_X, HURTBOX_HALF_WIDTH = np.moveaxis(_CONTACTS, -1, 0).copy()
