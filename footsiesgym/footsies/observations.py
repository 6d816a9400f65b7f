"""The observe stage, first half: observations, from the fields that a server reports.

An observation is the distance, the observer's public and private features, and the opponent's
public features.
"""

import numpy as np
from numpy import float32

from footsiesgym.footsies import tables
from footsiesgym.footsies.game.constants import ACTION_NAMES, MOVE_NAMES
from footsiesgym.footsies.rules import FULL_CHARGE, MAX_SHAKE
from footsiesgym.footsies.state import FULL_GUARD, Record
from footsiesgym.footsies.tables import has_member
from footsiesgym.hints import Hints, Magnifier, Mirror
from footsiesgym.jit.prefetch import prefetch
from footsiesgym.kernels import inline_kernel

# Offsets into a fighter's public features.
POSITION, VELOCITY, IS_DEAD, VITAL, GUARD = range(5)
MOVE = GUARD + FULL_GUARD + 1
(
    FRAME,
    LENGTH,
    FRAMES_LEFT,
    HAS_ENDED,
    IS_FREE,
    HITS_LANDED,
    STUN,
    IN_STUN,
    SHAKE,
    SHAKE_LIMIT,
    FACES_RIGHT,
    ADVANTAGE,
    PUBLIC_WIDTH,
) = range(MOVE + tables.NUM_MOVES, MOVE + tables.NUM_MOVES + 13)

# Offsets into an observation. The charging flag and the opponent follow the chosen action.
DISTANCE, OWN = 0, 1
FORWARD_PRIMED, BACK_PRIMED, CHARGE, CHOSEN = range(OWN + PUBLIC_WIDTH, OWN + PUBLIC_WIDTH + 4)

DISTANCE_SCALE, POSITION_SCALE, FRAME_SCALE = 8, 4, 25
MAX_FEATURE_VALUE = 20.0  # the length of DEAD / FRAME_SCALE
PREFETCH_DISTANCE = 4  # envs


def get_observation_size(action_slots: int) -> int:
    """Return the number of features in an observation."""
    return CHOSEN + action_slots + 1 + PUBLIC_WIDTH


def list_feature_names(action_slots: int) -> tuple[str, ...]:
    """Return the names of the features. "/4" gives a divisor, and "=" marks part of a one-hot."""
    public = [
        *("position/4", "velocity/5", "is_dead", "vital_health"),
        *(f"guard_health={guard}" for guard in range(FULL_GUARD + 1)),
        *(f"move={MOVE_NAMES[move]}" for move in tables.MOVE_IDS.tolist()),
        *("move_frame/25", "move_length/25", "frames_left/25", "has_ended", "is_free"),
        *("hits_landed", "hit_stun/10", "in_hit_stun", "shake", "shake_limit/10"),
        *("faces_right", "frame_advantage/10"),
    ]
    chosen = [f"chosen={action}" for action in ACTION_NAMES[:action_slots]]
    private = ["forward_primed", "back_primed", "special_progress", *chosen, "is_charging"]
    own, opponent = (f"own.{n}" for n in public + private), (f"opponent.{n}" for n in public)
    return "distance/8", *own, *opponent


def create_hints(action_slots: int, pending_actions: int) -> Hints:
    """Return the observation metadata for a network's preprocessing."""
    fighter_starts = OWN, get_observation_size(action_slots) - PUBLIC_WIDTH
    # Velocities and actions are already relative to the direction that a fighter faces.
    mirror = Mirror(
        flag=OWN + FACES_RIGHT,
        negated=tuple(start + offset for start in fighter_starts for offset in (POSITION, SHAKE)),
        toggled=tuple(start + FACES_RIGHT for start in fighter_starts),
    )
    # A few frames, or a hundredth of the stage, decide whether an attack hits.
    gains = {FRAME: 8.0, FRAMES_LEFT: 8.0, SHAKE: 1 / MAX_SHAKE}
    magnifier = Magnifier(
        measured=DISTANCE,
        first_mark=1.0 / DISTANCE_SCALE,
        spacing=0.25 / DISTANCE_SCALE,
        marks=14,
        gains={start + offset: gain for start in fighter_starts for offset, gain in gains.items()},
    )
    return Hints(mirror=mirror, magnifier=magnifier, pending_actions=pending_actions)


def view_as_records(observations: np.ndarray) -> np.ndarray:
    """View float32 [env, seat, feature] as one record per env, for `observe_lanes`.

    The feature count is then part of the type, so that the compiler knows every offset.
    """
    row = ("f4", observations.shape[-1])
    return observations.reshape(-1).view([("p1", *row), ("p2", *row)])


@inline_kernel
def observe_lanes(fights: Record, rounds: Record, lanes: range, out: np.ndarray) -> None:
    """Write the observations of `lanes` to `out` [lane], a result of `view_as_records`."""
    for lane in lanes:
        prefetch(out[min(int(np.int64(lane)) + PREFETCH_DISTANCE, len(out) - 1)])
        write_observations(fights, rounds, lane, out[lane].p1, out[lane].p2)


@inline_kernel
def write_observations(
    fights: Record, rounds: Record, lane: int, p1_view: np.ndarray, p2_view: np.ndarray
) -> None:
    """Write one lane's two observations, each float32 [feature] of any stride."""
    for feature in range(len(p1_view)):
        p1_view[feature] = p2_view[feature] = 0
    distance = abs(fights.p1.position[lane] - fights.p2.position[lane])
    p1_view[DISTANCE] = p2_view[DISTANCE] = distance * float32(1 / DISTANCE_SCALE)
    write_fighter(fights.p1, rounds.p1, lane, p1_view, p2_view, True)
    write_fighter(fights.p2, rounds.p2, lane, p2_view, p1_view, False)


@inline_kernel
def write_fighter(
    fighter: Record,
    seat: Record,
    lane: int,
    view: np.ndarray,
    opponent_view: np.ndarray,
    faces_right: bool,
) -> None:
    """Write one fighter's features into both players' zeroed observations."""
    views = view, opponent_view
    move, frame, length = fighter.move[lane], fighter.frame[lane], fighter.length[lane]
    write_public(views, POSITION, fighter.position[lane], POSITION_SCALE)
    write_public(views, VELOCITY, fighter.velocity[lane], 5)
    write_public(views, IS_DEAD, fighter.vital[lane] == 0, 1)
    write_public(views, VITAL, fighter.vital[lane], 1)
    write_public(views, GUARD + fighter.guard[lane], 1, 1)
    write_public(views, MOVE + move, 1, 1)
    write_public(views, FRAME, frame, FRAME_SCALE)
    write_public(views, LENGTH, length, FRAME_SCALE)
    write_public(views, FRAMES_LEFT, length - frame, FRAME_SCALE)
    write_public(views, HAS_ENDED, frame >= length, 1)
    write_public(views, IS_FREE, has_member(move, tables.FREE_MOVES), 1)
    write_public(views, HITS_LANDED, fighter.hits_landed[lane], 1)
    write_public(views, STUN, fighter.stun[lane], 10)
    write_public(views, IN_STUN, fighter.stun[lane] > 0, 1)
    write_public(views, SHAKE, fighter.shake[lane], 1)
    write_public(views, SHAKE_LIMIT, MAX_SHAKE, 10)
    write_public(views, FACES_RIGHT, faces_right, 1)
    write_public(views, ADVANTAGE, fighter.advantage[lane], 10)

    view[FORWARD_PRIMED] = fighter.forward_primed[lane]
    view[BACK_PRIMED] = fighter.back_primed[lane]
    view[CHARGE] = float32(fighter.attack_held[lane]) * float32(1 / FULL_CHARGE)
    view[np.uint32(CHOSEN + seat.chosen[lane])] = 1
    view[len(view) - PUBLIC_WIDTH - 1] = seat.charging[lane]


@inline_kernel
def write_public(
    views: tuple[np.ndarray, np.ndarray], offset: int, value: float, scale: int
) -> None:
    """Write `value` / `scale` to a fighter's observation and to its opponent's, in that order."""
    view, opponent_view = views
    opponent_start = len(view) - PUBLIC_WIDTH
    scaled = float32(value) * float32(1 / scale)
    view[np.uint32(OWN + offset)] = opponent_view[np.uint32(opponent_start + offset)] = scaled


@inline_kernel
def decode_opponent_move(observation: np.ndarray) -> int:
    """Return the table index of the opponent's move in `observation` [feature]."""
    start, move = len(observation) - PUBLIC_WIDTH + MOVE, 0
    for candidate in range(1, tables.NUM_MOVES):
        if observation[start + candidate] > observation[start + move]:
            move = candidate
    return move
