"""A match of Footsies to watch or play: rounds, with pauses and a win count."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from footsiesgym.batch import GameSpec
from footsiesgym.footsies.config import FRAME_RATE, FootsiesConfig
from footsiesgym.footsies.fights import ALL_BUTTONS
from footsiesgym.footsies.game.constants import ActionBits, ActionID
from footsiesgym.footsies.live_fights import FightAdapter, LocalFight, PlayerController, ServedFight
from footsiesgym.footsies.rendering.fighters import Fighter
from footsiesgym.footsies.rendering.scenes import Scoreboard, decode_fighters, draw_scene
from footsiesgym.footsies.state import SEAT_NAMES
from footsiesgym.players import Player
from footsiesgym.screen.canvas import PaletteImage
from footsiesgym.screen.live import Controller, InputSource, LiveMatch
from footsiesgym.screen.window import Keys
from footsiesgym.utils.validation import Range

DEFAULTS = FootsiesConfig()
KEYS = (
    {"A": ActionBits.LEFT, "D": ActionBits.RIGHT, "SPACE": ActionBits.ATTACK},
    {"LEFT": ActionBits.LEFT, "RIGHT": ActionBits.RIGHT}
    | dict.fromkeys(("RETURN", "KP_0"), ActionBits.ATTACK),
)
# The timing of the pauses, in frames. They take no inputs, so replays do not depend on them.
INTRO_FRAMES, FREEZE_FRAMES, WIN_POSE_FRAME = 60, 20, 50
ROUND_END_FRAMES, MATCH_END_FRAMES = 90, 210
MAX_CLOCK_SECONDS = 99  # the clock is hidden while more remain


@dataclasses.dataclass(frozen=True, kw_only=True)
class MatchRules:
    """The round wins that end a match, and a round's time limit in frames."""

    wins: Annotated[int, Range(1, 9)] = 3  # this many draws also end the match
    round_frames: Annotated[int, Range(1, 36_000)] = DEFAULTS.max_t * DEFAULTS.frame_skip


class FootsiesMatch(LiveMatch):
    """A match to `rules.wins` rounds, in this process or on the server of `server_config`."""

    frame_rate = FRAME_RATE
    rules_class = MatchRules
    max_input = ALL_BUTTONS
    key_help = ("A D move, Space attack", "arrows move, Enter attack")

    def __init__(
        self, rules: MatchRules, names: Sequence[str], server_config: dict[str, Any]
    ) -> None:
        super().__init__(rules, names, server_config)
        self.fight = ServedFight(server_config) if server_config else LocalFight()
        self.winners: list[int | None] = []  # of the rounds so far. None is a draw.
        self._spectator = FightAdapter(self.fight.blocks, DEFAULTS)
        self._controllers: list[PlayerController] = []
        self._frame = -INTRO_FRAMES  # of the round
        self._outro_frame: int | None = None  # the frames since the round ended

    @classmethod
    def create_rules(cls, spec: GameSpec, seed: int, options: Mapping[str, Any]) -> dict[str, Any]:
        return dict(options)

    @classmethod
    def count_seats(cls, rules: MatchRules) -> int:
        return len(SEAT_NAMES)

    def play_frame(self, source: InputSource) -> None:
        if self._outro_frame is not None:
            self._outro_frame += 1
            if self._is_decided():
                self.is_over = self._outro_frame >= MATCH_END_FRAMES
            elif self._outro_frame >= ROUND_END_FRAMES:
                self._start_round()
        elif self._frame < 0:
            self._frame += 1
        elif (inputs := self.read_inputs(source)) is not None:
            self.fight.advance(inputs)
            self._frame += 1
            alive = self._list_survivors()
            if len(alive) < len(SEAT_NAMES) or self._frame == self.rules.round_frames:
                self.winners.append(alive[0] if len(alive) == 1 else None)
                self._outro_frame = 0

    def create_controller(self, seat: int, player: Player, spec: GameSpec) -> Controller:
        config = FootsiesConfig(**spec.settings)
        self._controllers.append(PlayerController(self.fight.blocks, seat, player, config))
        return self._controllers[-1]

    def read_human_input(self, seat: int, keys: Keys, key_seats: Sequence[int]) -> int:
        down = keys.held | keys.pressed  # includes a tap that is shorter than a frame
        return sum({bit for index in key_seats for key, bit in KEYS[index].items() if key in down})

    def draw(self, overlay: bool = False, caption: str = "") -> PaletteImage:
        fighters = list(map(self._animate_ending, decode_fighters(self._spectator.observe())))
        seconds = math.ceil((self.rules.round_frames - max(self._frame, 0)) / FRAME_RATE)
        clock = str(seconds) if seconds <= MAX_CLOCK_SECONDS else ""
        board = Scoreboard(
            self.names, self._count_wins(), self.rules.wins, clock, self._get_banner(), caption
        )
        return draw_scene(fighters, board, overlay)

    def format_summary(self) -> str:
        (p1, p2), (p1_wins, p2_wins) = self.names, self._count_wins()
        draws = f", with {count} drawn" if (count := self.winners.count(None)) else ""
        status = "" if self._is_decided() else " (unfinished)"
        return f"{p1} {p1_wins}, {p2} {p2_wins}{draws}{status}"

    def close(self) -> None:
        self.fight.close()

    def _start_round(self) -> None:
        self.fight.restart()
        for controller in self._controllers:
            controller.restart()
        self._frame, self._outro_frame = -INTRO_FRAMES, None

    def _list_survivors(self) -> list[int]:
        blocks = self.fight.blocks
        return [seat for seat, name in enumerate(SEAT_NAMES) if blocks[name]["vital"][0, 0]]

    def _count_wins(self) -> list[int]:
        return [self.winners.count(seat) for seat in range(len(SEAT_NAMES))]

    def _is_decided(self) -> bool:
        return max(*self._count_wins(), self.winners.count(None)) >= self.rules.wins

    def _animate_ending(self, fighter: Fighter) -> Fighter:
        """Animate the fall or the win pose after a round, which the rules do not simulate."""
        if self._outro_frame is None or self._outro_frame < FREEZE_FRAMES:
            return fighter
        if fighter.seat == self.winners[-1] and self._outro_frame >= WIN_POSE_FRAME:
            return fighter._replace(
                move=ActionID.WIN, frame=self._outro_frame - WIN_POSE_FRAME, shake=0
            )
        if len(self._list_survivors()) == len(SEAT_NAMES):
            return fighter
        return fighter._replace(frame=fighter.frame + self._outro_frame - FREEZE_FRAMES, shake=0)

    def _get_banner(self) -> str:
        if self._outro_frame is None:
            is_intro = self._frame < 0
            return f"ROUND {len(self.winners) + 1}" if is_intro else "FIGHT" * (self._frame < 20)
        if self._outro_frame < ROUND_END_FRAMES:
            return ("DOUBLE K.O.", "K.O.", "TIME")[len(self._list_survivors())]
        p1_wins, p2_wins = self._count_wins()
        return "DRAW" if p1_wins == p2_wins else f"{self.names[p2_wins > p1_wins]} wins"
