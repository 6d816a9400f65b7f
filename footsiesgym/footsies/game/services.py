"""The game server's two services, on the embedded engine.

Each method implements the RPC of the same name in footsies.proto. It takes the request message and
returns the serialized reply.
"""

from typing import Any

import numpy as np

from footsiesgym.errors import InputError, ResetNeededError
from footsiesgym.footsies.fights import Fights
from footsiesgym.footsies.game.packed import PackedFields
from footsiesgym.footsies.game.protocol import get_player_field, messages
from footsiesgym.footsies.observations import CHOSEN, OWN
from footsiesgym.footsies.reports import PLAYER_FIELDS, view_as_words
from footsiesgym.footsies.state import SEAT_NAMES

EMPTY = messages.Empty().SerializeToString()
_PLAYER_STATE_FIELDS = [get_player_field(name) for name in PLAYER_FIELDS]


class FootsiesGameService:
    """The service for a single env."""

    def __init__(self) -> None:
        self._fights = Fights(1)
        self._started = False

    def StartGame(self, request: Any) -> bytes:
        self._fights, self._started = Fights(1), True
        return EMPTY

    def ResetGame(self, request: Any) -> bytes:
        self._fights, self._started = Fights(1), False
        return EMPTY

    def IsReady(self, request: Any) -> bytes:
        return messages.BoolValue(value=True).SerializeToString()  # there is no scene to load

    def StepNFrames(self, request: Any) -> bytes:
        if not self._started:
            raise ResetNeededError("No round is running: call StartGame first.")
        self._fights.advance([[request.p1_action, request.p2_action]], request.nFrames)
        return self.GetState(request)

    def GetState(self, request: Any) -> bytes:
        (state,) = _build_game_states(self._fights)
        return state.SerializeToString()

    def GetEncodedState(self, request: Any) -> bytes:
        p1_view, p2_view = self._fights.observe()[0, :, :CHOSEN].tolist()
        return messages.EncodedGameState(
            player1_encoding=p1_view + p2_view[OWN:], player2_encoding=p2_view + p1_view[OWN:]
        ).SerializeToString()


class VectorizedFootsiesService:
    """The service for a batch of envs."""

    def __init__(self) -> None:
        self._fights: Fights | None = None

    def InitEnvironments(self, request: Any) -> bytes:
        self._fights = fights = Fights(request.num_environments)
        words = view_as_words(fights.reports)
        self._raw_state = PackedFields(messages.BatchRawState, words, fights.num_games)
        return EMPTY

    def IsVecReady(self, request: Any) -> bytes:
        return messages.BoolValue(value=self._fights is not None).SerializeToString()

    def BatchStep(self, request: Any) -> bytes:
        inputs = [self._read_env_values(request, f"{seat}_actions") for seat in SEAT_NAMES]
        self._get_fights().advance(np.stack(inputs, axis=1), request.n_frames)
        return self._raw_state.write()

    def BatchReset(self, request: Any) -> bytes:
        self._get_fights().restart(self._read_env_values(request, "reset_mask"))
        return self._raw_state.write()

    def BatchResetAll(self, request: Any) -> bytes:
        fights = self._get_fights()
        fights.restart(np.ones(fights.num_games, bool))
        return self._raw_state.write()

    def GetBatchRawState(self, request: Any) -> bytes:
        self._get_fights()
        return self._raw_state.write()

    def GetBatchGameStates(self, request: Any) -> bytes:
        fights = self._get_fights()
        report = fights.report()
        return messages.BatchGameStates(
            game_states=_build_game_states(fights),
            dones=report["dones"].tolist(),
            rewards=report["rewards"].tolist(),
        ).SerializeToString()

    def _get_fights(self) -> Fights:
        if self._fights is None:
            raise ResetNeededError("There are no envs yet: call InitEnvironments first.")
        return self._fights

    def _read_env_values(self, request: Any, field: str) -> np.ndarray:
        values, env_count = getattr(request, field), self._get_fights().num_games
        if len(values) != env_count:
            raise InputError(f"{field} needs {env_count} values, one per env, not {len(values)}.")
        return np.asarray(values)


def _build_game_states(fights: Fights) -> list[Any]:
    rows = zip(fights.report().tolist(), fights.get_recent_inputs(), strict=True)
    return [
        messages.GameState(
            player1=_build_player_state(p1, p1_inputs),
            player2=_build_player_state(p2, p2_inputs),
            round_state=round_state,
            frame_count=frame_count,
        )
        for (round_state, _, _, frame_count, p1, p2), (p1_inputs, p2_inputs) in rows
    ]


def _build_player_state(values: tuple[Any, ...], inputs: np.ndarray) -> dict[str, Any]:
    return dict(zip(_PLAYER_STATE_FIELDS, values, strict=True), input_buffer=inputs.tolist())
