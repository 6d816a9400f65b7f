"""The advance stage: the rules of a fight, from raw inputs, frame by frame.

Each function implements one step of docs/footsies-rules.md for a range of lanes. To keep the loops
vectorized, conditions are joined with `&` and `|` (`and` and `or` branch), every field is read
before a `select` and written after it, and all table lookups share one loop.

Positions and box edges are rounded exactly as in the original, so the order and the precision of
the floating-point operations are part of the rules.

The parameter `fights` is one FIGHTS record, and `fighter`, `attacker` and `victim` are FIGHTERS
records. `scratch` is a SCRATCH record beside `fights`, and a FIGHTER_SCRATCH record beside a
fighter.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, float64, int32

from footsiesgym.footsies import tables
from footsiesgym.footsies.game.constants import ActionBits
from footsiesgym.footsies.moves import CANCEL_WINDOW, GUARD_BREAK_STUN
from footsiesgym.footsies.state import FIGHTS, LANES, Record, copy_lane, make_lane_dtype

# A CUDA kernel can index a constant array only through a global name, not as `tables.NAME`.
from footsiesgym.footsies.tables import (
    HIT_REACH,
    HURTBOX_HALF_WIDTH,
    HURTBOX_X,
    LENGTH,
    POSE_ATTACK_SET,
    POSE_HURT_SET,
    POSE_LENGTH,
    POSE_PUSHBOX,
    POSE_SPEED,
    STRIKE_HALF_WIDTH,
    STRIKE_X,
    STUN,
    THREAT_REACH,
    VICTIM_MOVE,
    has_member,
)
from footsiesgym.kernels import inline_kernel

FRAME_SECONDS = float32(1 / 60)
WALL = float32(5)
HALF = float32(0.5)
# Bounds the difference between `gap - reach` and the distance between two rounded box edges, which
# is below 1e-5: a dozen roundings of values below 8.
ROUNDING_MARGIN = float32(1e-4)
FULL_CHARGE = 60
MAX_SHAKE = 6
P1_SIGN, P2_SIGN = 1, -1
LEFT, RIGHT, ATTACK = ActionBits.LEFT, ActionBits.RIGHT, ActionBits.ATTACK

# Scratch memory for one block: the raw inputs, and the intermediate values of a frame.
FIGHTER_SCRATCH = make_lane_dtype(
    floats=(
        *("speed", "pushbox", "hit_reach", "threat_reach"),
        # Boxes are positioned at `origin`, and then translated by each shift in order.
        *("origin", "push_shift", "wall_shift"),
    ),
    ints=("input", "move", "keep_mask", "holds_back", "pose", "needs_box_test"),
)
SCRATCH = np.dtype([("p1", FIGHTER_SCRATCH), ("p2", FIGHTER_SCRATCH)])


class Workspace(NamedTuple):
    """The temporary arrays of one thread."""

    scratch: np.ndarray  # SCRATCH [1]
    snapshots: np.ndarray  # FIGHTS [1]: each finished fight, as it was at its KO


def make_workspace() -> Workspace:
    """Allocate a `Workspace`."""
    return Workspace(np.zeros(1, SCRATCH), np.zeros(1, FIGHTS))


@inline_kernel
def advance_block(block: np.ndarray, lanes: range, frames: int, workspace: Workspace) -> None:
    """Hold the inputs in `workspace` for `frames` frames. A fight stops at its KO.

    `block` is FIGHTS [1]. Testing each lane for a KO in every loop would be slow, so a finished
    fight is copied to `workspace.snapshots`, continues to be simulated, and is restored at the end.
    """
    fights, scratch, snapshots = block[0], workspace.scratch[0], workspace.snapshots
    finished = np.int64(0)  # one bit per lane
    for _ in range(frames):
        if not play_frame(fights, scratch, lanes):
            continue
        for lane in lanes:
            if is_knockout(fights, lane) and not finished >> np.int64(lane) & 1:
                finished |= 1 << np.int64(lane)
                clear_inputs(fights.p1, lane)
                clear_inputs(fights.p2, lane)
                copy_lane(block, snapshots, lane)
    if finished:
        for lane in range(LANES):
            if finished >> lane & 1:
                copy_lane(snapshots, block, lane)


@inline_kernel
def play_frame(fights: Record, scratch: Record, lanes: range) -> bool:
    """Simulate one frame, and return whether any fighter was killed."""
    p1, p2 = fights.p1, fights.p2
    for lane in lanes:
        fights.frame_count[lane] += 1
        advantage = count_frames_left(p2, lane) - count_frames_left(p1, lane)
        p1.advantage[lane], p2.advantage[lane] = advantage, -advantage
    update_fighter(p1, scratch.p1, lanes, RIGHT, LEFT)
    update_fighter(p2, scratch.p2, lanes, LEFT, RIGHT)
    look_up_poses(fights, scratch, lanes)
    move_fighters(fights, scratch, lanes)
    p2_killed = resolve_attacks(p1, p2, scratch.p1, scratch.p2, lanes, P2_SIGN)
    p1_killed = resolve_attacks(p2, p1, scratch.p2, scratch.p1, lanes, P1_SIGN)
    return p1_killed | p2_killed


@inline_kernel
def is_knockout(fights: Record, lane: int) -> bool:
    """Return whether either fighter in `lane` is dead."""
    return (fights.p1.vital[lane] == 0) | (fights.p2.vital[lane] == 0)


@inline_kernel
def select(condition: bool, if_true: int | int32, if_false: int | int32) -> int32:
    """Select a value as int32, which Numba would otherwise widen to 64 bits."""
    return int32(if_true) if condition else int32(if_false)


@inline_kernel
def count_frames_left(fighter: Record, lane: int) -> int32:
    """Return the number of frames until the fighter is in a free move."""
    return select(
        has_member(fighter.move[lane], tables.FREE_MOVES),
        0,
        fighter.length[lane] - fighter.frame[lane],
    )


@inline_kernel
def update_fighter(
    fighter: Record, scratch: Record, lanes: range, forward_bit: int, back_bit: int
) -> None:
    """Update one fighter's timers, move and input history."""
    for lane in lanes:
        buttons = scratch.input[lane]
        forward, back = buttons & forward_bit != 0, buttons & back_bit != 0
        attack = buttons & ATTACK != 0
        advance_timers(fighter, lane)
        resolve_move(
            fighter, scratch, lane, get_requested_move(fighter, lane, forward, back, attack)
        )
        # The original skips these two assignments after a forced move. That is unobservable, since
        # both are assigned again before such a move can change to a stance.
        scratch.holds_back[lane] = back
        fighter.threatened[lane] = 0
        record_input(fighter, lane, forward, back, attack)
    # In the loop above, this would be compiled to masked stores, which are slow on AMD's CPUs.
    for lane in lanes:
        start_move(fighter, lane, scratch.move[lane], scratch.keep_mask[lane])
        scratch.pose[lane] = get_pose_index(fighter, lane)


@inline_kernel
def advance_timers(fighter: Record, lane: int) -> None:
    """Decay the shake, and decrement the stun or else advance the move by one frame."""
    shake, stunned = fighter.shake[lane], fighter.stun[lane] > 0
    fighter.shake[lane] = select(shake > 0, 1 - shake, select(shake < 0, -1 - shake, 0))
    fighter.stun[lane] -= stunned
    fighter.frame[lane] += not stunned


@inline_kernel
def get_requested_move(
    fighter: Record, lane: int, forward: bool, back: bool, attack: bool
) -> int32:
    """Return the requested move of the highest priority: an attack, else a dash, else a stance.

    The other requests never take effect. If the first starts, its move is not free and rejects
    them; if it is rejected, so are they. The histories do not contain this frame's input yet.
    """
    retreat = select(fighter.threatened[lane] != 0, tables.GUARD_PROXIMITY, tables.BACKWARD)
    requested = select(forward == back, tables.STAND, select(forward, tables.FORWARD, retreat))

    back_pressed = back & (fighter.back_history[lane] & 1 == 0)
    forward_pressed = forward & (fighter.forward_history[lane] & 1 == 0)
    dashes_back = back_pressed & (fighter.back_primed[lane] != 0)
    requested = select(dashes_back, tables.DASH_BACKWARD, requested)
    dashes_forward = forward_pressed & (fighter.forward_primed[lane] != 0)
    requested = select(dashes_forward, tables.DASH_FORWARD, requested)

    held, has_direction = fighter.attack_held[lane], forward | back
    is_normal = has_member(fighter.move[lane], tables.NORMAL_ATTACKS)
    in_normal = is_normal & (fighter.frame[lane] < fighter.length[lane])
    normal = select(has_direction, tables.B_ATTACK, tables.N_ATTACK)
    tapped = select(in_normal, tables.N_SPECIAL, normal)
    requested = select(attack & (held == 0), tapped, requested)
    released = select(has_direction, tables.B_SPECIAL, tables.N_SPECIAL)
    return select((not attack) & (held >= FULL_CHARGE - 1), released, requested)


@inline_kernel
def resolve_move(fighter: Record, scratch: Record, lane: int, requested: int32) -> None:
    """Accept, queue or reject the `requested` move, unless a guard break or cancel forces one."""
    move, frame, recovered = fighter.move[lane], fighter.frame[lane], fighter.stun[lane] == 0
    breaks = recovered & (fighter.break_pending[lane] != 0)
    cancels = recovered & (fighter.cancel_queued[lane] != 0) & (fighter.hits_landed[lane] > 0)
    requested = select(breaks, tables.GUARD_BREAK, select(cancels, tables.N_SPECIAL, requested))

    in_window = (frame >= CANCEL_WINDOW[0]) & (frame <= CANCEL_WINDOW[1])
    is_cancellable = has_member(move, tables.CANCELLABLE_MOVES)
    fighter.cancel_queued[lane] |= (requested == tables.N_SPECIAL) & is_cancellable & in_window
    is_free = has_member(move, tables.FREE_MOVES)
    is_accepted = (frame >= fighter.length[lane]) | (is_free & (requested != move))
    starts = breaks | cancels | is_accepted
    scratch.move[lane] = select(starts, requested, move)
    scratch.keep_mask[lane] = select(starts, 0, -1)


@inline_kernel
def start_move(fighter: Record, lane: int, move: int32, keep_mask: int) -> None:
    """Set `move`, and restart it if `keep_mask` is 0 or continue it if that is -1 (all bits).

    The caller sets the move's length, which needs a table lookup.
    """
    fighter.move[lane] = move
    fighter.frame[lane] &= keep_mask
    fighter.hits_landed[lane] &= keep_mask
    fighter.cancel_queued[lane] &= keep_mask
    fighter.break_pending[lane] &= keep_mask
    fighter.shake[lane] &= keep_mask


@inline_kernel
def record_input(fighter: Record, lane: int, forward: bool, back: bool, attack: bool) -> None:
    """Append this frame's input to the histories, and update the dash flags and the charge."""
    forwards = int32((fighter.forward_history[lane] << 1 | forward) & 0xFFFF)
    backs = int32((fighter.back_history[lane] << 1 | back) & 0xFFFF)
    fighter.forward_history[lane], fighter.back_history[lane] = forwards, backs
    fighter.forward_primed[lane] = is_primed(forwards, backs)
    fighter.back_primed[lane] = is_primed(backs, forwards)
    held = fighter.attack_held[lane]
    fighter.attack_held[lane] = select(attack, held + (held < FULL_CHARGE), 0)


@inline_kernel
def is_primed(history: int32, opposite_history: int32) -> bool:
    """Return whether pressing a direction would dash: it was tapped alone in the last 8 frames."""
    combined = int32(history | opposite_history)
    newest = int32(combined & -combined & 0xFF)  # the lowest bit that is set
    previous_eight = int32(newest * 0b1_1111_1110)
    return (int32(newest & ~opposite_history) != 0) & (int32(previous_eight & ~combined) != 0)


@inline_kernel
def clear_inputs(fighter: Record, lane: int) -> None:
    """Clear the input histories, the dash flags and the charge."""
    fighter.forward_history[lane] = fighter.back_history[lane] = fighter.attack_held[lane] = 0
    fighter.forward_primed[lane] = fighter.back_primed[lane] = 0


@inline_kernel
def look_up_poses(fights: Record, scratch: Record, lanes: range) -> None:
    """Look up each fighter's speed and boxes. A move that a hit starts does not change them."""
    for lane in lanes:
        p1_pose, p2_pose = np.uint32(scratch.p1.pose[lane]), np.uint32(scratch.p2.pose[lane])
        look_up_pose(fights.p1, scratch.p1, lane, p1_pose, p2_pose)
        look_up_pose(fights.p2, scratch.p2, lane, p2_pose, p1_pose)


@inline_kernel
def get_pose_index(fighter: Record, lane: int) -> np.uint32:
    """Return the index of the fighter's move and frame in the POSE_* tables."""
    # Only DEAD, in a fight that is simulated past its KO, exceeds TABLE_FRAMES.
    frame = fighter.frame[lane] & (tables.TABLE_FRAMES - 1)
    return np.uint32(fighter.move[lane] * tables.TABLE_FRAMES + frame)


@inline_kernel
def look_up_pose(
    fighter: Record, scratch: Record, lane: int, pose: np.uint32, opponent_pose: np.uint32
) -> None:
    """Copy the length, speed, pushbox and reaches of `pose` from the tables."""
    attack_set, hurt_set = POSE_ATTACK_SET[pose], POSE_HURT_SET[opponent_pose]
    fighter.length[lane] = POSE_LENGTH[pose]
    scratch.speed[lane], scratch.pushbox[lane] = POSE_SPEED[pose], POSE_PUSHBOX[pose]
    scratch.hit_reach[lane] = HIT_REACH[attack_set, hurt_set]
    scratch.threat_reach[lane] = THREAT_REACH[attack_set, hurt_set]


@inline_kernel
def move_fighters(fights: Record, scratch: Record, lanes: range) -> None:
    """Apply the movement, then the push between the fighters, then the walls."""
    for lane in lanes:
        left = integrate_position(fights.p1, scratch.p1, lane, P1_SIGN)
        right = integrate_position(fights.p2, scratch.p2, lane, P2_SIGN)
        # As in the original, a pushbox here starts at the fighter instead of being centered.
        push = max(left + scratch.p1.pushbox[lane] - right, float32(0)) * HALF
        p1_shift = max(-WALL - (left - push - scratch.p1.pushbox[lane] * HALF), float32(0))
        p2_shift = min(WALL - (right + push + scratch.p2.pushbox[lane] * HALF), float32(0))
        set_position(fights.p1, scratch.p1, lane, left, -push, p1_shift)
        set_position(fights.p2, scratch.p2, lane, right, push, p2_shift)


@inline_kernel
def integrate_position(fighter: Record, scratch: Record, lane: int, sign: int) -> float32:
    """Return the position after this frame's movement, and set the reported velocity."""
    speed, velocity = scratch.speed[lane], fighter.velocity[lane]
    moves = (fighter.stun[lane] == 0) & (not np.isnan(speed))
    is_walking = has_member(fighter.move[lane], tables.WALKS)
    fighter.velocity[lane] = speed if moves & (not is_walking) else velocity
    # Unity's runtime evaluates the whole expression in float64, and rounds only the result.
    displacement = float64(speed if moves else float32(0)) * (float64(FRAME_SECONDS) * sign)
    return float32(float64(fighter.position[lane]) + displacement)


@inline_kernel
def set_position(
    fighter: Record, scratch: Record, lane: int, origin: float32, push: float32, wall_shift: float32
) -> None:
    """Set the position, and keep its three terms for `compute_front_edge`."""
    scratch.origin[lane], scratch.push_shift[lane] = origin, push
    scratch.wall_shift[lane] = wall_shift
    fighter.position[lane] = origin + push + wall_shift


@inline_kernel
def resolve_attacks(
    attacker: Record,
    victim: Record,
    scratch: Record,
    victim_scratch: Record,
    lanes: range,
    sign: int,
) -> bool:
    """Apply hits and threats to `victim`, which faces `sign`. Return whether any victim died.

    A vectorized broad phase compares the gap with the reach. It leaves possible hits, and threats
    within `ROUNDING_MARGIN` of their boundary, to a narrow phase that tests the boxes.
    """
    any_box_test = int32(0)
    for lane in lanes:
        gap = abs(attacker.position[lane] - victim.position[lane])
        is_armed = attacker.hits_landed[lane] == 0
        threat_distance = gap - scratch.threat_reach[lane]
        may_hit = gap - scratch.hit_reach[lane] <= ROUNDING_MARGIN
        needs_box_test = is_armed & (may_hit | (abs(threat_distance) <= ROUNDING_MARGIN))
        threatens = is_armed & (threat_distance < float32(0)) & (not needs_box_test)
        victim.threatened[lane] |= threatens & (victim_scratch.holds_back[lane] != 0)
        scratch.needs_box_test[lane] = needs_box_test
        any_box_test = int32(any_box_test | needs_box_test)
    killed = False
    if any_box_test:
        for lane in lanes:
            if not scratch.needs_box_test[lane]:
                continue
            if boxes_touch(scratch, victim_scratch, lane, tables.HIT, sign):
                killed |= land_hit(attacker, victim, lane, scratch.move[lane], sign)
            elif boxes_touch(scratch, victim_scratch, lane, tables.THREAT, sign):
                victim.threatened[lane] |= victim_scratch.holds_back[lane] != 0
    return killed


@inline_kernel
def boxes_touch(
    scratch: Record, victim_scratch: Record, lane: int, kind: int, victim_sign: int
) -> np.bool_:
    """Return whether the attacker's box of `kind` (HIT or THREAT) touches a victim's hurtbox."""
    attack, hurt = POSE_ATTACK_SET[scratch.pose[lane]], POSE_HURT_SET[victim_scratch.pose[lane]]
    x, half_width = STRIKE_X[attack, hurt, kind], STRIKE_HALF_WIDTH[attack, hurt, kind]
    strike_edge = compute_front_edge(scratch, lane, x, half_width, float32(-victim_sign))
    x, half_width = HURTBOX_X[attack, hurt, kind], HURTBOX_HALF_WIDTH[attack, hurt, kind]
    hurtbox_edge = compute_front_edge(victim_scratch, lane, x, half_width, float32(victim_sign))
    return strike_edge >= hurtbox_edge if victim_sign < 0 else strike_edge <= hurtbox_edge


@inline_kernel
def compute_front_edge(
    scratch: Record, lane: int, x: float32, half_width: float32, sign: float32
) -> float32:
    """Return the edge of a box that faces the opponent. Each addition rounds to float32."""
    center = scratch.origin[lane] + sign * x + scratch.push_shift[lane] + scratch.wall_shift[lane]
    return center + sign * half_width


@inline_kernel
def land_hit(attacker: Record, victim: Record, lane: int, attack: int, victim_sign: int) -> bool:
    """Apply a hit, and return whether the victim died. Hits are rare, so this may branch."""
    blocked = has_member(victim.move[lane], tables.BLOCKING_MOVES)
    guard_breaks = blocked and victim.guard[lane] == 0
    reaction = VICTIM_MOVE[attack, int(blocked)]
    stun = GUARD_BREAK_STUN if guard_breaks else STUN[attack, int(blocked)]

    attacker.hits_landed[lane] += 1
    victim.guard[lane] = max(victim.guard[lane] - 1, 0)
    start_move(victim, lane, reaction, 0)
    victim.length[lane] = LENGTH[reaction]
    victim.break_pending[lane] = guard_breaks
    attacker.stun[lane] = victim.stun[lane] = stun
    victim.shake[lane] = -victim_sign * min(stun // 3, MAX_SHAKE)
    if reaction == tables.DEAD:
        victim.vital[lane] = 0
    return reaction == tables.DEAD
