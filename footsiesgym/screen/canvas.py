"""Drawing primitives. Images hold palette indices, so GIF encoding needs no quantization."""

import functools
from collections.abc import Sequence

from PIL import Image, ImageColor, ImageDraw, ImageFont

# An image in mode P. Index 0 is reserved as the transparent color of GIF frames.
PaletteImage = Image.Image
LEFT_ALIGNED, CENTERED, RIGHT_ALIGNED = 0.0, 0.5, 1.0
NOTICE_SIZE = 768, 288


class Palette:
    """Assigns palette indices to colors, starting at 1."""

    def __init__(self) -> None:
        self._channels = [0, 0, 0]

    def add(self, color: str) -> int:
        """Add a color, such as "#ff8000", and return its index."""
        self._channels += ImageColor.getrgb(color)
        return len(self._channels) // 3 - 1

    def create_image(self, size: tuple[int, int], color: int) -> PaletteImage:
        """Create an image of `size` (width, height), filled with the palette index `color`."""
        image = Image.new("P", size, color)
        image.putpalette(self._channels)
        return image


class GridPainter:
    """Draws on an image in grid coordinates.

    `edges` are (left, top, right, bottom), and `points` are flat (x, y, x, y, ...) sequences. Line
    widths are in pixels, and all other lengths in cells.

    Args:
        cell_size: The side of a cell, in pixels.
        left, top: The position of the grid's origin in the image, in cells.
    """

    def __init__(self, image: PaletteImage, cell_size: float, left: float, top: float) -> None:
        self._image, self._cell_size, self._origin = image, cell_size, (left, top)
        self._draw = ImageDraw.Draw(image)

    def draw_rectangle(self, edges: Sequence[float], color: int, radius: float = 0) -> None:
        """Fill a rectangle whose corners are rounded by `radius`."""
        self._draw.rounded_rectangle(self._to_pixels(edges), round(radius * self._cell_size), color)

    def draw_ellipse(self, edges: Sequence[float], color: int) -> None:
        """Fill the ellipse inscribed in `edges`."""
        self._draw.ellipse(self._to_pixels(edges), color)

    def draw_outline(self, edges: Sequence[float], color: int, width: int = 2) -> None:
        """Draw the outline of a rectangle."""
        self._draw.rectangle(self._to_pixels(edges), outline=color, width=width)

    def draw_polygon(self, points: Sequence[float], color: int) -> None:
        """Fill a polygon."""
        self._draw.polygon(self._to_pixels(points), color)

    def draw_line(self, points: Sequence[float], color: int, width: int = 2) -> None:
        """Draw a polyline."""
        self._draw.line(self._to_pixels(points), color, width)

    def draw_label(self, text: str, position: Sequence[float], size: float, color: int) -> None:
        """Draw one line of text whose top center is at `position`."""
        font_size = max(round(size * self._cell_size), 1)
        draw_text(self._image, text, self._to_pixels(position), font_size, color)

    def _to_pixels(self, points: Sequence[float]) -> list[int]:
        return [round((p + self._origin[i % 2]) * self._cell_size) for i, p in enumerate(points)]


def draw_text(
    image: PaletteImage,
    text: str,
    position: Sequence[float],
    size: int,
    color: int,
    align: float = CENTERED,
) -> None:
    """Draw one line of text, clipped to the image. `position` is the pixel at the text's top.

    `align` is the fraction of the text's width that lies left of `position`.
    """
    if text:
        mask = _render_text_mask(text, size)
        image.paste(color, (round(position[0] - align * mask.width), round(position[1])), mask)


def truncate_text(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length`, keeping the end, which distinguishes snapshots and files."""
    return text if len(text) <= max_length else f"...{text[3 - max_length :]}"


@functools.lru_cache(512)
def _render_text_mask(text: str, size: int) -> Image.Image:
    font = _load_font(size)
    mask = Image.new("1", (round(font.getlength(text, "1")) + 1, round(1.3 * size)))
    ImageDraw.Draw(mask).text((0, 0), text, 1, font)
    return mask


_load_font = functools.cache(ImageFont.load_default)


def draw_notice(text: str) -> PaletteImage:
    """Create an image that shows only `text`."""
    palette = Palette()
    background, foreground = palette.add("#23262e"), palette.add("#f6efe0")
    image = palette.create_image(NOTICE_SIZE, background)
    draw_text(image, text, (image.width / 2, image.height / 2 - 12), 20, foreground)
    return image
