"""The envs' `render_mode`: an RGB array on request, or a window that shows every step."""

import logging
from collections.abc import Mapping
from typing import Any, Literal, NoReturn

import numpy as np

from footsiesgym.batch import BatchGame, Seed, Step
from footsiesgym.errors import InputError
from footsiesgym.screen.canvas import PaletteImage
from footsiesgym.screen.window import FrameLimiter, Window
from footsiesgym.utils.validation import validate_value

RENDER_MODES = ["rgb_array", "human"]
RenderMode = Literal["rgb_array", "human"] | None
logger = logging.getLogger(__name__)


class HumanRenderingWrapper(BatchGame):
    """Shows the first env of a batch in real time, until its window is closed."""

    def __init__(self, game: BatchGame, window: Window) -> None:
        super().__init__(game.spec, game.num_games)
        assert game.step_rate is not None
        self._game, self._window, self.step_rate = game, window, game.step_rate
        self._limiter = FrameLimiter(game.step_rate)

    def draw(self, game: int = 0) -> PaletteImage:
        return self._game.draw(game)

    def get_state(self) -> dict[str, np.ndarray]:
        return self._game.get_state()

    def set_state(self, state: Mapping[str, np.ndarray]) -> Step:
        step, self._started = self._game.set_state(state), True
        return self._render_step(step)

    def __reduce__(self) -> NoReturn:
        raise InputError("A game with a window cannot be pickled or copied. Use get_state().")

    def close(self) -> None:
        self._window.close()
        self._game.close()

    def _reset(self, games: np.ndarray, seed: Seed) -> Step:
        return self._render_step(self._game.reset(None if games.all() else games, seed=seed))

    def _step(self, actions: np.ndarray, idle: np.ndarray | None) -> Step:
        return self._render_step(self._game.step(actions, idle))

    def _render_step(self, step: Step) -> Step:
        if self._window.is_open:
            self._limiter.wait()
            self._window.show(self.draw())
            self._window.read_keys()
        return step


def wrap_for_render_mode(game: BatchGame, render_mode: Any) -> BatchGame:
    """Return `game`, wrapped if the mode is "human". Close it and raise if the mode is invalid."""
    try:
        if validate_value(RenderMode, render_mode, "render_mode") and game.step_rate is None:
            raise InputError(f"{game.spec.name} cannot draw itself. Leave out render_mode.")
    except InputError:
        game.close()
        raise
    if render_mode != "human" or isinstance(game, HumanRenderingWrapper):
        return game
    try:
        return HumanRenderingWrapper(game, create_render_window(game.spec.name))
    except InputError as error:  # Gymnasium's checker tries every mode, even without a display
        logger.warning("The game runs without a window. %s", error)
        return game


def create_render_window(name: str) -> Window:
    """Open the window for render_mode="human", with `name` as its title."""
    return Window(name, 'use render_mode="rgb_array"')


def get_render_metadata(game: BatchGame) -> dict[str, Any]:
    """Return the rendering entries of an env's Gymnasium `metadata`."""
    if game.step_rate is None:
        return {"render_modes": []}
    return {"render_modes": RENDER_MODES, "render_fps": game.step_rate}


def render_env(game: BatchGame, render_mode: str | None, env_index: int = 0) -> Any:
    """Return uint8 [height, width, 3] for "rgb_array", and None for "human", where steps render."""
    if render_mode is None and not isinstance(game, HumanRenderingWrapper):
        raise InputError('To draw, make the env with render_mode="rgb_array" or "human".')
    return np.array(game.draw(env_index).convert("RGB")) if render_mode == "rgb_array" else None
