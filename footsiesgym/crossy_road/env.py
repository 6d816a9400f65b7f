"""`CrossyRoadEnv`: single-player Crossy Road as a Gymnasium env."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np

from footsiesgym.batch import validate_actions
from footsiesgym.crossy_road import rendering
from footsiesgym.crossy_road.config import ACTION_NAMES, CrossyRoadConfig
from footsiesgym.crossy_road.game import STEP_RATE, CrossyRoad
from footsiesgym.crossy_road.state import DEATH_CAUSES, ROW_BUFFER_SIZE, START_ROW
from footsiesgym.crossy_road.visible_rows import render_text
from footsiesgym.errors import InputError, ResetNeededError
from footsiesgym.screen.canvas import PaletteImage
from footsiesgym.screen.gifs import encode_gif
from footsiesgym.screen.render_modes import RENDER_MODES, render_env, wrap_for_render_mode
from footsiesgym.utils.validation import validate_config, validate_value

RenderMode = Literal["rgb_array", "human", "ansi"] | None
GIF_FRAME_RATE = 10
BATCHED_ACTIONS = [np.array([[action]]) for action in range(len(ACTION_NAMES))]


class CrossyRoadEnv(gymnasium.Env[np.ndarray, Any]):
    """Runs one single-player env. `config` takes the keys of docs/crossy-road.md."""

    metadata = {"render_modes": [*RENDER_MODES, "ansi"], "render_fps": STEP_RATE}  # noqa: RUF012

    def __init__(self, render_mode: RenderMode = None, **config: Any) -> None:
        self.config = validate_config(CrossyRoadConfig, config)
        if self.config.num_players != 1:
            raise InputError(
                'This env has one player. For a race, use footsiesgym.OneSeatEnv("crossy_road", '
                "num_players=2) or footsiesgym.make_batch."
            )
        self.render_mode = validate_value(RenderMode, render_mode, "render_mode")
        self._game = CrossyRoad(self.config, 1)
        self._wrapped_game = wrap_for_render_mode(
            self._game, None if render_mode == "ansi" else render_mode
        )
        self.observation_space = self._game.spec.observation_space
        self.action_space = self._game.spec.action_space
        self._row_names = list(self.config.get_row_types())
        self._is_running = False
        self._best_row = START_ROW
        # `saveGIF` replays the episode from its initial state and actions.
        self._initial_state = b""
        self._actions = bytearray()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        if seed is None and not self._initial_state:
            seed = self.np_random_seed
            if seed < 0:  # Gymnasium reports -1 after the caller has assigned `np_random`
                seed = self.np_random.integers(2**63).item()
        step: Any = self._wrapped_game.reset(seed=seed)
        self._is_running, self._best_row = True, START_ROW
        self._initial_state, self._actions = self._game.records.tobytes(), bytearray()
        return step.observations[0, 0].copy(), self._get_info(self._game.records)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._is_running:
            raise ResetNeededError("No episode is running: call reset() before step().")
        if type(action) is not int:
            action = validate_actions(action, (), BATCHED_ACTIONS[0].dtype).item()
        if not 0 <= action < len(BATCHED_ACTIONS):
            raise InputError(f"The action {action} is outside the space {self.action_space}.")
        step: Any = self._wrapped_game.step(BATCHED_ACTIONS[action])
        self._actions.append(action)
        reward = step.rewards.item()
        if not step.game_over.item():
            info = self._get_info(self._game.records)
            return step.observations[0, 0].copy(), reward, False, False, info
        self._is_running = False
        done_flags = step.terminated.item(), step.truncated.item()
        info = self._get_info(self._game.get_last_state())
        return step.final_observations[0, 0].copy(), reward, *done_flags, info

    def render(self) -> Any:
        if self.render_mode == "ansi":
            return render_text(self._game.world_configs, self._game.get_last_state()[0])
        return render_env(self._wrapped_game, self.render_mode)

    def close(self) -> None:
        self._wrapped_game.close()

    def saveGIF(self, path: str | os.PathLike[str] = "./gifs/") -> Path:
        """Write the episode so far as a GIF into the directory `path`, and return its path."""
        if not self._initial_state:
            raise ResetNeededError("There is no episode to save: call reset() first.")
        content = encode_gif(self._replay_frames(), GIF_FRAME_RATE)
        Path(path).mkdir(parents=True, exist_ok=True)
        file = Path(path, f"{self.np_random_seed}-{self._best_row}-{time.time_ns()}.gif")
        file.write_bytes(content)
        return file

    def _replay_frames(self) -> Iterator[PaletteImage]:
        game = CrossyRoad(self.config, 1)
        game.reset()
        game.records[:] = np.frombuffer(self._initial_state, game.records.dtype)
        yield game.draw()
        for action in self._actions:
            game.step(BATCHED_ACTIONS[action])
            yield game.draw()
        players = game.get_last_state()
        for frame_index in range(rendering.DEATH_FRAME_COUNT if players[0]["death"] else 0):
            yield rendering.draw_players(game.world_configs, players, death_frame=frame_index + 1)

    def _get_info(self, players: np.ndarray) -> dict[str, Any]:
        best_row, row_index = players["best_row"].item(), players["row"].item()
        is_new, self._best_row = best_row > self._best_row, best_row
        return {
            "onLayer": self._row_names[players["rows"]["type"].item(row_index % ROW_BUFFER_SIZE)],
            "newHighscore": is_new,
            "score": best_row - START_ROW,
            "death_cause": DEATH_CAUSES[players["death"].item()],
        }
