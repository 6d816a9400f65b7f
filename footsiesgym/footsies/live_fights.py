"""The three stages for live play: one fight, frame by frame, with a frame skip per agent."""

from typing import Any

import numpy as np

from footsiesgym.errors import ServerError
from footsiesgym.footsies import engine
from footsiesgym.footsies.config import FootsiesConfig
from footsiesgym.footsies.fights import Fights
from footsiesgym.footsies.games import create_initial_state
from footsiesgym.footsies.observations import get_observation_size, view_as_records
from footsiesgym.footsies.reports import read_reports
from footsiesgym.footsies.rules import make_workspace
from footsiesgym.footsies.server_config import ServerConfig
from footsiesgym.footsies.state import INITIAL_FIGHTS, LANES, SEAT_NAMES
from footsiesgym.players import Player
from footsiesgym.screen.live import Inputs

ALL_ENVS, NO_ENVS = np.ones(1, bool), np.zeros(1, bool)  # masks for a batch of one env


class LocalFight:
    """One fight in this process. It is the first lane of `blocks`, which is updated in place."""

    def __init__(self) -> None:
        self._fights = Fights(1)
        self.blocks = self._fights.blocks

    def restart(self) -> None:
        """Start a new round."""
        self._fights.restart(ALL_ENVS)

    def advance(self, inputs: Inputs) -> None:
        """Simulate one frame with each seat's raw input."""
        self._fights.advance([inputs])

    def close(self) -> None:
        """Do nothing: there is no server to release."""
        pass


class ServedFight:
    """A `LocalFight` on a server. Losing the server ends the match, since the round is lost."""

    def __init__(self, server_config: dict[str, Any]) -> None:
        from footsiesgym.footsies.game.clients import SingleFightClient  # gRPC is slow to import
        from footsiesgym.footsies.game.pool import acquire_server

        self.blocks = INITIAL_FIGHTS.copy()
        self._inputs = np.zeros((1, len(SEAT_NAMES), LANES), np.int32)
        config = ServerConfig(launch_binaries=False, **server_config)
        try:
            self._server = acquire_server(config)
        except ServerError:
            raise ServerError(
                f"No game server is free at {config.address}, port {config.port}. Start one with "
                f"`footsies server --port {config.port}`, or omit --port."
            ) from None
        try:
            self._remote = SingleFightClient(self._server, 1, self._inputs, frames=1)
        except BaseException:
            self.close()
            raise

    def restart(self) -> None:
        """Start a new round."""
        self._remote.restart(ALL_ENVS)
        self.blocks[:] = INITIAL_FIGHTS

    def advance(self, inputs: Inputs) -> None:
        """Simulate one frame with each seat's raw input."""
        self._inputs[0, :, 0] = inputs
        self._remote.advance()
        if not read_reports(self._remote.reports, NO_ENVS, self.blocks):
            address = self._server.connection.address
            raise ServerError(f"The server at {address} reported an invalid move or guard health.")

    def close(self) -> None:
        """Release the server."""
        self._server.close()


class FightAdapter:
    """The choose-inputs and observe stages for `blocks`, which another object advances."""

    def __init__(self, blocks: np.ndarray, config: FootsiesConfig) -> None:
        self._config = config
        self._state = create_initial_state(config, 1)._replace(fights=blocks)
        shape = 1, len(SEAT_NAMES), get_observation_size(config.action_slots)
        self._observations = np.zeros(shape, np.float32)
        self._inputs, self._workspace = np.zeros((*shape[:2], LANES), np.int32), make_workspace()

    def restart(self) -> None:
        """Clear the actions of the previous round."""
        self._state = create_initial_state(self._config, 1)._replace(fights=self._state.fights)

    def observe(self) -> np.ndarray:
        """Return the observations [seat, feature], which the next call overwrites."""
        engine.reset_envs(NO_ENVS, self._state, view_as_records(self._observations))
        return self._observations[0]

    def choose_input(self, seat: int, action: int) -> int:
        """Push `action` into the delay queue of `seat`, and return the raw input that leaves it."""
        actions = np.zeros((1, len(SEAT_NAMES)), np.int64)
        actions[0, seat] = action
        engine.choose_all_inputs(actions, NO_ENVS, self._state, self._workspace, self._inputs)
        return int(self._inputs[0, seat, 0])


class PlayerController:
    """A `Controller` whose `player` observes and acts as in `make_batch` with `config`."""

    def __init__(
        self, blocks: np.ndarray, seat: int, player: Player, config: FootsiesConfig
    ) -> None:
        self._adapter, self._seat, self._player = FightAdapter(blocks, config), seat, player
        self._frame_skip = config.frame_skip
        self._frame_count = self._held_input = 0

    def restart(self) -> None:
        """Start a new round."""
        self._adapter.restart()
        self._frame_count = 0

    def __call__(self) -> int:
        if self._frame_count % self._frame_skip == 0:
            observation = self._adapter.observe()[self._seat]
            (action,) = self._player.act(observation[None], np.array([self._frame_count == 0]))
            self._held_input = self._adapter.choose_input(self._seat, action)
        self._frame_count += 1
        return self._held_input
