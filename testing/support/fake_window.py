"""A test double for `Window`."""

from footsiesgym.screen.window import Keys


class FakeWindow:
    """Reports scripted keys on each frame, then Escape, and records the images that it is shown.

    Args:
        frames: (held, pressed) for each frame, both as space-separated key names.
    """

    is_open = True

    def __init__(self, frames):
        self.frames, self.images = iter(frames), []

    def read_keys(self):
        held, pressed = next(self.frames, ("", "ESCAPE"))
        return Keys(frozenset(held.split()), frozenset(pressed.split()))

    def show(self, image):
        self.images.append(image.tobytes())
