"""A Polyterra episode that humans watch or play. A human selects from the legal actions."""

from collections.abc import Sequence
from typing import Any

from footsiesgym.polyterra import tables
from footsiesgym.polyterra.config import NAME
from footsiesgym.polyterra.game import STEP_RATE
from footsiesgym.polyterra.rendering import draw_state
from footsiesgym.polyterra.snapshots import NO_FOG
from footsiesgym.polyterra.state import MAX_PLAYERS, NUM_SLOTS, get_coordinates_py
from footsiesgym.polyterra.units import compute_damage
from footsiesgym.screen.canvas import PaletteImage
from footsiesgym.screen.stepped import AWAITING_INPUT, SteppedMatch
from footsiesgym.screen.window import Keys

LINE_KEYS, GROUP_KEYS = {"UP": -1, "DOWN": 1}, {"LEFT": -1, "RIGHT": 1}
CONFIRM_KEYS, END_TURN_KEY = {"RETURN", "SPACE"}, "E"


class PolyterraMatch(SteppedMatch):
    """Plays one episode in real time, and waits for input on a human's turn."""

    game_name = NAME
    frame_rate = STEP_RATE
    max_input = NUM_SLOTS - 1
    key_help = ("up, down choose     left, right skip     Enter play     E end turn",) * MAX_PLAYERS

    _selected_slot = 0  # the menu's cursor
    _viewer = NO_FOG  # the player id of the human who acts now, or acted last

    def read_human_input(self, seat: int, keys: Keys, key_seats: Sequence[int]) -> int:
        state = self.game.get_last_state()
        if state["current_player"] != seat + 1:
            return 0
        self._viewer, actions = seat + 1, state["actions"][: state["num_actions"]]
        for key in keys.pressed & LINE_KEYS.keys():
            self._selected_slot = (self._selected_slot + LINE_KEYS[key]) % len(actions)
        for key in keys.pressed & GROUP_KEYS.keys():
            self._selected_slot = _find_next_group(actions, self._selected_slot, GROUP_KEYS[key])
        if END_TURN_KEY in keys.pressed and actions[0]["type"] == tables.END_TURN:
            self._selected_slot = 0
        elif not keys.pressed & CONFIRM_KEYS:
            return AWAITING_INPUT
        slot, self._selected_slot = self._selected_slot, 0
        return slot

    def note_human(self, seat: int) -> None:
        self._viewer = self._viewer or seat + 1

    def draw(self, overlay: bool = False, caption: str = "") -> PaletteImage:
        """Render the match. With `overlay`, spectators see the current player's fog."""
        state = self.game.get_last_state()
        if self.is_decided:
            winners = self.get_winners()
            result = "A draw" if len(winners) > 1 else f"{winners[0]} wins"
            return draw_state(state, self.names, menu=[result], caption=caption)
        viewer = self._viewer or (int(state["current_player"]) if overlay else NO_FOG)
        if self._viewer != state["current_player"]:
            return draw_state(state, self.names, viewer=viewer, caption=caption)
        actions = state["actions"][: state["num_actions"]].tolist()
        return draw_state(
            state,
            self.names,
            viewer=viewer,
            highlighted=actions[self._selected_slot][2:4],
            menu=[_format_action(state, *action) for action in actions],
            selected=self._selected_slot,
            caption=caption,
        )

    def _get_scores(self) -> list[int]:
        return self.game.get_last_state()["players"]["score"][1 : len(self.names) + 1].tolist()


def _find_next_group(actions: Any, slot: int, step: int) -> int:
    """Return the first slot of the group `step` away. A group shares its type and source tile."""
    groups = actions[["type", "source"]].tolist()
    starts = [i for i, group in enumerate(groups) if not i or group != groups[i - 1]]
    return starts[(sum(start <= slot for start in starts) - 1 + step) % len(starts)]


def _format_action(
    state: Any, action_type: int, item: int, source: int, target: int, cost: int
) -> str:
    verb, noun = tables.ACTION_TYPES[action_type], tables.ITEM_NAMES[action_type][item]
    words = [noun if noun.startswith(verb) else f"{verb} {noun}"]
    if action_type == tables.ATTACK:
        words = [f"{noun} attacks"]
    if target:
        words.append("{},{}".format(*get_coordinates_py(target)))
    if action_type == tables.ATTACK:
        words.append("deals {}, takes {}".format(*compute_damage(state, source, target)))
    return "   ".join([*words, *[f"{cost} stars"] * bool(cost)]).replace("_", " ")
