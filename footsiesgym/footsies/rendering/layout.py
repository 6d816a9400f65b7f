"""The image's dimensions and colors."""

from footsiesgym.screen.canvas import Palette

WIDTH, HEIGHT = 768, 288
PIXELS_PER_UNIT = 72  # pixels per stage unit
FLOOR = 244

PALETTE = Palette()
SKY, HILLS, GROUND, MARKS, WALLS = map(
    PALETTE.add, ("#f6efe0", "#ebe0c8", "#3a3f4b", "#6b7283", "#8b8474")
)
BLACK, WHITE, EMPTY = map(PALETTE.add, ("#23262e", "#ffffff", "#d3c8b0"))
# [seat]: the color of the body and near limbs, then that of the far limbs. Color-blind safe.
SEAT_COLORS = tuple(
    (PALETTE.add(near), PALETTE.add(far))
    for near, far in (("#1f6fc5", "#144a86"), ("#e0611f", "#9c4010"))
)
STRIKE, SHIELD, DAMAGE = map(PALETTE.add, ("#ffc61a", "#35c4d8", "#d81b3c"))
HURTBOX, HITBOX, THREAT_BOX = PALETTE.add("#129c4b"), DAMAGE, PALETTE.add("#a070d0")


def to_pixel(x: float, y: float) -> tuple[int, int]:
    """Return the pixel of a stage point. The origin is at the center of the floor."""
    return round(WIDTH / 2 + x * PIXELS_PER_UNIT), round(FLOOR - y * PIXELS_PER_UNIT)
