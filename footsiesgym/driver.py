"""Steps a `BatchGame` with players in its seats, for env runners, matches and one-seat envs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from footsiesgym.batch import BatchGame, Seed, Step, allocate_zeros
from footsiesgym.kernels import kernel
from footsiesgym.players import Player

NO_PLAYER = -1
Turn = tuple[Player, np.ndarray]  # a player and the rows in which it acts


class EnvDriver:
    """Requests each player's actions for its seats, and steps the envs.

    Attributes:
        player_indices: int [env, seat], indices into `players`. Change an env's entries only
            between episodes. For a seat with `NO_PLAYER`, write to `actions` before each step.
        actions: [env, seat, ...], the actions of the next step.
        latest: the `Step` from the last reset or step.
    """

    def __init__(
        self, game: BatchGame, players: Sequence[Player], player_indices: np.ndarray
    ) -> None:
        self.game = game
        self.players = players
        self.player_indices = player_indices
        self.actions = allocate_zeros(game.spec.action_space, player_indices.shape)
        self.episode_starts = np.ones(player_indices.shape, bool)  # until the seat first acts

    @property
    def actions_by_row(self) -> np.ndarray:
        """A view of `actions` as [row, ...], where row = env_index × seat_count + seat."""
        return self.actions.reshape(-1, *self.actions.shape[2:])

    def reset(self, seed: Seed = None) -> Step:
        """Start a new episode in every env."""
        self.episode_starts.fill(True)
        self.latest = self.game.reset(seed=seed)
        return self.latest

    def step(self, idle: np.ndarray | None = None) -> Step:
        """Request actions and step every env that is not `idle`, bool [env]."""
        for player, rows in self.get_turns(idle):
            self.request_actions(player, rows)
        return self.play_actions(idle)

    def get_turns(self, idle: np.ndarray | None = None) -> list[Turn]:
        """Return each player that must act in this step, with its rows."""
        rows, bounds, active = _group_rows_by_player(
            self.player_indices, self._get_acting(idle), len(self.players)
        )
        return [(self.players[i], rows[bounds[i] : bounds[i + 1]]) for i in active.tolist()]

    def request_actions(self, player: Player, rows: np.ndarray) -> None:
        """Write a player's actions for these rows to `actions`."""
        masks = self.latest.masks
        self.actions_by_row[rows] = player.act(
            take_rows(self.latest.observations, rows),
            self.episode_starts.take(rows),
            None if masks is None else take_rows(masks, rows),
            rows,
        )

    def play_actions(self, idle: np.ndarray | None = None) -> Step:
        """Step the envs that are not `idle` with `actions`."""
        not_started = self.episode_starts & ~self._get_acting(idle)
        self.latest = step = self.game.step(self.actions, idle)
        self.episode_starts = not_started | step.terminated | step.truncated
        return step

    def _get_acting(self, idle: np.ndarray | None) -> np.ndarray:
        return self.latest.acting if idle is None else self.latest.acting & ~idle[:, None]


@kernel
def _group_rows_by_player(
    player_indices: np.ndarray, acting: np.ndarray, player_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the acting rows sorted by player, each player's offset, and the acting players."""
    row_players, counts = player_indices.ravel().copy(), np.zeros(player_count, np.int64)
    for row, is_acting in enumerate(acting.ravel()):
        if is_acting and 0 <= row_players[row] < player_count:
            counts[row_players[row]] += 1
        else:
            row_players[row] = NO_PLAYER
    bounds = np.zeros(player_count + 1, np.int64)
    bounds[1:] = counts.cumsum()
    rows, cursors = np.empty(bounds[-1], np.int64), bounds.copy()
    for row, player in enumerate(row_players):
        if player != NO_PLAYER:
            rows[cursors[player]] = row
            cursors[player] += 1
    return rows, bounds, counts.nonzero()[0]


def take_rows(arrays: Any, rows: np.ndarray) -> Any:
    """Return a copy of `rows` of [env, seat, ...], where row = env_index × seat_count + seat."""
    if isinstance(arrays, dict):
        return {key: take_rows(array, rows) for key, array in arrays.items()}
    return arrays.reshape(-1, *arrays.shape[2:]).take(rows, axis=0)
