"""Draws the whole image: the stage, the fighters and the meters."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL.ImageDraw import ImageDraw

from footsiesgym.footsies.game.constants import MOVE_NAMES
from footsiesgym.footsies.moves import MOVES
from footsiesgym.footsies.rendering import layout
from footsiesgym.footsies.rendering.fighters import Fighter, draw_boxes, draw_fighter
from footsiesgym.footsies.rendering.layout import FLOOR, HEIGHT, WIDTH
from footsiesgym.footsies.rules import WALL
from footsiesgym.footsies.state import FULL_GUARD, SEAT_NAMES
from footsiesgym.screen.canvas import (
    LEFT_ALIGNED,
    RIGHT_ALIGNED,
    PaletteImage,
    draw_text,
    truncate_text,
)

MARGIN = 36  # from the image's edge to a seat's meters
CELL_WIDTH, CELL_GAP = 56, 4
MAX_NAME_LENGTH = 28


class Scoreboard(NamedTuple):
    """The text and the win counts to draw. `names` and `wins` are indexed by seat."""

    names: Sequence[str] = SEAT_NAMES
    wins: Sequence[int] = (0, 0)
    wins_needed: int = 0
    clock: str = ""
    banner: str = ""
    caption: str = ""


def decode_fighters(observations: np.ndarray) -> list[Fighter]:
    """Decode both fighters from one env's `observations` [seat, feature]."""
    return [Fighter.from_observation(row, seat) for seat, row in enumerate(observations)]


def draw_scene(
    fighters: Sequence[Fighter], board: Scoreboard, overlay: bool = False
) -> PaletteImage:
    """Return the image of a frame. `overlay` adds the collision boxes and the move names."""
    image = _draw_stage().copy()
    draw = ImageDraw(image)
    # An attacker is drawn last, so that its striking limb is visible.
    for fighter in sorted(fighters, key=lambda fighter: MOVES[fighter.move].attack is not None):
        draw_fighter(draw, fighter)
        _draw_meters(image, draw, fighter, board)
    for fighter in fighters if overlay else ():
        draw_boxes(draw, fighter)
        label = f"{MOVE_NAMES[fighter.move]} {fighter.frame}"
        align = LEFT_ALIGNED if fighter.seat else RIGHT_ALIGNED
        draw_text(image, label, (fighter.to_pixel((0.6, 0))[0], FLOOR + 8), 11, layout.WHITE, align)
    draw_text(image, board.clock, (WIDTH / 2, 10), 24, layout.BLACK)
    draw_text(image, truncate_text(board.banner, 36), (WIDTH / 2, 76), 36, layout.BLACK)
    draw_text(image, board.caption, (WIDTH / 2, HEIGHT - 19), 12, layout.EMPTY)
    return image


@functools.cache
def _draw_stage() -> PaletteImage:
    image = layout.PALETTE.create_image((WIDTH, HEIGHT), layout.SKY)
    draw = ImageDraw(image)
    for x, radius in ((-3.4, 2.6), (0.4, 2.2), (3.8, 2.9)):
        draw.circle(layout.to_pixel(x, -1.4), radius * layout.PIXELS_PER_UNIT, layout.HILLS)
    wall = layout.to_pixel(-float(WALL), 0)[0]
    draw.rectangle((0, 0, wall - 1, FLOOR), layout.WALLS)
    draw.rectangle((WIDTH - wall, 0, WIDTH, FLOOR), layout.WALLS)
    draw.rectangle((0, FLOOR + 1, WIDTH, HEIGHT), layout.GROUND)
    for unit in range(-int(WALL), int(WALL) + 1):  # tick marks, for judging distance
        x, _ = layout.to_pixel(unit, 0)
        draw.rectangle((x - 1, FLOOR + 1, x, FLOOR + 6), layout.MARKS)
    return image


def _draw_meters(image: PaletteImage, draw: ImageDraw, fighter: Fighter, board: Scoreboard) -> None:
    """Draw a seat's name, guard health, special charge and round wins."""
    seat, seat_color = fighter.seat, layout.SEAT_COLORS[fighter.seat][0]

    def get_x(distance: float) -> float:
        return WIDTH - 1 - MARGIN - distance if seat else MARGIN + distance

    def draw_bar(start: float, length: float, top: int, bottom: int, color: int) -> None:
        left, right = sorted((get_x(start), get_x(start + length)))
        draw.rectangle((left, top, right, bottom), color)

    name = truncate_text(board.names[seat], MAX_NAME_LENGTH)
    draw_text(image, name, (get_x(0), 8), 17, seat_color, RIGHT_ALIGNED if seat else LEFT_ALIGNED)
    for cell in range(FULL_GUARD):
        color = layout.SHIELD if cell < fighter.guard else layout.EMPTY
        draw_bar(cell * (CELL_WIDTH + CELL_GAP), CELL_WIDTH, 33, 44, color)
    meter_width = FULL_GUARD * (CELL_WIDTH + CELL_GAP) - CELL_GAP
    if fighter.charge > 0.2:  # otherwise the bar would flicker on every tap
        color = layout.STRIKE if fighter.charge >= 1 else seat_color
        draw_bar(0, meter_width * fighter.charge, 48, 51, color)
    for win in range(board.wins_needed):
        color = seat_color if win < board.wins[seat] else layout.EMPTY
        draw.circle((get_x(meter_width + 18 + 15 * win), 38), 6, color)
