"""The choose-inputs stage: from an action, through the delay and charging, to a raw input."""

import numpy as np

from footsiesgym.footsies.game.constants import EnvActions
from footsiesgym.footsies.rules import ATTACK, select
from footsiesgym.footsies.state import Record
from footsiesgym.footsies.tables import has_member, make_bit_set
from footsiesgym.kernels import inline_kernel

BACK_ACTIONS = make_bit_set(EnvActions.BACK, EnvActions.BACK_ATTACK, EnvActions.BACK_SPECIAL_CHARGE)
FORWARD_ACTIONS = make_bit_set(
    EnvActions.FORWARD, EnvActions.FORWARD_ATTACK, EnvActions.FORWARD_SPECIAL_CHARGE
)
ATTACK_ACTIONS = make_bit_set(EnvActions.ATTACK, EnvActions.BACK_ATTACK, EnvActions.FORWARD_ATTACK)
CHARGE_ACTIONS = make_bit_set(
    EnvActions.SPECIAL_CHARGE, EnvActions.FORWARD_SPECIAL_CHARGE, EnvActions.BACK_SPECIAL_CHARGE
)


@inline_kernel
def choose_inputs(
    seat: Record, queue: np.ndarray, scratch: Record, lanes: range, forward_bit: int, back_bit: int
) -> None:
    """Pass one seat's `chosen` actions through its queue, and write raw inputs to `scratch`.

    `queue` is int32 [delay in steps, lane], newest first.
    """
    for lane in lanes:
        scratch.input[lane] = seat.chosen[lane]
    for slot in range(queue.shape[0]):  # numba-cuda-mlir compiles len() of a 2-D array as its size
        for lane in lanes:
            scratch.input[lane], queue[slot, lane] = queue[slot, lane], scratch.input[lane]
    for lane in lanes:
        action = scratch.input[lane]
        seat.charging[lane] ^= has_member(action, CHARGE_ACTIONS)
        scratch.input[lane] = (
            select(has_member(action, FORWARD_ACTIONS), forward_bit, 0)
            | select(has_member(action, BACK_ACTIONS), back_bit, 0)
            | select(has_member(action, ATTACK_ACTIONS) | (seat.charging[lane] != 0), ATTACK, 0)
        )
