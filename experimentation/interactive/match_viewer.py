"""The window loop of a live match."""

from collections import deque
from collections.abc import Sequence

from footsiesgym.screen.live import Controller, InputSource, LiveMatch
from footsiesgym.screen.window import FrameLimiter, Keys, Window

PAUSE, ADVANCE, OVERLAY, QUIT = "P", "PERIOD", "H", "ESCAPE"
PLAYING_HELP = "P pause     H overlay     Esc quit"
PAUSED_HELP = "PAUSED     P resume     . next frame"


class MatchViewer:
    """Plays a live match in a window in real time, with pause and frame advance."""

    def __init__(self, window: Window, match: LiveMatch, overlay: bool) -> None:
        self._window, self._match, self._overlay = window, match, overlay
        self._keys = Keys()
        self._recent_presses: deque[frozenset[str]] = deque(maxlen=match.frames_per_step)
        self._is_paused = False
        self._help_lines: list[str] = []

    def create_human_controller(self, seat: int, key_seats: Sequence[int]) -> Controller:
        """Return a controller for a human in `seat`, with the key bindings of `key_seats`."""
        self._match.note_human(seat)
        if (line := self._match.key_help[key_seats[0]]) not in self._help_lines:
            self._help_lines.append(line)
        return lambda: self._match.read_human_input(seat, self._keys, key_seats)

    def run(self, source: InputSource) -> None:
        """Play until the match is over or the user quits."""
        limiter, window, match = FrameLimiter(self._match.frame_rate), self._window, self._match
        while not match.is_over:
            # Read the keys after the wait, so that the next frame already shows their effect.
            limiter.wait()
            keys = window.read_keys()
            self._recent_presses.append(pressed := keys.pressed)
            self._keys = keys._replace(pressed=frozenset().union(*self._recent_presses))
            if QUIT in pressed or not window.is_open:
                return
            self._overlay ^= OVERLAY in pressed
            self._is_paused = ADVANCE in pressed or self._is_paused ^ (PAUSE in pressed)
            if ADVANCE in pressed or not self._is_paused:
                match.play_frame(source)
            caption = [*self._help_lines, PAUSED_HELP if self._is_paused else PLAYING_HELP]
            window.show(match.draw(self._overlay, "     |     ".join(caption)))
