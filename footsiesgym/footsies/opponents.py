"""The scripted `cpu` opponent. It uses only its observation, and plays alike in both seats."""

import numpy as np

from footsiesgym.batch import GameSpec, Observations, Seed
from footsiesgym.errors import InputError
from footsiesgym.footsies import tables
from footsiesgym.footsies.game.constants import EnvActions
from footsiesgym.footsies.observations import DISTANCE, DISTANCE_SCALE, decode_opponent_move
from footsiesgym.footsies.tables import has_member
from footsiesgym.kernels import inline_kernel, kernel
from footsiesgym.players import Player, StateBuffer, count_rows, validate_batch

# A plan is a list of (action, frames).
NONE, BACK, FORWARD = EnvActions.NONE, EnvActions.BACK, EnvActions.FORWARD
ATTACK = EnvActions.ATTACK
DASH = [(FORWARD, 1), (NONE, 1), (FORWARD, 1)]
PLANS = {
    "far walk": [(FORWARD, 40), (BACK, 10), (FORWARD, 30), (BACK, 10)],
    "far dash": [*DASH, (BACK, 25), *DASH, (BACK, 25)],
    "near walk": [(FORWARD, 30), (BACK, 10), (FORWARD, 20), (BACK, 10)],
    "near dash": [*DASH, (BACK, 30)],
    "retreat": [(BACK, 60)],
    "feint": [*DASH, (BACK, 60)],
    "stand": [(NONE, 30)],
    "wait": [(NONE, 30)],
    "poke": [(ATTACK, 1), (NONE, 18)],
    "combo": [(ATTACK, 1), (NONE, 3), (ATTACK, 1), (NONE, 18)],
    "charge": [(ATTACK, 60), (NONE, 1)],
    "long charge": [(ATTACK, 120), (NONE, 1)],
}
# The first band whose distance is exceeded gives the weights of the movement and attack plans.
BANDS = [
    (4.0, {"far walk": 1, "far dash": 1}, {"wait": 1}),
    (
        3.0,
        {"near walk": 2, "near dash": 2, "far walk": 1, "far dash": 1, "stand": 1},
        {"wait": 2, "poke": 2, "long charge": 1},
    ),
    (
        2.5,
        {"near walk": 1, "near dash": 1, "retreat": 1, "feint": 1, "stand": 1},
        {"wait": 1, "poke": 1, "combo": 1},
    ),
    (
        2.0,
        {"retreat": 1, "feint": 1, "stand": 2},
        {"poke": 2, "combo": 2, "charge": 1, "long charge": 1},
    ),
    (0.0, {"retreat": 1, "feint": 1, "stand": 1}, {"poke": 1, "combo": 2}),
]
WHIFF_BAND = 1  # in this band, the opponent's normal attacks also trigger the combo
PUNISHABLE_MOVES = tables.make_bit_set(tables.DAMAGE, tables.GUARD_BREAK) | tables.SPECIALS

MOVEMENT_TRACK, ATTACK_TRACK = 0, 1  # the indices of the two tracks, each of which runs a plan
TRACK_COUNT = 2
PLAN_END = -1
COMBO = list(PLANS).index("combo")
BAND_MIN_DISTANCES = np.array([band[0] for band in BANDS[:-1]])
# [band, track, plan]: the cumulative probability of each plan.
_CUMULATIVE = np.cumsum(
    [[[weights.get(name, 0) for name in PLANS] for weights in band[1:]] for band in BANDS], axis=2
)
PLAN_CDF = _CUMULATIVE / _CUMULATIVE[..., -1:]
# [movement action]: the same movement with attack held.
WITH_ATTACK = np.array([ATTACK, EnvActions.BACK_ATTACK, EnvActions.FORWARD_ATTACK])


class CpuPlayer(Player):
    """The original game's computer opponent, which runs a movement and an attack plan at once."""

    def __init__(self, spec: GameSpec, seed: Seed = None) -> None:
        super().__init__(seed)
        self._space = spec.observation_space
        self._frame_skip = spec.settings["frame_skip"]
        self._plans = flatten_plans(self._frame_skip)
        self._cursors = StateBuffer((TRACK_COUNT,), np.int64)  # into the plans' actions

    def check_game(self, spec: GameSpec) -> None:
        if spec.settings.get("frame_skip") != self._frame_skip:
            raise InputError(
                f"This cpu player was made for frame_skip={self._frame_skip}. Pass the name "
                '"cpu" instead, to create one for this game.'
            )

    def act(
        self,
        observations: Observations,
        first: np.ndarray,
        mask: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        observations = validate_batch(observations, self._space, count_rows(first))
        cursors = self._cursors.read(first, rows)
        samples = self.rng.random(cursors.shape)
        actions = _advance_all_plans(observations, cursors, samples, *self._plans)
        self._cursors.write(cursors)
        return actions


def flatten_plans(frame_skip: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the actions [step] of all plans, concatenated, and each plan's start index [plan].

    Each plan is followed by PLAN_END, which is also at index 0, where a cursor starts.
    """
    plan_actions, plan_starts = [PLAN_END], []
    for plan in PLANS.values():
        plan_starts.append(len(plan_actions))
        for action, frames in plan:
            plan_actions += [action] * -(-frames // frame_skip)
        plan_actions.append(PLAN_END)
    return np.array(plan_actions), np.array(plan_starts)


@kernel
def _advance_all_plans(
    observations: np.ndarray,
    cursors: np.ndarray,
    samples: np.ndarray,
    plan_actions: np.ndarray,
    plan_starts: np.ndarray,
) -> np.ndarray:
    actions = np.empty(len(observations), np.int64)
    for row in range(len(observations)):
        actions[row] = advance_plans(
            observations[row], cursors[row], samples[row], plan_actions, plan_starts
        )
    return actions


@inline_kernel
def advance_plans(
    observation: np.ndarray,
    cursors: np.ndarray,
    samples: np.ndarray,
    plan_actions: np.ndarray,
    plan_starts: np.ndarray,
) -> int:
    """Return one row's action, and advance its `cursors` [track] into `plan_actions`.

    A track whose plan has ended samples the next with its entry of `samples`, uniform in [0, 1).
    """
    for track in range(TRACK_COUNT):
        if plan_actions[cursors[track]] == PLAN_END:
            cursors[track] = plan_starts[_sample_plan(observation, track, samples[track])]
    movement, attack = plan_actions[cursors[MOVEMENT_TRACK]], plan_actions[cursors[ATTACK_TRACK]]
    cursors[MOVEMENT_TRACK] += 1
    cursors[ATTACK_TRACK] += 1
    return WITH_ATTACK[movement] if attack == ATTACK else movement


@inline_kernel
def _sample_plan(observation: np.ndarray, track: int, sample: float) -> int:
    # Loops, because a CUDA kernel cannot allocate the result of an array expression.
    band = plan = 0
    for index in range(len(BAND_MIN_DISTANCES)):
        band += observation[DISTANCE] * DISTANCE_SCALE <= BAND_MIN_DISTANCES[index]
    if track == ATTACK_TRACK:
        move = decode_opponent_move(observation)
        whiffs = band == WHIFF_BAND and has_member(move, tables.NORMAL_ATTACKS)
        if whiffs or has_member(move, PUNISHABLE_MOVES):
            return COMBO
    for index in range(PLAN_CDF.shape[2]):
        plan += PLAN_CDF[band, track, index] <= sample
    return plan
