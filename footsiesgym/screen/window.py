"""A window with keyboard and mouse input, and a frame limiter. Only this module uses pygame."""

import os
import sys
import time
import warnings
from typing import Any, NamedTuple

from footsiesgym.errors import InputError, import_extra
from footsiesgym.screen.canvas import PaletteImage

MAX_LAG_SECONDS = 0.05  # after a longer stall, the schedule resets instead of catching up


class Keys(NamedTuple):
    """Holds the input state, by pygame's scancode names (US layout): "A", "LEFT", "SPACE", "KP_0".

    The left and right mouse buttons are "MOUSE_1" and "MOUSE_3".
    """

    held: frozenset[str] = frozenset()
    pressed: frozenset[str] = frozenset()  # since the last read, even if released again
    pointer: tuple[int, int] = (0, 0)  # the mouse position, in image pixels


class Window:
    """Shows images and reads input. Errors suggest `alternative` if no window can be opened."""

    def __init__(self, title: str, alternative: str) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # or SIGTERM only closes the window
        self._pygame = pygame = import_extra("pygame", "A window", "play", f", or {alternative}")
        if sys.platform == "linux":  # or SDL would fall back on an offscreen driver
            drivers = "x11,wayland" if os.environ.get("WAYLAND_DISPLAY") else "x11"
            os.environ.setdefault("SDL_VIDEODRIVER", drivers)
        try:
            pygame.display.init()
        except pygame.error:
            raise InputError(
                f"There is no display for a window. Use a desktop, or {alternative}."
            ) from None
        pygame.display.set_caption(title)
        self._key_names = {
            code: name.removeprefix("KSCAN_")
            for name, code in vars(pygame).items()
            if name.startswith("KSCAN_")
        }
        self._held: set[str] = set()
        self._pointer = 0, 0
        self._is_closed = False

    @property
    def is_open(self) -> bool:
        """Return whether the window is open. All windows share one display, and close together."""
        return not self._is_closed and self._pygame.display.get_init()

    def show(self, image: PaletteImage) -> None:
        """Display `image`, resizing the window to fit it."""
        pygame = self._pygame
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != image.size:
            with warnings.catch_warnings(action="ignore"):  # pygame warns about software scaling
                screen = pygame.display.set_mode(image.size, pygame.SCALED | pygame.RESIZABLE)
            # An enlarged window would keep its top left corner, and could extend off the screen.
            pygame.display.set_window_position((pygame.WINDOWPOS_CENTERED,) * 2)
        surface = pygame.image.frombuffer(image.tobytes(), image.size, "P")
        channels = image.getpalette() or []
        surface.set_palette(list(zip(channels[::3], channels[1::3], channels[2::3], strict=True)))
        screen.blit(surface, (0, 0))
        pygame.display.flip()

    def read_keys(self) -> Keys:
        """Process pending events, including a request to close. Call it once per frame."""
        pygame, pressed = self._pygame, set()
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                self.close()
            elif event.type in (pygame.KEYDOWN, pygame.MOUSEBUTTONDOWN):
                pressed.add(name := self._get_key_name(event))
                self._held.add(name)
            elif event.type in (pygame.KEYUP, pygame.MOUSEBUTTONUP):
                self._held.discard(self._get_key_name(event))
            elif event.type == pygame.MOUSEMOTION:
                self._pointer = event.pos
        return Keys(frozenset(self._held), frozenset(pressed), self._pointer)

    def _get_key_name(self, event: Any) -> str:
        if hasattr(event, "button"):
            return f"MOUSE_{event.button}"
        return self._key_names.get(event.scancode, "")

    def close(self) -> None:
        """Close the window, if it is open."""
        if self.is_open:
            self._pygame.display.quit()
        self._is_closed = True


class FrameLimiter:
    """Limits a loop to `rate` iterations per second.

    pygame's clock counts whole milliseconds, which turns 60 frames per second into 62.5.
    """

    def __init__(self, rate: float) -> None:
        self._period, self._deadline = 1 / rate, float("-inf")

    def wait(self) -> None:
        """Sleep until the next frame is due."""
        self._deadline += self._period
        if (now := time.perf_counter()) - self._deadline > MAX_LAG_SECONDS:
            self._deadline = now
        time.sleep(max(self._deadline - now, 0))
