"""The rows around a player, for the image and text renderers."""

from typing import Any, NamedTuple

import numpy as np

from footsiesgym.crossy_road.engine import write_row_hazards
from footsiesgym.crossy_road.rows import BUSH, LOGS, ROAD
from footsiesgym.crossy_road.state import MAX_ROWS_BEHIND, ROW_BUFFER_SIZE, START_ROW

VISIBLE_ROW_COUNT = 14
ROWS_BELOW = 1  # visible rows behind the player
# For each row kind, the symbols of a safe and an unsafe cell.
SYMBOLS = ("..", ".#", "o~", "_C", "=~", "-T")
WARNING_SYMBOL, ALIVE_SYMBOL, DEAD_SYMBOL = "!", "@", "X"


class VisibleRow(NamedTuple):
    """Describes one row for rendering."""

    row_index: int
    kind: int
    direction: int
    unsafe: list[bool]  # for each column
    has_warning: bool
    offset: float  # columns from those cells to a ring's unrounded position, rightward


def get_visible_rows(configs: np.ndarray, player: Any) -> list[VisibleRow]:
    """Return the rows around `player` (a PLAYER_STATE record), farthest ahead first."""
    players = np.array([player])  # a copy, because `write_row_hazards` may generate rows
    first_row, columns = int(player["row"]) - ROWS_BELOW, int(configs["columns"][0])
    hazards = np.empty((VISIBLE_ROW_COUNT, 2), np.int64)
    write_row_hazards(configs, players, first_row, hazards)
    rows = []
    for row_index, (cells, has_warning) in enumerate(hazards.tolist(), first_row):
        row = players[0]["rows"][row_index % ROW_BUFFER_SIZE]
        kind, direction = int(row["kind"]), int(row["direction"])
        if row_index < player["best_row"] - MAX_ROWS_BEHIND:
            kind, cells, has_warning = BUSH, -1, False
        rotation = columns * int(player["time"]) / int(row["cycle"]) if kind in (ROAD, LOGS) else 0
        unsafe = [bool(cells >> column & 1) for column in range(columns)]
        offset = ((rotation + 0.5) % 1 - 0.5) * direction
        rows.append(VisibleRow(row_index, kind, direction, unsafe, bool(has_warning), offset))
    return rows[::-1]


def get_score(player: Any) -> int:
    """Return the player's score: the number of rows that it has advanced."""
    return int(player["best_row"]) - START_ROW


def render_text(configs: np.ndarray, player: Any) -> str:
    """Render the score and the visible rows as text, with one character per cell."""
    lines = [f"score {get_score(player)}"]
    for row in get_visible_rows(configs, player):
        safe, unsafe = list(SYMBOLS[row.kind])
        safe = WARNING_SYMBOL if row.has_warning else safe
        symbols = [unsafe if is_unsafe else safe for is_unsafe in row.unsafe]
        if row.row_index == player["row"]:
            symbols[player["column"]] = DEAD_SYMBOL if player["death"] else ALIVE_SYMBOL
        lines.append("".join(symbols))
    return "\n".join(lines)
