"""A stick figure's pose in each frame of each move. Limbs extend as far as the hitboxes."""

import functools
from typing import NamedTuple

import numpy as np

from footsiesgym.footsies.game.constants import ActionID

Point = tuple[float, float]  # in front of the fighter and above the floor, in stage units


class Pose(NamedTuple):
    """The position of each body part. The defaults are the standing pose."""

    head: Point = (0.14, 1.16)
    chest: Point = (0.04, 0.90)
    hip: Point = (-0.06, 0.52)
    lead_hand: Point = (0.52, 0.90)
    rear_hand: Point = (0.30, 0.74)
    lead_foot: Point = (0.42, 0.0)
    rear_foot: Point = (-0.50, 0.0)


def _translate_pose(pose: Pose, forward: float, up: float, feet: bool = False) -> Pose:
    parts = Pose._fields if feet else Pose._fields[:-2]
    return pose._replace(
        **{part: (getattr(pose, part)[0] + forward, getattr(pose, part)[1] + up) for part in parts}
    )


STANCE = Pose()
BOBBING = _translate_pose(STANCE, 0, -0.04)
_STRIDING = STANCE._replace(lead_foot=(0.58, 0.0), rear_foot=(-0.52, 0.0))
_GATHERED = STANCE._replace(lead_foot=(0.24, 0.0), rear_foot=(-0.22, 0.08))
ADVANCING = [_translate_pose(pose, 0.12, 0) for pose in (_STRIDING, _GATHERED)]
RETREATING = [
    _translate_pose(pose, -0.14, 0)._replace(lead_hand=(0.28, 1.04), rear_hand=(0.22, 0.84))
    for pose in (_STRIDING, _GATHERED)
]
# fmt: off
RUSHING = Pose((0.62, 0.94), (0.40, 0.76), (0.04, 0.50), (0.66, 0.56), (-0.30, 0.80), (0.40, 0.0), (-0.74, 0.20))
HOPPING = Pose((-0.30, 1.30), (-0.20, 1.04), (-0.10, 0.68), (0.24, 1.10), (0.16, 0.90), (0.42, 0.22), (0.06, 0.16))
CROUCHING = Pose((0.16, 0.88), (0.06, 0.63), (-0.06, 0.30), (0.46, 0.62), (0.26, 0.48), (0.36, 0.0), (-0.46, 0.0))
SWEEPING = Pose((-0.08, 0.82), (0.10, 0.58), (0.42, 0.28), (0.56, 0.66), (-0.30, 0.04), (1.70, 0.08), (0.0, 0.0))
KNEE_UP = STANCE._replace(head=(0.04, 1.18), hip=(0.06, 0.56), lead_foot=(0.40, 0.34))
KICKING = Pose((0.02, 1.14), (0.16, 0.90), (0.44, 0.58), (0.56, 0.98), (-0.26, 0.70), (1.50, 0.66), (0.06, 0.0))
WINDING_UP = Pose((-0.16, 1.06), (-0.20, 0.82), (-0.16, 0.46), (0.34, 0.80), (-0.72, 0.92), (0.50, 0.0), (-0.56, 0.0))
LUNGING = Pose((0.86, 1.12), (0.72, 0.88), (0.34, 0.50), (0.36, 0.70), (1.88, 0.90), (0.80, 0.0), (-0.66, 0.0))
SCOOPING = Pose((0.42, 0.94), (0.34, 0.70), (0.10, 0.36), (1.08, 0.62), (0.0, 0.56), (0.56, 0.0), (-0.50, 0.0))
RISING = Pose((0.26, 1.30), (0.34, 1.04), (0.24, 0.66), (0.98, 1.34), (0.02, 0.76), (0.52, 0.34), (0.04, 0.06))
SOARING = _translate_pose(RISING._replace(lead_hand=(0.62, 1.66)), -0.1, 0.42, feet=True)
REELING = Pose((-0.52, 1.12), (-0.30, 0.90), (0.0, 0.54), (0.30, 1.04), (0.14, 0.66), (0.56, 0.14), (-0.34, 0.0))
COVERING = _translate_pose(STANCE, -0.16, -0.02)._replace(lead_hand=(0.30, 1.20), rear_hand=(0.32, 0.98))
DUCKING = _translate_pose(CROUCHING, -0.14, 0)._replace(lead_hand=(0.38, 0.26), rear_hand=(0.34, 0.56))
BRACING = Pose((-0.30, 1.0), (-0.26, 0.76), (-0.30, 0.42), (0.36, 0.98), (0.36, 0.76), (0.40, 0.0), (-0.78, 0.0))
WARY = _translate_pose(STANCE, -0.10, -0.08)._replace(lead_hand=(0.36, 1.06), rear_hand=(0.34, 0.86))
DAZED = Pose((-0.34, 1.20), (-0.18, 0.96), (0.0, 0.58), (0.34, 1.38), (-0.74, 1.20), (0.30, 0.0), (-0.30, 0.0))
FLYING = Pose((-1.0, 0.92), (-0.72, 0.86), (-0.34, 0.72), (-0.40, 1.32), (-0.84, 0.40), (0.36, 0.86), (0.24, 0.46))
LYING = Pose((-1.0, 0.16), (-0.72, 0.12), (-0.34, 0.10), (-0.26, 0.30), (-0.30, 0.04), (0.26, 0.0), (0.38, 0.0))
CHEERING = Pose((0.0, 1.32), (0.0, 1.04), (0.0, 0.66), (0.44, 1.52), (-0.44, 1.52), (0.26, 0.0), (-0.26, 0.0))

# Each move's keyframes. Poses are interpolated between them, and constant after the last.
KEYFRAMES: dict[int, dict[int, Pose]] = {
    ActionID.STAND: {0: STANCE, 12: BOBBING, 24: STANCE},
    ActionID.FORWARD: {0: ADVANCING[0], 12: ADVANCING[1], 24: ADVANCING[0]},
    ActionID.BACKWARD: {0: RETREATING[0], 12: RETREATING[1], 24: RETREATING[0]},
    ActionID.DASH_FORWARD: {0: RUSHING, 10: RUSHING, 16: STANCE},
    ActionID.DASH_BACKWARD: {0: HOPPING, 9: HOPPING, 15: BOBBING, 22: STANCE},
    ActionID.N_ATTACK: {0: BOBBING, 3: CROUCHING, 4: SWEEPING, 14: SWEEPING, 19: CROUCHING, 22: STANCE},
    ActionID.B_ATTACK: {0: KNEE_UP, 2: KNEE_UP, 3: KICKING, 13: KICKING, 18: KNEE_UP, 21: STANCE},
    ActionID.N_SPECIAL: {0: BOBBING, 3: WINDING_UP, 9: WINDING_UP, 11: LUNGING, 25: LUNGING, 32: CROUCHING, 44: STANCE},
    ActionID.B_SPECIAL: {0: CROUCHING, 2: SCOOPING, 7: RISING, 20: SOARING, 28: SOARING, 40: CROUCHING, 55: STANCE},
    ActionID.DAMAGE: {0: REELING, 10: REELING, 17: STANCE},
    ActionID.GUARD_M: {0: BRACING, 17: BRACING, 23: STANCE},
    ActionID.GUARD_STAND: {0: COVERING, 11: COVERING, 15: STANCE},
    ActionID.GUARD_CROUCH: {0: DUCKING, 11: DUCKING, 15: STANCE},
    ActionID.GUARD_BREAK: {0: DAZED, 14: _translate_pose(DAZED, -0.12, -0.06), 29: DAZED, 36: STANCE},
    ActionID.GUARD_PROXIMITY: {0: WARY},
    ActionID.DEAD: {0: _translate_pose(REELING, -0.1, 0.1, feet=True), 10: FLYING, 24: LYING},
    ActionID.WIN: {0: STANCE, 10: CHEERING},
}
# fmt: on


@functools.lru_cache(1024)
def get_pose(move: int, frame: int) -> Pose:
    """Return the pose on `frame` of `move`, an `ActionID`."""
    keyframes = KEYFRAMES[move]
    tracks = np.reshape(list(keyframes.values()), (len(keyframes), -1)).T
    values = [float(np.interp(frame, list(keyframes), track)) for track in tracks]
    return Pose(*zip(values[::2], values[1::2], strict=True))
