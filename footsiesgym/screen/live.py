"""`LiveMatch`: a match of any game, played frame by frame for a window, a GIF or a replay."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from footsiesgym.batch import GameSpec
from footsiesgym.players import Player
from footsiesgym.screen.canvas import PaletteImage
from footsiesgym.screen.gifs import compute_frame_stride, encode_gif
from footsiesgym.screen.window import Keys

Inputs = tuple[int, ...]  # one frame's input for each seat
Controller = Callable[[], int]  # returns one seat's input for the next frame
InputSource = Callable[[], Inputs | None]  # returns all seats' inputs, or None to end the match


class LiveMatch(ABC):
    """Plays a match that is a deterministic function of its rules and its inputs.

    Args:
        rules: An instance of `rules_class`.
        names: The player name of each seat.
        server_config: The settings for playing on a game server, or empty to play in this process.
    """

    frame_rate: ClassVar[float]
    frames_per_step: ClassVar[int] = 1  # the interval between frames that read inputs
    rules_class: ClassVar[type]  # a dataclass, checked by `validate_config`
    max_input: ClassVar[int]
    key_help: ClassVar[tuple[str, ...]]  # for each seat

    def __init__(self, rules: Any, names: Sequence[str], server_config: dict[str, Any]) -> None:
        self.rules = rules
        # Names from replay files are untrusted, and are printed to terminals.
        self.names = ["".join(c if c.isprintable() else "?" for c in name) for name in names]
        self.inputs: list[Inputs] = []  # one entry for each frame that read inputs
        self.is_over = False

    @classmethod
    @abstractmethod
    def create_rules(cls, spec: GameSpec, seed: int, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the field values of `rules_class` for a new match, given the user's `options`."""

    @classmethod
    @abstractmethod
    def count_seats(cls, rules: Any) -> int:
        """Return the number of seats under `rules`."""

    @abstractmethod
    def play_frame(self, source: InputSource) -> None:
        """Advance one frame, calling `read_inputs` unless it needs none, as between rounds."""

    @abstractmethod
    def create_controller(self, seat: int, player: Player, spec: GameSpec) -> Controller:
        """Return a controller through which `player` plays `seat`, with the settings of `spec`."""

    @abstractmethod
    def read_human_input(self, seat: int, keys: Keys, key_seats: Sequence[int]) -> int:
        """Return the input of the human in `seat`, who has the key bindings of `key_seats`."""

    @abstractmethod
    def draw(self, overlay: bool = False, caption: str = "") -> PaletteImage:
        """Draw the current frame. `overlay` adds debug information, such as hitboxes."""

    @abstractmethod
    def format_summary(self) -> str:
        """Return the current result as one line of text."""

    def note_human(self, seat: int) -> None:  # noqa: B027 - most games hide nothing
        """Mark `seat` as a human's, so that `draw` shows only what humans may observe."""

    def close(self) -> None:  # noqa: B027 - embedded games hold nothing to release
        """Release the game server, if there is one."""

    def read_inputs(self, source: InputSource) -> Inputs | None:
        """Read and record one frame's inputs. End the match if `source` returns None."""
        if (inputs := source()) is None:
            self.is_over = True
        else:
            self.inputs.append(inputs)
        return inputs

    def serialize_rules(self) -> dict[str, Any]:
        """Return the rules as a dict, for a replay file."""
        return dataclasses.asdict(self.rules)


def record_gif(
    match: LiveMatch, source: InputSource, overlay: bool = False, seconds: float = 1e9
) -> bytes:
    """Play up to `seconds` of the match without a frame limit, and return a real-time GIF."""
    stride = compute_frame_stride(match.frame_rate)

    def render_frames() -> Iterator[PaletteImage]:
        for frame in range(round(seconds * match.frame_rate)):
            if frame % stride == 0:
                yield match.draw(overlay)
            match.play_frame(source)
            if match.is_over:
                return

    return encode_gif(render_frames(), match.frame_rate / stride)
