"""A streaming GIF encoder. Pillow's writer would keep every frame in memory."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image

from footsiesgym.screen.canvas import PaletteImage

TICKS_PER_SECOND = 100  # a GIF measures time in centiseconds
MAX_FRAME_RATE = 50  # browsers slow down a GIF with a higher frame rate
MAX_FRAME_TICKS = 60_000  # a frame's duration is a 16-bit field
TRANSPARENT = 0  # the palette index of pixels that keep their previous color
KEEP_FRAME = 1  # the disposal method that draws the next frame over this one


class Patch(NamedTuple):
    """Holds a GIF frame: the changed rectangle, its (left, top) offset and its duration."""

    pixels: np.ndarray
    offset: tuple[int, int]
    ticks: int


def compute_frame_stride(frame_rate: float) -> int:
    """Return the smallest n for which every n-th frame stays within MAX_FRAME_RATE."""
    return math.ceil(frame_rate / MAX_FRAME_RATE)


def encode_gif(images: Iterable[PaletteImage], frame_rate: float) -> bytes:
    """Encode a looping GIF from one or more `images` of the same size and palette."""
    remaining = iter(images)
    first = next(remaining)
    parts, _ = GifImagePlugin.getheader(first.copy(), info={"loop": 0})
    for pixels, offset, ticks in _iterate_patches(first, remaining, frame_rate):
        parts += GifImagePlugin.getdata(
            Image.fromarray(pixels),
            offset,
            duration=ticks * 1000 // TICKS_PER_SECOND,
            transparency=TRANSPARENT,
            disposal=KEEP_FRAME,
        )
    return b"".join([*parts, b";"])


def _iterate_patches(
    first: PaletteImage, remaining: Iterator[PaletteImage], frame_rate: float
) -> Iterator[Patch]:
    """Yield the difference of each changed frame. Rounding errors in time do not accumulate."""

    def to_ticks(frame: int) -> int:
        return round(frame * TICKS_PER_SECOND / frame_rate)

    previous = np.asarray(first)
    pixels, offset, start_tick, frame = previous, (0, 0), 0, 0
    for frame, image in enumerate(remaining, 1):
        changed = (current := np.asarray(image)) != previous
        changed[0, 0] |= to_ticks(frame) - start_tick >= MAX_FRAME_TICKS
        if len(rows := np.flatnonzero(changed.any(axis=1))):
            yield Patch(pixels, offset, to_ticks(frame) - start_tick)
            columns = np.flatnonzero(changed.any(axis=0))
            box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            pixels, offset = current[box] * changed[box], (int(columns[0]), int(rows[0]))
            previous, start_tick = current, to_ticks(frame)
    yield Patch(pixels, offset, to_ticks(frame + 1) - start_tick)
