"""The advance stage alone: fights on raw inputs, with the reports of a game server."""

from typing import Annotated, Any

import numpy as np

from footsiesgym.batch import validate_actions
from footsiesgym.errors import InputError
from footsiesgym.footsies.observations import get_observation_size, observe_lanes, view_as_records
from footsiesgym.footsies.reports import REPORT, REPORTS, view_as_words, write_reports
from footsiesgym.footsies.rules import (
    ATTACK,
    LEFT,
    RIGHT,
    Workspace,
    advance_block,
    is_knockout,
    make_workspace,
)
from footsiesgym.footsies.state import (
    INITIAL_FIGHTS,
    INITIAL_ROUNDS,
    LANES,
    SEAT_NAMES,
    copy_lane,
    count_blocks,
    lane_range,
)
from footsiesgym.kernels import kernel, no_alloc_kernel
from footsiesgym.utils.validation import Range, validate_value

ALL_BUTTONS = LEFT | RIGHT | ATTACK
INPUT_BUFFER_FRAMES = 180
# Together, these limit one call of `advance_block` to seconds.
MAX_FIGHTS = 100_000
FightCount = Annotated[int, Range(1, MAX_FIGHTS)]
FRAME_COUNT_RANGE = Range(0, 3600)


class Fights:
    """A batch of fights with no action delay, rewards or time limit, for servers and live play.

    `blocks` is FIGHTS [block], and `reports` is REPORTS [block], which is always up to date.
    """

    def __init__(self, num_games: int) -> None:
        self.num_games = validate_value(FightCount, num_games, "num_games")
        self.blocks = INITIAL_FIGHTS.repeat(count_blocks(self.num_games))
        self.reports = np.zeros(len(self.blocks), REPORTS)
        self._input_log = np.zeros((INPUT_BUFFER_FRAMES, self.num_games, len(SEAT_NAMES)), np.uint8)
        self._frame_count = 0  # frames requested so far, the same for every fight
        self._workspace = make_workspace()
        write_reports(self.blocks, self.num_games, self.reports)

    def advance(self, inputs: Any, frames: int = 1) -> None:
        """Reset finished fights, then hold raw `inputs` [env, seat] for `frames` or until a KO."""
        inputs = validate_actions(inputs, (self.num_games, len(SEAT_NAMES)), np.dtype(np.int64))
        if np.count_nonzero(inputs & ~ALL_BUTTONS):
            raise InputError("An input is a sum of 1 (left), 2 (right) and 4 (attack): use 0 to 7.")
        FRAME_COUNT_RANGE.check(frames, "The number of frames")
        if not frames:
            return
        _advance_fights(self.blocks, inputs, frames, self._workspace)
        self._frame_count += frames
        self._input_log[self._get_log_indices(min(frames, INPUT_BUFFER_FRAMES))] = inputs.astype(
            np.uint8
        )
        write_reports(self.blocks, self.num_games, self.reports)

    def restart(self, env_mask: np.ndarray) -> None:
        """Start a new round in the envs where `env_mask`, bool [env], is True."""
        _restart_fights(self.blocks, np.flatnonzero(env_mask[: self.num_games]))
        write_reports(self.blocks, self.num_games, self.reports)

    def report(self) -> np.ndarray:
        """Return a copy of the reports, as REPORT [env]."""
        rows = view_as_words(self.reports).transpose(0, 2, 1).flatten()
        return rows.view(REPORT)[: self.num_games]

    def get_recent_inputs(self) -> np.ndarray:
        """Return the raw inputs [env, seat, frames ago]. As in the original, a KO clears them."""
        logged = self._input_log[self._get_log_indices(INPUT_BUFFER_FRAMES)].transpose(1, 2, 0)
        report = self.report()
        frame_counts = (report["frame_counts"] + 1) * (report["dones"] == 0)
        return logged * (np.arange(INPUT_BUFFER_FRAMES) < frame_counts[:, None, None])

    def observe(self) -> np.ndarray:
        """Return observations [env, seat, feature], as if no seat had chosen an action."""
        shape = self.num_games, len(SEAT_NAMES), get_observation_size(action_slots=1)
        observations = np.zeros(shape, np.float32)
        _observe_fights(self.blocks, view_as_records(observations))
        return observations

    def _get_log_indices(self, frames: int) -> np.ndarray:
        return np.arange(self._frame_count, self._frame_count - frames, -1) % INPUT_BUFFER_FRAMES


@no_alloc_kernel
def _advance_fights(
    fights: np.ndarray, inputs: np.ndarray, frames: int, workspace: Workspace
) -> None:
    scratch = workspace.scratch[0]
    for block in range(len(fights)):
        block_inputs = inputs[block * LANES : (block + 1) * LANES]
        lanes = lane_range(0, len(block_inputs))
        for lane in lanes:
            scratch.p1.input[lane], scratch.p2.input[lane] = (
                block_inputs[lane, 0],
                block_inputs[lane, 1],
            )
            if is_knockout(fights[block], lane):
                copy_lane(INITIAL_FIGHTS, fights[block : block + 1], lane)
        advance_block(fights[block : block + 1], lanes, frames, workspace)


@kernel
def _restart_fights(fights: np.ndarray, env_indices: np.ndarray) -> None:
    for env_index in env_indices:
        block, lane = divmod(env_index, LANES)
        copy_lane(INITIAL_FIGHTS, fights[block : block + 1], lane)


@kernel
def _observe_fights(fights: np.ndarray, observations: np.ndarray) -> None:
    for block in range(len(fights)):
        out = observations[block * LANES : (block + 1) * LANES]
        observe_lanes(fights[block], INITIAL_ROUNDS[0], lane_range(0, len(out)), out)
