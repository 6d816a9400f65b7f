"""Renders Crossy Road from above, with one panel per player."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from footsiesgym.crossy_road.rows import BUSH, LILYPAD, LOGS, RAIL, ROAD
from footsiesgym.crossy_road.state import DEATH_CAUSES
from footsiesgym.crossy_road.visible_rows import (
    ROWS_BELOW,
    VISIBLE_ROW_COUNT,
    VisibleRow,
    get_score,
    get_visible_rows,
)
from footsiesgym.screen.canvas import (
    LEFT_ALIGNED,
    GridPainter,
    Palette,
    PaletteImage,
    draw_text,
    truncate_text,
)

CELL_SIZES = {1: 50, 2: 40}  # pixels, by the number of players: a race must fit a laptop's screen
DIVIDER_WIDTH = 10
DEATH_FRAME_COUNT = 8

PALETTE = Palette()
BLACK, WHITE, BEAK, RED = map(PALETTE.add, ("#23262e", "#f6efe0", "#f2a33c", "#e5484d"))
GRASS_COLORS = PALETTE.add("#8fce62"), PALETTE.add("#84c458")
LEAVES, PAD, WATER = map(PALETTE.add, ("#2f7d43", "#56b870", "#4aa3df"))
WOOD, BARK, GRAVEL = map(PALETTE.add, ("#a9713f", "#7d4f28", "#b5aa99"))
ASPHALT, MARKING, TRAIN, GLASS = map(PALETTE.add, ("#4b505c", "#6d7380", "#5b3f8c", "#cfe8f7"))
CAR_COLORS = tuple(map(PALETTE.add, ("#e5624d", "#f2c94c", "#37b5a5")))
PLAYER_COLORS = WHITE, PALETTE.add("#ffd84a")
GROUND_COLORS = {LILYPAD: WATER, ROAD: ASPHALT, LOGS: WATER, RAIL: GRAVEL}


def draw_players(
    configs: np.ndarray,
    players: np.ndarray,
    names: Sequence[str] = ("", ""),
    *,
    death_frame: int = 0,
    overlay: bool = False,
) -> PaletteImage:
    """Render one env.

    Args:
        configs: WORLD_CONFIG [1].
        players: PLAYER_STATE [seat].
        names: The name to show for each seat.
        death_frame: The frames since the episode ended, for the death animation.
        overlay: Whether to outline the cells that each player observes.
    """
    cell_size = CELL_SIZES[len(players)]
    width, height = int(configs["columns"][0]) * cell_size, VISIBLE_ROW_COUNT * cell_size
    image = PALETTE.create_image(
        ((width + DIVIDER_WIDTH) * len(players) - DIVIDER_WIDTH, height), BLACK
    )
    outlined_cells = configs["mask_cells"][0, : configs["num_mask_cells"][0] * overlay].tolist()
    for seat, player in enumerate(players):
        panel = PALETTE.create_image((width, height), BLACK)
        for line, row in enumerate(get_visible_rows(configs, player)):
            _draw_row(GridPainter(panel, cell_size, 0, line), row)
        for other_seat in sorted(range(len(players)), key=seat.__eq__):
            painter = _create_painter(panel, players[other_seat], player)
            _draw_player(painter, players[other_seat], PLAYER_COLORS[other_seat], death_frame)
        painter = _create_painter(panel, player, player)
        for ahead, right, _ in outlined_cells:
            painter.draw_outline((right, -ahead, right + 1, 1 - ahead), BLACK)
        _draw_score(panel, player, names[seat], PLAYER_COLORS[seat])
        image.paste(panel, (seat * (width + DIVIDER_WIDTH), 0))
    return image


def add_caption(image: PaletteImage, caption: str) -> None:
    """Draw `caption`, unless it is empty, across the bottom of `image`."""
    if caption:
        image.paste(BLACK, (0, image.height - 22, *image.size))
        draw_text(image, caption, (image.width / 2, image.height - 19), 13, WHITE)


def _create_painter(panel: PaletteImage, player: Any, viewer: Any) -> GridPainter:
    line = VISIBLE_ROW_COUNT - 1 - ROWS_BELOW - int(player["row"] - viewer["row"])
    return GridPainter(panel, panel.height // VISIBLE_ROW_COUNT, int(player["column"]), line)


def _draw_row(painter: GridPainter, row: VisibleRow) -> None:
    columns = len(row.unsafe)
    painter.draw_rectangle(
        (0, 0, columns, 1), GROUND_COLORS.get(row.kind, GRASS_COLORS[row.row_index % 2])
    )
    for x, is_unsafe in enumerate(row.unsafe):
        if row.kind == BUSH and is_unsafe:
            painter.draw_rectangle((x + 0.08, 0.08, x + 0.92, 0.92), LEAVES, 0.3)
        elif row.kind == LILYPAD and not is_unsafe:
            painter.draw_ellipse((x + 0.08, 0.08, x + 0.92, 0.92), PAD)
        elif row.kind == ROAD:
            painter.draw_rectangle((x + 0.25, 0, x + 0.75, 0.04), MARKING)
        elif row.kind == RAIL:
            painter.draw_rectangle((x + 0.4, 0.12, x + 0.6, 0.88), BARK)
    for y in (0.26, 0.68) if row.kind == RAIL else ():
        painter.draw_rectangle((0, y, columns, y + 0.06), RED if row.has_warning else ASPHALT)
    for left, right in _find_pieces(row) if row.kind >= ROAD else ():
        _draw_piece(painter, row, left, right)


def _find_pieces(row: VisibleRow) -> Iterator[tuple[float, float]]:
    """Return the (left, right) of each car, log or train. Those at an edge extend past it."""
    covered = [is_unsafe != (row.kind == LOGS) for is_unsafe in row.unsafe]
    wrapped = covered[-2:] + covered + covered[:2] if row.kind != RAIL else [0, 0, *covered]
    edges = np.flatnonzero(np.diff([0, *wrapped, 0])) - 2 + row.offset
    return zip(edges[::2], edges[1::2], strict=True)


def _draw_piece(painter: GridPainter, row: VisibleRow, left: float, right: float) -> None:
    if row.kind == LOGS:
        painter.draw_rectangle((left + 0.03, 0.12, right - 0.03, 0.88), WOOD, 0.25)
        painter.draw_rectangle((left + 0.25, 0.34, right - 0.3, 0.39), BARK)
        painter.draw_rectangle((left + 0.35, 0.62, right - 0.2, 0.67), BARK)
        return
    color = TRAIN if row.kind == RAIL else CAR_COLORS[row.row_index % len(CAR_COLORS)]
    painter.draw_rectangle((left + 0.05, 0.14, right - 0.05, 0.86), color, 0.18)
    window_x = right - 0.6 if row.direction >= 0 else left + 0.35
    painter.draw_rectangle((window_x, 0.24, window_x + 0.25, 0.76), GLASS, 0.05)


def _draw_player(painter: GridPainter, player: Any, color: int, death_frame: int) -> None:
    if player["death"]:
        radius = 0.3 + 0.05 * min(death_frame, DEATH_FRAME_COUNT)
        for angle in np.linspace(0, 2 * np.pi, 8, endpoint=False):
            x, y = 0.5 + radius * np.cos(angle), 0.5 + radius * np.sin(angle)
            painter.draw_ellipse((x - 0.09, y - 0.09, x + 0.09, y + 0.09), color)
        painter.draw_ellipse((0.3, 0.3, 0.7, 0.7), RED)
        return
    painter.draw_ellipse((0.4, 0.04, 0.6, 0.3), BEAK)
    painter.draw_rectangle((0.18, 0.16, 0.82, 0.88), BLACK, 0.26)
    painter.draw_rectangle((0.22, 0.2, 0.78, 0.84), color, 0.22)
    painter.draw_rectangle((0.46, 0.3, 0.54, 0.52), RED)
    for x in (0.32, 0.6):
        painter.draw_ellipse((x, 0.3, x + 0.08, 0.38), BLACK)


def _draw_score(panel: PaletteImage, player: Any, name: str, color: int) -> None:
    cause = DEATH_CAUSES[player["death"]]
    text = "   ".join(filter(None, (truncate_text(name, 24), str(get_score(player)), cause)))
    for offset, text_color in ((2, BLACK), (0, color)):
        draw_text(panel, text, (12 + offset, 6 + offset), 30, text_color, LEFT_ALIGNED)
