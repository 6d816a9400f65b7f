"""Renders Polyterra from above, with a score panel beside the map."""

import functools
from collections.abc import Sequence
from typing import Any

from footsiesgym.polyterra import tables
from footsiesgym.polyterra.snapshots import NO_FOG, TILE_KEYS, get_tiles
from footsiesgym.polyterra.state import get_coordinates_py
from footsiesgym.screen.canvas import (
    LEFT_ALIGNED,
    GridPainter,
    Palette,
    PaletteImage,
    draw_text,
    truncate_text,
)

MAP_PIXELS, PANEL_WIDTH, CAPTION_HEIGHT = 660, 330, 24
LINE_HEIGHT, TEXT_SIZE = 22, 15
FIRST_MENU_LINE, MENU_LINES = 12, 17

PALETTE = Palette()
BLACK, WHITE, LIGHT_GRAY, DARK_GRAY = map(PALETTE.add, ("#23262e", "#f6efe0", "#9aa0ad", "#3a3f4b"))
LIGHT_BLUE, BLUE, LIGHT_GREEN, GREEN = map(
    PALETTE.add, ("#6cbbe8", "#3f87c4", "#b5d67e", "#a3c66e")
)
DARK_GREEN, GRAY, BROWN, GOLD = map(PALETTE.add, ("#3d8a4f", "#8b8f99", "#9a6b3c", "#f5c842"))
PINK = PALETTE.add("#e0457b")
PLAYER_COLORS = (
    BLACK,
    *map(PALETTE.add, ("#2f62d9", "#d93a32", "#8a3fc4", "#e07b12")),
)  # by player
TERRAIN_COLORS = (DARK_GRAY, LIGHT_BLUE, BLUE, LIGHT_GREEN, LIGHT_GREEN, LIGHT_GREEN)
RESOURCE_COLORS = (0, BROWN, GOLD, WHITE, BLACK, DARK_GRAY, PINK)
# The label of each unit kind and each building.
UNIT_LABELS = ("", "W", "R", "A", "D", "S", "C", "K", "G")
BUILDING_LABELS = (*[""] * tables.FIRST_BUILDING, "fa", "mi", "lu", "wi", "sa", "fo", *["te"] * 4)


def draw_state(
    state: Any,
    names: Sequence[str] = (),
    *,
    viewer: int = NO_FOG,
    highlighted: Sequence[int] = (),
    menu: Sequence[str] = (),
    selected: int = -1,
    caption: str = "",
) -> PaletteImage:
    """Render one env.

    Args:
        state: An ENV_STATE record.
        names: The name to show for each seat.
        viewer: The id of the player whose fog applies, or NO_FOG.
        highlighted: The source and target tile indices of an action to mark.
        menu: Lines of text to show under the scores.
        selected: The index of the highlighted line of `menu`.
        caption: Text to show under the map.
    """
    image = PALETTE.create_image((MAP_PIXELS + PANEL_WIDTH, MAP_PIXELS + CAPTION_HEIGHT), BLACK)
    cell_size = MAP_PIXELS // int(state["size"])
    for tile in get_tiles(state, viewer):
        x, y, *values = tile.values()
        image.paste(_render_tile(cell_size, *values), (x * cell_size, y * cell_size))
    if any(highlighted):
        _draw_action(GridPainter(image, cell_size, 0, 0), *map(get_coordinates_py, highlighted))
    _draw_scores(image, state, names, viewer)
    top = min(max(selected - MENU_LINES // 2, 0), max(len(menu) - MENU_LINES, 0))
    for index, text in list(enumerate(menu))[top : top + MENU_LINES]:
        color = GOLD if index == selected else WHITE
        _write_line(image, FIRST_MENU_LINE + index - top, text, color)
    draw_text(image, caption, (image.width / 2, MAP_PIXELS + 4), 13, LIGHT_GRAY)
    return image


@functools.lru_cache(4096)
def _render_tile(cell_size: int, *values: int) -> PaletteImage:
    tile = dict(zip(TILE_KEYS[2:], values, strict=True))
    image = PALETTE.create_image((cell_size, cell_size), TERRAIN_COLORS[tile["terrain"]])
    painter = GridPainter(image, cell_size, 0, 0)
    _draw_ground(painter, tile)
    if tile["is_village"] or tile["city_level"]:
        _draw_settlement(painter, tile)
    if label := BUILDING_LABELS[tile["improvement_type"]]:
        painter.draw_rectangle((0.08, 0.6, 0.5, 0.92), WHITE)
        painter.draw_label(label, (0.3, 0.58), 0.28, BLACK)
    if tile["has_unit"]:
        painter.draw_ellipse((0.3, 0.06, 0.94, 0.7), WHITE)
        painter.draw_ellipse((0.34, 0.1, 0.9, 0.66), PLAYER_COLORS[tile["unit_owner"]])
        painter.draw_label(UNIT_LABELS[tile["unit_type"]], (0.63, 0.13), 0.38, WHITE)
        painter.draw_rectangle((0.6, 0.62, 0.96, 0.92), BLACK, 0.08)
        painter.draw_label(str(tile["unit_health"]), (0.79, 0.61), 0.25, WHITE)
    return image


def _draw_ground(painter: GridPainter, tile: dict[str, int]) -> None:
    if tile["terrain"] >= tables.FIELD:
        painter.draw_outline((0, 0, 1, 1), GREEN, 1)
    if tile["terrain"] == tables.MOUNTAIN:
        painter.draw_polygon((0.1, 0.85, 0.5, 0.15, 0.9, 0.85), GRAY)
        painter.draw_polygon((0.39, 0.35, 0.5, 0.15, 0.61, 0.35), WHITE)
    for x, y in ((0.3, 0.12), (0.68, 0.2), (0.45, 0.42)) * (tile["terrain"] == tables.FOREST):
        painter.draw_polygon((x - 0.17, y + 0.42, x, y, x + 0.17, y + 0.42), DARK_GREEN)
    for x in (0.12, 0.3) * bool(tile["resource"]):
        painter.draw_ellipse((x, 0.72, x + 0.17, 0.89), RESOURCE_COLORS[tile["resource"]])
    if tile["owner"]:
        painter.draw_outline((0.03, 0.03, 0.96, 0.96), PLAYER_COLORS[tile["owner"]], 1)


def _draw_settlement(painter: GridPainter, tile: dict[str, int]) -> None:
    if tile["has_walls"]:
        painter.draw_outline((0.04, 0.04, 0.95, 0.95), GRAY, 5)
    color = PLAYER_COLORS[tile["owner"]] if tile["city_level"] else BROWN
    painter.draw_rectangle((0.12, 0.48, 0.58, 0.92), color)
    painter.draw_polygon(
        (0.04, 0.48, 0.35, 0.18, 0.66, 0.48), GOLD if tile["is_capital"] else color
    )
    painter.draw_label(str(tile["city_level"] or ""), (0.35, 0.52), 0.32, WHITE)


def _draw_action(painter: GridPainter, source: tuple[int, int], target: tuple[int, int]) -> None:
    (x, y), centers = target, [coordinate + 0.5 for coordinate in (*source, *target)]
    painter.draw_line(centers, BLACK, 3)
    painter.draw_outline((x, y, x + 1, y + 1), GOLD, 4)


def _draw_scores(image: PaletteImage, state: Any, names: Sequence[str], viewer: int) -> None:
    turn, max_turns = int(state["turn"]), int(state["max_turns"])
    _write_line(image, 0, f"Turn {min(turn + 1, max_turns)} of {max_turns}", WHITE)
    for player_id in range(1, state["num_players"] + 1):
        player, line = state["players"][player_id], 2.5 * player_id - 1
        name = truncate_text(names[player_id - 1], 26) if names else f"player_{player_id - 1}"
        painter = GridPainter(image, LINE_HEIGHT, MAP_PIXELS / LINE_HEIGHT, line)
        painter.draw_rectangle((0.2, 0.5, 0.5, 2.3), PLAYER_COLORS[player_id])
        _write_line(image, line, name, GOLD if player_id == state["current_player"] else WHITE)
        text = f"score {player['score']}    cities {player['cities']}"
        if viewer in (NO_FOG, player_id):
            text += f"    stars {player['stars']} (+{player['income']})"
        _write_line(image, line + 1, text if player["cities"] else "eliminated", LIGHT_GRAY)


def _write_line(image: PaletteImage, line: float, text: str, color: int) -> None:
    position = MAP_PIXELS + 18, 10 + line * LINE_HEIGHT
    draw_text(image, text, position, TEXT_SIZE, color, LEFT_ALIGNED)
