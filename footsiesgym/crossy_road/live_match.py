"""A Crossy Road episode that humans watch or play."""

from collections.abc import Sequence

from footsiesgym.crossy_road.config import NAME, STAY
from footsiesgym.crossy_road.rendering import add_caption, draw_players
from footsiesgym.crossy_road.visible_rows import get_score
from footsiesgym.screen.canvas import PaletteImage
from footsiesgym.screen.stepped import SteppedMatch
from footsiesgym.screen.window import Keys

KEYS = (("W", "A", "S", "D"), ("UP", "LEFT", "DOWN", "RIGHT"))  # [seat][action]


class CrossyRoadMatch(SteppedMatch):
    """Plays one episode in real time, with keyboard input for human seats."""

    game_name = NAME
    frame_rate = 10
    max_input = STAY
    key_help = ("W A S D hop", "arrows hop")

    def read_human_input(self, seat: int, keys: Keys, key_seats: Sequence[int]) -> int:
        """Return one action per key press, ignoring held keys: a press often spans two frames."""
        layouts = KEYS if len(key_seats) == len(self.names) else [KEYS[seat]]
        bindings = (binding for layout in layouts for binding in enumerate(layout))
        return next((action for action, key in bindings if key in keys.pressed), STAY)

    def draw(self, overlay: bool = False, caption: str = "") -> PaletteImage:
        configs, players = self.game.world_configs, self.game.get_last_state()
        image = draw_players(
            configs, players, self.names, death_frame=self.frames_since_end, overlay=overlay
        )
        add_caption(image, caption)
        return image

    def _get_scores(self) -> list[int]:
        return [get_score(player) for player in self.game.get_last_state()]
