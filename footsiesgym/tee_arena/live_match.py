"""The Tee arena's live match."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from footsiesgym.screen.canvas import PaletteImage
from footsiesgym.screen.stepped import SteppedMatch, SteppedRules
from footsiesgym.screen.window import Keys
from footsiesgym.tee_arena import rendering
from footsiesgym.tee_arena.config import NAME
from footsiesgym.tee_arena.layout import (
    BEARING,
    BRANCH_SIZES,
    KEEP_WEAPON,
    NUM_ANGLES,
    STAND,
    WEAPON_NAMES,
    Action,
)
from footsiesgym.tee_arena.state import KILLS, SUICIDES, TICK_RATE, TICKS_PER_STEP


class TeeArenaMatch(SteppedMatch):
    """Plays one episode for humans to watch or control, at one frame per tick."""

    game_name = NAME
    frame_rate = TICK_RATE
    frames_per_step = TICKS_PER_STEP
    max_input = math.prod(BRANCH_SIZES) - 1
    key_help = (
        "A D run   Space jump   mouse aim, fire, hook   1-6 weapon",
        "arrows run, jump, hook   Enter fire   / weapon",
    )

    def __init__(
        self, rules: SteppedRules, names: Sequence[str], server_config: dict[str, Any]
    ) -> None:
        super().__init__(rules, names, server_config)
        self._tick_states = self.game.record_ticks()
        self._tick_states[:] = self.game.get_last_state()

    def read_human_input(self, seat: int, keys: Keys, key_seats: Sequence[int]) -> int:
        """Read the mouse controls for a single human or the first of two, else the arrow keys."""
        tee = self.game.get_last_state()["tees"][seat]
        has_mouse = 0 in key_seats
        read_action = self._read_mouse_action if has_mouse else self._read_arrow_action
        return self.encode_action(read_action(tee, keys))

    def draw(self, overlay: bool = False, caption: str = "") -> PaletteImage:
        state = self._tick_states[min(self.frames_since_step, TICKS_PER_STEP - 1)]
        image = rendering.draw_episode(self.game.config.map, state, self.names, overlay)
        rendering.add_caption(image, caption)
        return image

    def _get_scores(self) -> list[int]:
        events = self.game.get_last_state()["tees"]["events"][: len(self.names)]
        return (events[:, KILLS] - events[:, SUICIDES]).tolist()

    def _read_mouse_action(self, tee: Any, keys: Keys) -> Action:
        down = keys.held | keys.pressed
        x, y = rendering.pixel_to_world(self.game.config.map, keys.pointer)
        weapons = (choice for choice in range(1, BRANCH_SIZES.weapon) if str(choice) in down)
        return Action(
            direction=STAND + tee["x_sign"] * (("D" in down) - ("A" in down)),
            jump=not keys.pressed.isdisjoint(("W", "SPACE")),
            hook="MOUSE_3" in down,
            fire="MOUSE_1" in down,
            weapon=next(weapons, KEEP_WEAPON),
            aim=self._quantize_aim(tee, x - tee["x"], y - tee["y"]),
        )

    def _read_arrow_action(self, tee: Any, keys: Keys) -> Action:
        """Aim at the nearest enemy, or, for the hook, upward in the running direction."""
        down = keys.held | keys.pressed
        direction, is_firing = ("RIGHT" in down) - ("LEFT" in down), "RETURN" in down
        owned = np.flatnonzero(tee["owns"]).tolist()
        next_weapon = min(owned, key=lambda index: (index - tee["weapon"] - 1) % len(WEAPON_NAMES))
        return Action(
            direction=STAND + tee["x_sign"] * direction,
            jump="UP" in keys.pressed,
            hook="DOWN" in down,
            fire=is_firing,
            weapon=next_weapon + 1 if "SLASH" in keys.pressed else KEEP_WEAPON,
            aim=self._quantize_aim(tee, direction, -1) if "DOWN" in keys.pressed else 0,
        )

    def _quantize_aim(self, tee: Any, dx: float, dy: float) -> int:
        """Return the value of the aim branch that is closest to the direction (dx, dy)."""
        observations: Any = self.latest.observations
        enemy_dx, enemy_dy = observations[0, tee["seat"], BEARING : BEARING + 2]
        angle = math.atan2(dy, dx * tee["x_sign"]) - math.atan2(enemy_dy, enemy_dx)
        return round(angle / math.tau * NUM_ANGLES) % NUM_ANGLES
