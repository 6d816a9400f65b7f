"""Transfers the registration of custom games, networks and callbacks to worker processes."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from components.config.run import RunConfig
from footsiesgym.registry import GAMES, GameEntry
from footsiesgym.utils import plugins


@dataclasses.dataclass(frozen=True)
class WorkerImports:
    """The registry entries and custom code that a worker needs. Call `install` in the worker."""

    games: dict[str, GameEntry]
    code: tuple[plugins.CodeReference, ...]
    callbacks: tuple[plugins.CodeReference, ...]  # imported only by the driver
    working_directory: Path = dataclasses.field(default_factory=Path.cwd)

    @classmethod
    def from_run(cls, run: RunConfig) -> Self:
        """Return the imports for the game, the networks and the callbacks of `run`."""
        if run.self_play.external_opponents:  # their network code was trusted when they loaded
            return cls.from_trusted_code(run.game_name, run.logging.callbacks)
        return cls._from_names(
            run.game_name, [run.game_name, run.model.name], run.logging.callbacks
        )

    @classmethod
    def from_trusted_code(cls, game: str, callbacks: Sequence[str] = ()) -> Self:
        """Return the imports for `game` and for all the code that this process trusts."""
        names = [name for name in plugins.TRUSTED_CODE if name not in callbacks]
        return cls._from_names(game, names, callbacks)

    @classmethod
    def _from_names(cls, game: str, names: Sequence[str], callbacks: Sequence[str]) -> Self:
        games = {game: GAMES[game]} if game in GAMES else {}
        references = [name for name in names if name not in games and plugins.is_reference(name)]
        code, callback_code = (
            tuple(map(plugins.find_code, group)) for group in (references, callbacks)
        )
        return cls(games, code, callback_code)

    def install(self) -> None:
        """Register the games and import the code in the current process."""
        if self.code and self.working_directory.is_dir():  # the code may use relative paths
            os.chdir(self.working_directory)
        GAMES.update(self.games)
        plugins.register_code(self.code + self.callbacks)
        for code in self.code:
            plugins.load_code(code)  # eagerly, so that instances of its classes can be unpickled
