"""The arena as six tools with text replies, for language models and the tabular agent."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from footsiesgym.driver import NO_PLAYER, EnvDriver
from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.players import Player
from footsiesgym.registry import make_opponent
from footsiesgym.tee_arena.arena import TILE
from footsiesgym.tee_arena.config import TeeArenaConfig
from footsiesgym.tee_arena.game import TeeArena
from footsiesgym.tee_arena.layout import KEEP_WEAPON, STAND, WEAPON_NAMES, Action
from footsiesgym.tee_arena.state import KILLS, SHOTS_FIRED
from footsiesgym.tee_arena.status import PLAYER_SEAT, format_status
from footsiesgym.utils.validation import Range, SeedInteger, validate_config, validate_value

TOOL_NAMES = ("move", "jump", "aim", "shoot", "hook", "get_status")
TOOL_SETTINGS = {"num_players": 4, "loadout": "all", "max_steps": 1000}
ALIVE_REWARD, KILL_REWARD, DEATH_REWARD, VICTORY_REWARD = 0.01, 1.0, -5.0, 10.0
DIRECTIONS = ("left", "none", "right")
CURRENT_WEAPON = -1
Direction = Literal["left", "right", "none"]
Coordinate = Annotated[int, Range(-1_000_000, 1_000_000)]
Weapon = Annotated[int, Range(CURRENT_WEAPON, len(WEAPON_NAMES) - 1)]
EPISODE_OVER_TEXT = "The round is over. Reset to play another."


class Reply(NamedTuple):
    """Holds the result of a tool call. `done` is also true if the episode was truncated."""

    text: str
    reward: float
    done: bool
    truncated: bool


@dataclasses.dataclass
class _EpisodeState:
    direction: int = STAND
    is_hooking: bool = False
    steps: int = 0
    kills: int = 0
    reward: float = 0.0  # of the latest call
    done: bool = False
    truncated: bool = False


class ToolGame:
    """Controls the first seat of one env. Each tool but `get_status` advances it by one step.

    The tools' docstrings are the descriptions that MCP clients receive.

    Args:
        opponent: A scripted opponent's name or a `Player`, which plays all the other seats.
        config: Overrides of TOOL_SETTINGS and the `TeeArenaConfig` defaults.
    """

    def __init__(self, opponent: str | Player = "bot", **config: Any) -> None:
        self._game = TeeArena(validate_config(TeeArenaConfig, TOOL_SETTINGS | config), 1)
        spec = self._game.spec
        self._opponent = opponent if isinstance(opponent, Player) else make_opponent(opponent, spec)
        player_indices = np.zeros((1, len(spec.seats)), int)
        player_indices[0, PLAYER_SEAT] = NO_PLAYER
        self._driver = EnvDriver(self._game, [self._opponent], player_indices)
        self._half_width = self._game.arena.columns * TILE / 2
        self.reset()

    @property
    def steps(self) -> int:
        """Return the number of steps played in this episode."""
        return self._state.steps

    @property
    def done(self) -> bool:
        """Return whether the episode has ended for the first seat."""
        return self._state.done

    def reset(self, seed: int | None = None) -> str:
        """Start an episode, and return its status text."""
        if seed is not None:
            self._opponent.seed(validate_value(SeedInteger, seed, "seed") + 1)
        self._driver.reset(None if seed is None else int(seed))
        self._state = _EpisodeState()
        return self.get_status()

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Call the tool `name`. An invalid call raises InputError and changes no state."""
        if name not in TOOL_NAMES:
            raise make_unknown_name_error("tool", name, TOOL_NAMES)
        try:
            SIGNATURES[name].bind(self, **arguments)
        except TypeError as error:
            expected = ", ".join(list(SIGNATURES[name].parameters)[1:]) or "no arguments"
            raise InputError(f"{name} takes {expected}: {error}.") from None
        state = self._state
        state.reward = 0.0
        text = getattr(self, name)(**arguments)
        return Reply(text, state.reward, state.done, state.truncated)

    def move(self, direction: Direction) -> str:
        """Run left or right, or stop. It holds until you change it."""
        self._state.direction = DIRECTIONS.index(validate_value(Direction, direction, "direction"))
        return self._step("Standing still." if direction == "none" else f"Moving {direction}.")

    def jump(self) -> str:
        """Jump. You can jump once more in the air."""
        tee = self._get_tee()
        return self._step("Jumped." if tee["has_air_jump"] else "No jump is left.", jump=True)

    def aim(self, x: int, y: int) -> str:
        """Aim at a point of the world, where y points down. Until then, you aim at an enemy."""
        x, y = validate_value(Coordinate, x, "x"), validate_value(Coordinate, y, "y")
        if not self._state.done:
            tee = self._get_tee()
            tee["has_target"], tee["target_x"], tee["target_y"] = True, x - self._half_width, y
        return self._step(f"Aiming at ({x}, {y}).")

    def shoot(self, weapon: int = CURRENT_WEAPON) -> str:
        """Switch and fire: 0 hammer, 1 pistol, 2 shotgun, 3 grenade, 4 laser, 5 ninja, -1 keep."""
        weapon, tee = validate_value(Weapon, weapon, "weapon"), self._get_tee()
        if weapon != CURRENT_WEAPON and not (tee["owns"][weapon] or tee["weapon"] == weapon):
            return self._step(f"You have no {WEAPON_NAMES[weapon]}.")
        shot_count, was_done = int(tee["events"][SHOTS_FIRED]), self._state.done
        events_text = self._step("", fire=True, weapon=weapon + 1)
        tee = self._get_tee()
        weapon_name = WEAPON_NAMES[tee["weapon"]]
        if tee["events"][SHOTS_FIRED] > shot_count:
            return f"Fired the {weapon_name}.{events_text}"
        if was_done or not tee["is_alive"]:
            return events_text.strip()
        if tee["reload"]:
            return f"Still reloading the {weapon_name}.{events_text}"
        return f"The {weapon_name} is empty.{events_text}"

    def hook(self) -> str:
        """Throw the hook where you aim, or let it go. It pulls you to a wall, or a tee to you."""
        self._state.is_hooking ^= True
        return self._step("Hook thrown." if self._state.is_hooking else "Hook released.")

    def get_status(self) -> str:
        """Your position, health and weapon, and where the enemies are. No time passes."""
        return format_status(self._game.get_last_state(), self._half_width)

    def _get_tee(self) -> Any:
        return self._game.get_last_state()["tees"][PLAYER_SEAT]

    def _step(
        self, text: str, jump: bool = False, fire: bool = False, weapon: int = KEEP_WEAPON
    ) -> str:
        """Advance one step. Return `text`, followed by a description of the step's events."""
        state = self._state
        if state.done:
            return EPISODE_OVER_TEXT
        action = Action(state.direction, jump, state.is_hooking, fire, weapon, 0)
        self._driver.actions[0, PLAYER_SEAT] = action
        step, tee = self._driver.step(), self._get_tee()
        kills = int(tee["events"][KILLS]) - state.kills
        state.kills += kills
        state.steps += 1
        state.truncated = bool(step.truncated[0, PLAYER_SEAT])
        state.done = state.truncated or bool(step.terminated[0, PLAYER_SEAT])
        state.reward = KILL_REWARD * kills + (ALIVE_REWARD if tee["is_alive"] else DEATH_REWARD)
        text += " You killed an enemy." * kills
        if not tee["is_alive"]:
            return f"{text} You died."
        if state.done and not state.truncated:
            state.reward += VICTORY_REWARD
            return f"{text} You are the last one alive."
        return text + " Time is up." * state.truncated


SIGNATURES = {name: inspect.signature(getattr(ToolGame, name)) for name in TOOL_NAMES}
