"""The observe stage, second half: rewards and events, from the fields that a server reports."""

import numpy as np
from numpy import float32

from footsiesgym.footsies import tables
from footsiesgym.footsies.state import Record
from footsiesgym.footsies.tables import has_member
from footsiesgym.kernels import inline_kernel


@inline_kernel
def write_rewards(
    fights: Record, rounds: Record, lanes: range, rules: Record, rewards: np.ndarray
) -> None:
    """Count the step and its events, and write `rewards`, float32 [lane, seat]."""
    win, guard, cost = rules.win_reward, rules.guard_reward, rules.guard_cost
    for lane in lanes:
        rounds.steps[lane] += 1
        count_moves(fights.p1, rounds.p1, rounds.p2, lane)
        count_moves(fights.p2, rounds.p2, rounds.p1, lane)
    for lane in lanes:
        p1_reward = compute_reward(rounds.p1, fights.p2, rounds.p2, lane, win, guard, cost)
        p2_reward = compute_reward(rounds.p2, fights.p1, rounds.p1, lane, win, guard, cost)
        rewards[lane, 0], rewards[lane, 1] = p1_reward - p2_reward, p2_reward - p1_reward


@inline_kernel
def compute_reward(
    seat: Record,
    victim: Record,
    other_seat: Record,
    lane: int,
    win: float,
    guard: float,
    cost: float,
) -> float32:
    """Return what `seat` earns from its opponent. Each guard hit reduces a win by `cost`."""
    guard_dropped = victim.guard[lane] < other_seat.last_guard[lane]
    other_seat.last_guard[lane] = victim.guard[lane]
    seat.guard_hits[lane] += guard_dropped
    win_reward = win - cost * float32(seat.guard_hits[lane])
    guard_reward = guard if guard_dropped else float32(0)
    return guard_reward + (win_reward if victim.vital[lane] == 0 else float32(0))


@inline_kernel
def count_moves(fighter: Record, seat: Record, other_seat: Record, lane: int) -> None:
    """Count the move that the fighter started in this step, if it is still in that move."""
    move, frame = fighter.move[lane], fighter.frame[lane]
    started = (move != seat.last_move[lane]) | (frame < seat.last_frame[lane])
    seat.last_move[lane], seat.last_frame[lane] = move, frame
    seat.attacks[lane] += started & has_member(move, tables.NORMAL_ATTACKS)
    seat.specials[lane] += started & has_member(move, tables.SPECIALS)
    seat.dashes[lane] += started & has_member(move, tables.DASHES)
    other_seat.guard_breaks[lane] += started & (move == tables.GUARD_BREAK)


@inline_kernel
def write_events(seat: Record, lane: int, events: np.ndarray) -> None:
    """Write a seat's totals to `events` [event], in the order of `state.EVENTS`."""
    events[0], events[1], events[2] = seat.attacks[lane], seat.specials[lane], seat.dashes[lane]
    events[3], events[4] = seat.guard_hits[lane], seat.guard_breaks[lane]
