"""The advance stage on a server. It uses only the RPCs that the Unity build has."""

from abc import ABC, abstractmethod

import numpy as np

from footsiesgym.errors import ServerError
from footsiesgym.footsies.game.connection import ServerLostError
from footsiesgym.footsies.game.packed import PackedFields
from footsiesgym.footsies.game.pool import Server
from footsiesgym.footsies.game.protocol import get_player_field, messages
from footsiesgym.footsies.reports import PLAYER_FIELDS, REPORT, REPORTS, ROUND_FIGHT, view_as_words
from footsiesgym.footsies.state import count_blocks


class FightClient(ABC):
    """A client for `env_count` fights on `server`.

    Args:
        inputs: int32 [block, seat, lane], which the caller fills before each `advance`.
        frames: the number of frames that each `advance` simulates.
    """

    def __init__(self, server: Server, env_count: int, inputs: np.ndarray, frames: int) -> None:
        self._server, self._call = server, server.connection.call
        self._env_count, self._inputs, self._frames = env_count, inputs, frames
        self.reports = np.zeros(count_blocks(env_count), REPORTS)

    @abstractmethod
    def restart(self, env_mask: np.ndarray) -> None:
        """Make the envs where `env_mask` is True start a new round at their next `advance`."""

    @abstractmethod
    def advance(self) -> None:
        """Hold the inputs in every env, and fill `reports`."""


class SingleFightClient(FightClient):
    """A client of the single-env service, whose fight the Unity build's window shows.

    In the Unity build, that service does not stop at a KO. It goes on through the round states KO,
    End and Stop, which can be as short as one frame each, to Intro, which revives both fighters.
    So each call here requests one frame.
    """

    _PLAYER_FIELDS = tuple(map(get_player_field, PLAYER_FIELDS))

    def __init__(self, server: Server, env_count: int, inputs: np.ndarray, frames: int) -> None:
        super().__init__(server, env_count, inputs, frames)
        self._report = np.zeros(1, REPORT)
        self._is_reset = False
        self.restart(np.ones(1, bool))

    def restart(self, env_mask: np.ndarray) -> None:
        if env_mask[0] and not self._is_reset:
            self._call("ResetGame")
            self._server.start_game()
            # Unity loads a scene on its next frame, and until then IsReady finds the previous one.
            self._server.wait_until(self._is_round_at_start, "had not started a new round")
            self._is_reset = True

    def advance(self) -> None:
        self._is_reset = False
        p1, p2 = self._inputs[0, :, 0].tolist()
        request = messages.StepInput(p1_action=p1, p2_action=p2, nFrames=1).SerializeToString()
        for _ in range(self._frames):
            state = messages.GameState.FromString(self._call("StepNFrames", request))
            if state.round_state != ROUND_FIGHT:
                break
        if not state.HasField("player1"):  # the Unity build has no scene loaded
            raise ServerError(f"The server at {self._server.connection.address} has no round.")
        players = (
            tuple(getattr(player, name) for name in self._PLAYER_FIELDS)
            for player in (state.player1, state.player2)
        )
        is_done = state.player1.is_dead or state.player2.is_dead
        self._report[0] = state.round_state, is_done, 0, state.frame_count, *players
        view_as_words(self.reports)[0, :, 0] = self._report.view(np.int32)

    def _is_round_at_start(self) -> bool:
        state = messages.GameState.FromString(self._call("GetState"))
        return (state.round_state, state.frame_count) == (ROUND_FIGHT, -1)


class BatchFightClient(FightClient):
    """A client of the batch service, which stops each env at its KO and renders none."""

    def __init__(self, server: Server, env_count: int, inputs: np.ndarray, frames: int) -> None:
        super().__init__(server, env_count, inputs, frames)
        self._request = PackedFields(messages.BatchStepInput, inputs, env_count)
        self._request_suffix = messages.BatchStepInput(n_frames=frames).SerializeToString()
        self._reply = PackedFields(messages.BatchRawState, view_as_words(self.reports), env_count)
        server.start_game()
        request = messages.InitEnvironmentsRequest(num_environments=env_count)
        self._call("InitEnvironments", request.SerializeToString())
        server.wait_for("IsVecReady")

    def restart(self, env_mask: np.ndarray) -> None:
        if env_mask.all():
            if not self._reply.read(self._call("BatchResetAll")):
                raise ServerLostError("Another client has changed the server's number of envs.")
            return
        # A server resets an env automatically after a KO, which saves most of these calls.
        env_mask = env_mask & (self.reports["dones"].ravel()[: len(env_mask)] == 0)
        if np.count_nonzero(env_mask):
            request = messages.BatchResetInput(reset_mask=env_mask.tolist())
            self._call("BatchReset", request.SerializeToString())

    def advance(self) -> None:
        reply = self._call("BatchStep", self._request.write() + self._request_suffix)
        if not self._reply.read(reply):
            raise ServerError(
                f"The server at {self._server.connection.address} did not report {self._env_count} "
                "envs. Check that no other client uses it."
            )
