"""Renders the whole arena with simple shapes."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from footsiesgym.screen.canvas import (
    LEFT_ALIGNED,
    GridPainter,
    Palette,
    PaletteImage,
    draw_text,
    truncate_text,
)
from footsiesgym.tee_arena.arena import TILE, Arena, make_arena
from footsiesgym.tee_arena.layout import GRENADE, LASER, NINJA, PICKUP_NAMES, PISTOL, WEAPON_NAMES
from footsiesgym.tee_arena.state import EXPLOSION, FADING_BEAM, FLYING, MAX_POINTS, ON_TEE, ON_WALL

MAX_SIZE, MIN_WIDTH = (1024, 640), 640  # pixels
PANEL_HEIGHT = 48

PALETTE = Palette()
BLACK, WHITE, SKY, BROWN, GREEN, GRAY = map(
    PALETTE.add, ("#23262e", "#f6efe0", "#a9d3ee", "#8a6440", "#69b34c", "#7c8594")
)
RED, GOLD, ORANGE, BLUE = map(PALETTE.add, ("#e5484d", "#f2c94c", "#ff9a3c", "#3b4fe0"))
SEAT_COLORS = tuple(map(PALETTE.add, ("#3f7fe0", "#e5624d", "#37b58a", "#b46be0")))
WEAPON_COLORS = BROWN, GRAY, ORANGE, RED, BLUE, BLACK
PICKUP_COLORS = RED, GOLD, *WEAPON_COLORS[2:]


def draw_episode(
    grid: str | None, episode: Any, names: Sequence[str] = (), overlay: bool = False
) -> PaletteImage:
    """Draw an EPISODE record on the map `grid`. `overlay` adds each tee's collision box."""
    arena, image = make_arena(grid), _draw_background(grid).copy()
    painter, tees = _create_painter(arena, image), episode["tees"][: episode["num_tees"]]
    is_available = episode["respawn_ticks"][: len(arena.pickups)] <= episode["tick"]
    for x, y, kind in arena.pickups[is_available].tolist():
        painter.draw_rectangle(
            (x - 12, y - 12, x + 12, y + 12), PICKUP_COLORS[kind], 12 if kind < 2 else 4
        )
        painter.draw_label(PICKUP_NAMES[kind][0].upper(), (x, y - 11), 17, WHITE)
    for seat, tee in enumerate(tees):
        _draw_tee(painter, tee, overlay)
        _draw_panel(image, tee, names[seat] if names else "", len(tees))
    for shot in episode["shots"][: episode["num_shots"]]:
        _draw_shot(painter, shot)
    return image


def add_caption(image: PaletteImage, caption: str) -> None:
    """Draw `caption` at the bottom of `image`."""
    draw_text(image, caption, (image.width / 2, image.height - 20), 13, WHITE)


def pixel_to_world(grid: str | None, pixel: Sequence[int]) -> tuple[float, float]:
    """Convert a pixel of the rendered image to world coordinates."""
    scale = _compute_scale(make_arena(grid))
    return (pixel[0] - _draw_background(grid).width / 2) / scale, (pixel[1] - PANEL_HEIGHT) / scale


def _compute_scale(arena: Arena) -> float:
    return min(MAX_SIZE[0] / (arena.columns * TILE), MAX_SIZE[1] / (arena.rows * TILE), 1)


def _create_painter(arena: Arena, image: PaletteImage) -> GridPainter:
    scale = _compute_scale(arena)
    return GridPainter(image, scale, image.width / 2 / scale, PANEL_HEIGHT / scale)


@functools.lru_cache(8)
def _draw_background(grid: str | None) -> PaletteImage:
    arena = make_arena(grid)
    width, height, scale = arena.columns * TILE, arena.rows * TILE, _compute_scale(arena)
    size = max(round(width * scale), MIN_WIDTH), round(height * scale) + PANEL_HEIGHT
    painter = _create_painter(arena, image := PALETTE.create_image(size, BLACK))
    painter.draw_rectangle((-width / 2, 0, width / 2, height), SKY)
    walls = arena.walls[: arena.num_walls].tolist()
    for left, right, top, _, is_hookable in walls:
        if is_hookable and top:
            painter.draw_rectangle((left, top - 3, right, top), GREEN)
    for left, right, top, bottom, is_hookable in walls:
        painter.draw_rectangle((left, top, right, bottom), BROWN if is_hookable else GRAY)
    return image


def _draw_tee(painter: GridPainter, tee: Any, overlay: bool) -> None:
    x, y, aim_x, aim_y = (float(tee[name]) for name in ("x", "y", "aim_x", "aim_y"))
    color = SEAT_COLORS[tee["seat"]]
    if not tee["is_alive"]:
        for angle in np.arange(8) * np.pi / 4:
            _draw_circle(painter, x + 20 * np.cos(angle), y + 20 * np.sin(angle), 4, color)
        return
    if tee["hook_state"] in (FLYING, ON_WALL, ON_TEE):
        painter.draw_line((x, y, tee["hook_x"], tee["hook_y"]), BLACK)
        _draw_circle(painter, tee["hook_x"], tee["hook_y"], 5, BLACK)
    if tee["dash_ticks"]:
        painter.draw_line((x, y, x - 70 * tee["dash_x"], y - 70 * tee["dash_y"]), WHITE, 10)
    painter.draw_line((x, y, x + 32 * aim_x, y + 32 * aim_y), WEAPON_COLORS[tee["weapon"]], 7)
    _draw_circle(painter, x, y - 1, 16, BLACK)
    _draw_circle(painter, x, y - 1, 14, color)
    for sign in (-1, 1):
        painter.draw_ellipse((x + 8 * sign - 7, y + 8, x + 8 * sign + 7, y + 15), BLACK)
        _draw_circle(painter, x + 4 * sign + 5 * aim_x, y - 4 + 4 * aim_y, 2.5, WHITE)
    if overlay:
        painter.draw_outline((x - 14, y - 14, x + 14, y + 14), RED, 1)


def _draw_shot(painter: GridPainter, shot: Any) -> None:
    x, y, kind = float(shot["x"]), float(shot["y"]), shot["kind"]
    if kind in (LASER, FADING_BEAM):
        painter.draw_line((shot["origin_x"], shot["origin_y"], x, y), BLUE, 4)
    elif kind == EXPLOSION:
        _draw_circle(painter, x, y, 48 - 4 * shot["age"], ORANGE)
        _draw_circle(painter, x, y, 30 - 4 * shot["age"], GOLD)
    else:
        _draw_circle(painter, x, y, 8 if kind == GRENADE else 4, RED if kind == GRENADE else BLACK)


def _draw_circle(painter: GridPainter, x: float, y: float, radius: float, color: int) -> None:
    painter.draw_ellipse((x - radius, y - radius, x + radius, y + radius), color)


def _draw_panel(image: PaletteImage, tee: Any, name: str, tee_count: int) -> None:
    width, weapon = image.width // tee_count, tee["weapon"]
    left = width * int(tee["seat"]) + 10
    weapon_label = WEAPON_NAMES[weapon] + f" {tee['ammo'][weapon]}" * bool(PISTOL <= weapon < NINJA)
    text = f"{truncate_text(name, width // 16)}   {weapon_label}".strip()
    draw_text(image, text, (left, 3), 16, SEAT_COLORS[tee["seat"]], LEFT_ALIGNED)
    for top, amount, color in ((26, tee["health"], RED), (36, tee["armor"], GOLD)):
        for point in range(MAX_POINTS):
            edges = left + 14 * point, top, left + 14 * point + 12, top + 7
            image.paste(color if point < amount else GRAY, edges)
