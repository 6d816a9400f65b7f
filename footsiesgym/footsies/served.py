"""Footsies as a `BatchGame` whose frames a game server simulates."""

import logging
from typing import NoReturn

import numpy as np

from footsiesgym.batch import Seed, Step
from footsiesgym.errors import InputError, ResetNeededError, ServerError
from footsiesgym.footsies import engine
from footsiesgym.footsies.config import FootsiesConfig
from footsiesgym.footsies.fights import FightCount
from footsiesgym.footsies.game.clients import BatchFightClient, FightClient, SingleFightClient
from footsiesgym.footsies.game.connection import ServerLostError
from footsiesgym.footsies.game.pool import acquire_server
from footsiesgym.footsies.games import FootsiesBatch
from footsiesgym.footsies.reports import has_advanced_by, read_reports
from footsiesgym.footsies.rules import make_workspace
from footsiesgym.footsies.state import LANES, SEAT_NAMES
from footsiesgym.kernels import specialize_kernel
from footsiesgym.utils.validation import validate_value

MAX_CONSECUTIVE_LOSSES = 3
logger = logging.getLogger(__name__)


class ServedFootsies(FootsiesBatch):
    """A batch that owns one server. A lost server is replaced, and its rounds are `aborted`.

    A server advances all its envs at every step. An env can therefore be idle only at the start of
    a round, to which it can be reset afterwards.
    """

    def __init__(self, config: FootsiesConfig, num_games: int) -> None:
        super().__init__(config, validate_value(FightCount, num_games, "num_games on a server"))
        self._inputs = np.zeros((len(self._state.fights), len(SEAT_NAMES), LANES), np.int32)
        self._needs_reset = np.zeros(num_games, bool)  # reset here, but not yet on the server
        self._loss_count = 0
        self._is_closed = False
        self._choose_arguments = self._state, make_workspace(), self._inputs
        self._finalize_arguments = self._state, self._rules, self._outputs
        actions, idle = np.zeros(self._result.acting.shape, np.int64), self._none_idle
        self._choose = specialize_kernel(
            engine.choose_all_inputs, actions, idle, *self._choose_arguments
        )
        self._finalize = specialize_kernel(engine.finalize_envs, idle, *self._finalize_arguments)
        self._connect()

    def close(self) -> None:
        self._is_closed = True
        self.server.close()

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "A batch on a server cannot be pickled or copied. Create one in each process."
        )

    def _reset(self, games: np.ndarray, seed: Seed) -> Step:
        self._check_open()
        self._needs_reset |= games
        if games.all():  # no round continues, so a lost server aborts none
            try:
                self._send_resets()
            except ServerLostError as error:
                self._replace_server(error)
        return super()._reset(games, seed)

    def _step(self, actions: np.ndarray, idle: np.ndarray | None) -> Step:
        self._check_open()
        if idle is None:
            idle = self._none_idle
        elif np.count_nonzero(idle) == self.num_games:
            self._result.clear_outcomes()
            return self._result
        else:
            self._check_idle(idle)
        self._check_actions(actions, idle)
        self._choose(actions, idle, *self._choose_arguments)
        try:
            self._send_resets()
            self._remote.advance()
        except ServerLostError as error:
            return self._abort(~idle, error)
        self._loss_count = 0
        self._read_reports(idle)
        self._result.aborted.fill(False)
        self._finalize(idle, *self._finalize_arguments)
        self._needs_reset = self._result.game_over | idle
        return self._result

    def _check_idle(self, idle: np.ndarray) -> None:
        if np.count_nonzero(self._state.rounds["steps"].ravel()[: self.num_games][idle]):
            raise InputError(
                "A game server cannot pause an env in the middle of a round. Set idle only for "
                "envs that have just been reset, or use the embedded game."
            )

    def _send_resets(self) -> None:
        if np.count_nonzero(self._needs_reset):
            self._remote.restart(self._needs_reset)
            self._needs_reset = np.zeros_like(self._needs_reset)

    def _read_reports(self, idle: np.ndarray) -> None:
        reports, fights = self._remote.reports, self._state.fights
        if not has_advanced_by(reports, idle, fights, self.config.frame_skip):
            self._reject_reply("did not advance by the requested number of frames")
        if not read_reports(reports, idle, fights):
            self._reject_reply("reported an invalid move or guard health")

    def _reject_reply(self, problem: str) -> NoReturn:
        self._started = False
        raise ServerError(
            f"The server at {self.server.connection.address} {problem}. Check that no other client "
            "uses it, then call reset()."
        )

    def _abort(self, env_mask: np.ndarray, error: ServerLostError) -> Step:
        self._replace_server(error)
        step = self._result
        np.copyto(np.asarray(step.final_observations), np.asarray(step.observations))
        super()._reset(env_mask, None)
        step.game_over[:] = step.aborted[:] = env_mask
        step.truncated[:] = env_mask[:, None]
        for totals in (step.ranks, step.scores, *step.events.values()):
            totals[env_mask] = 0
        return step

    def _replace_server(self, error: ServerLostError) -> None:
        self.close()  # stays closed if no other server is available
        self._loss_count += 1
        if self._loss_count >= MAX_CONSECUTIVE_LOSSES:
            raise ServerError(f"Lost {self._loss_count} consecutive servers. {error}") from None
        logger.warning("A game server was lost, so its rounds are truncated. %s", str(error))
        self._connect()

    def _connect(self) -> None:
        self.server = acquire_server(self.config)
        is_windowed = self.num_games == 1 and not self.config.headless
        client_class = SingleFightClient if is_windowed else BatchFightClient
        try:
            self._remote: FightClient = client_class(
                self.server, self.num_games, self._inputs, self.config.frame_skip
            )
        except ServerLostError as error:
            self._replace_server(error)
        except BaseException:
            self.close()
            raise
        self._is_closed = False

    def _check_open(self) -> None:
        if self._is_closed:
            raise ResetNeededError("This batch is closed and has no server. Create a new one.")
