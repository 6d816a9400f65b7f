"""The state that a game server reports, with the fields of the protocol's BatchRawState."""

from typing import Any

import numpy as np

from footsiesgym.footsies import tables
from footsiesgym.footsies.rules import FULL_CHARGE, MAX_SHAKE, is_knockout
from footsiesgym.footsies.state import FULL_GUARD, LANES, SEAT_NAMES, Record, lane_range
from footsiesgym.footsies.tables import has_member
from footsiesgym.kernels import inline_kernel, no_alloc_kernel

ROUND_FIGHT, ROUND_KO = 2, 3
ROUND_FIELDS = ("round_states", "dones", "rewards", "frame_counts")
PLAYER_FIELDS = {
    "position_x": "f4",
    "is_dead": "i4",
    "vital_health": "i4",
    "guard_health": "i4",
    "current_action_id": "i4",
    "current_action_frame": "i4",
    "current_action_frame_count": "i4",
    "is_action_end": "i4",
    "is_always_cancelable": "i4",
    "current_action_hit_count": "i4",
    "current_hit_stun_frame": "i4",
    "is_in_hit_stun": "i4",
    "sprite_shake_position": "i4",
    "max_sprite_shake_frame": "i4",
    "velocity_x": "f4",
    "is_face_right": "i4",
    "current_frame_advantage": "i4",
    "would_next_forward_input_dash": "i4",
    "would_next_backward_input_dash": "i4",
    "special_attack_progress": "f4",
}


def _make_report_dtype(*shape: int) -> np.dtype[Any]:
    player = [(name, dtype, shape) for name, dtype in PLAYER_FIELDS.items()]
    common = [(name, "i4", shape) for name in ROUND_FIELDS]
    return np.dtype([*common, *((seat, player) for seat in SEAT_NAMES)])


REPORT = _make_report_dtype()  # of one fight
REPORTS = _make_report_dtype(LANES)  # of one block of fights

NO_MOVE = -1
_MOVE_BY_ID = np.full(tables.MOVE_IDS.max() + 1, NO_MOVE, np.int32)
_MOVE_BY_ID[tables.MOVE_IDS] = np.arange(tables.NUM_MOVES)


def view_as_words(reports: np.ndarray) -> np.ndarray:
    """View REPORTS [block] as int32 [block, field, lane]."""
    return reports.view(np.int32).reshape(len(reports), -1, LANES)


@no_alloc_kernel
def write_reports(fights: np.ndarray, env_count: int, reports: np.ndarray) -> None:
    """Write the first `env_count` envs of `fights`, FIGHTS [block], to REPORTS [block]."""
    for block in range(len(fights)):
        fight, report = fights[block], reports[block]
        lanes = lane_range(0, min(LANES, env_count - block * LANES))
        for lane in lanes:
            is_done = is_knockout(fight, lane)
            report.round_states[lane], report.dones[lane] = (
                ROUND_KO if is_done else ROUND_FIGHT,
                is_done,
            )
            report.rewards[lane] = fight.p1.vital[lane] - fight.p2.vital[lane]
            report.frame_counts[lane] = fight.frame_count[lane]
        _write_fighter(fight.p1, report.p1, lanes, True)
        _write_fighter(fight.p2, report.p2, lanes, False)


@inline_kernel
def _write_fighter(fighter: Record, report: Record, lanes: range, faces_right: bool) -> None:
    for lane in lanes:
        report.position_x[lane] = fighter.position[lane]
        report.is_dead[lane] = fighter.vital[lane] == 0
        report.vital_health[lane] = fighter.vital[lane]
        report.guard_health[lane] = fighter.guard[lane]
        report.current_action_frame[lane] = fighter.frame[lane]
        report.current_action_frame_count[lane] = fighter.length[lane]
        report.is_action_end[lane] = fighter.frame[lane] >= fighter.length[lane]
        report.is_always_cancelable[lane] = has_member(fighter.move[lane], tables.FREE_MOVES)
        report.current_action_hit_count[lane] = fighter.hits_landed[lane]
        report.current_hit_stun_frame[lane] = fighter.stun[lane]
        report.is_in_hit_stun[lane] = fighter.stun[lane] > 0
        report.sprite_shake_position[lane] = fighter.shake[lane]
        report.max_sprite_shake_frame[lane] = MAX_SHAKE
        report.velocity_x[lane] = fighter.velocity[lane]
        report.is_face_right[lane] = faces_right
        report.current_frame_advantage[lane] = fighter.advantage[lane]
        report.would_next_forward_input_dash[lane] = fighter.forward_primed[lane]
        report.would_next_backward_input_dash[lane] = fighter.back_primed[lane]
        report.special_attack_progress[lane] = fighter.attack_held[lane] / FULL_CHARGE
    for lane in lanes:
        report.current_action_id[lane] = tables.MOVE_IDS[fighter.move[lane]]


@no_alloc_kernel
def has_advanced_by(reports: np.ndarray, idle: np.ndarray, fights: np.ndarray, frames: int) -> bool:
    """Return whether each non-idle env is `frames` ahead of `fights`, or has stopped at a KO."""
    for env_index in range(len(idle)):
        block, lane = divmod(np.uint64(env_index), np.uint64(LANES))
        elapsed = np.int32(reports[block].frame_counts[lane] - fights[block].frame_count[lane])
        min_frames = 1 if reports[block].dones[lane] else frames
        if not (idle[env_index] or min_frames <= elapsed <= frames):
            return False
    return True


@no_alloc_kernel
def read_reports(reports: np.ndarray, idle: np.ndarray, fights: np.ndarray) -> bool:
    """Copy the reports of the envs that are not idle into `fights`.

    Returns:
        False as soon as a move or a guard health is invalid. Those index the observations, which
            have no bounds checks.
    """
    for env_index in range(len(idle)):
        block, lane = divmod(np.uint64(env_index), np.uint64(LANES))
        fight, report = fights[block], reports[block]
        if idle[env_index]:
            continue
        if not (_is_valid(report.p1, lane) and _is_valid(report.p2, lane)):
            return False
        fight.frame_count[lane] = report.frame_counts[lane]
        _read_fighter(report.p1, fight.p1, lane)
        _read_fighter(report.p2, fight.p2, lane)
    return True


@inline_kernel
def _is_valid(report: Record, lane: Any) -> bool:
    move_id = report.current_action_id[lane]
    is_move = 0 <= move_id < len(_MOVE_BY_ID) and _MOVE_BY_ID[move_id] != NO_MOVE
    return is_move and 0 <= report.guard_health[lane] <= FULL_GUARD


@inline_kernel
def _read_fighter(report: Record, fighter: Record, lane: Any) -> None:
    fighter.position[lane] = report.position_x[lane]
    fighter.velocity[lane] = report.velocity_x[lane]
    fighter.vital[lane] = report.vital_health[lane] > 0
    fighter.guard[lane] = report.guard_health[lane]
    fighter.move[lane] = _MOVE_BY_ID[report.current_action_id[lane]]
    fighter.frame[lane] = report.current_action_frame[lane]
    fighter.length[lane] = report.current_action_frame_count[lane]
    fighter.hits_landed[lane] = report.current_action_hit_count[lane]
    fighter.stun[lane] = report.current_hit_stun_frame[lane]
    fighter.shake[lane] = report.sprite_shake_position[lane]
    fighter.advantage[lane] = report.current_frame_advantage[lane]
    fighter.forward_primed[lane] = report.would_next_forward_input_dash[lane]
    fighter.back_primed[lane] = report.would_next_backward_input_dash[lane]
    fighter.attack_held[lane] = report.special_attack_progress[lane] * FULL_CHARGE + 0.5
