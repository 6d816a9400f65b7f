"""Stores a run's snapshots and external opponents as agent files, and loads them as opponents."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from components.module_repository import ModuleRepository
from components.storage.run_directory import EXPLOITERS_DIRECTORY, RunDirectory
from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError
from footsiesgym.utils.files import write_atomically
from models.agent import Agent, NetworkAgent, ScriptedAgent
from models.agent_file import load_agent
from models.tensor_files import SUFFIX

AGENT_CACHE_SIZE = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class SnapshotReference:
    """An agent's name, content hash and file. The field names are stored in checkpoints."""

    name: str
    identity: str
    file: str | None  # relative to the run directory, so that it can move. None if scripted.


ExternalOpponents = dict[str, list[SnapshotReference]]


def find_external_opponents(references: Iterable[str], spec: GameSpec) -> ExternalOpponents:
    """Resolve each of `references` to its agents for the game `spec`, with absolute file paths."""
    repository = ModuleRepository()

    def make_reference(agent: Agent) -> SnapshotReference:
        file = str(agent.path.absolute()) if agent.path else None
        return SnapshotReference(name=agent.name, identity=agent.identity, file=file)

    return {name: list(map(make_reference, repository.get_all(name, spec))) for name in references}


class SnapshotStore:
    """The agent files in `run_directory`, for the game `spec`.

    `load(reference)` returns the agent of a `SnapshotReference`, through an LRU cache.
    """

    def __init__(self, run_directory: RunDirectory, spec: GameSpec) -> None:
        self.run_directory, self._spec = run_directory, spec
        self.load = functools.lru_cache(AGENT_CACHE_SIZE)(self._load_uncached)

    def add(self, agent: NetworkAgent, is_exploiter: bool) -> SnapshotReference:
        """Save `agent` as the next snapshot and return its reference.

        Exploiters are numbered separately, so that the run's name never resolves to one.
        """
        run_name, suffix = self.run_directory.full_name, f"/{EXPLOITERS_DIRECTORY}" * is_exploiter
        agent.origin["run"] = run_name + suffix
        root = self.run_directory.path.parents[run_name.count("/")]
        name, path = ModuleRepository(root).add(run_name + suffix, agent)
        return self._make_reference(name, agent.identity, path)

    def import_opponent(self, opponent: SnapshotReference) -> SnapshotReference:
        """Copy `opponent` into the run directory, so that resuming needs no external file.

        Returns:
            The reference to the copy, or `opponent` itself if it is scripted.
        """
        if opponent.file is None:
            return opponent
        self.run_directory.external_opponents_directory.mkdir(parents=True, exist_ok=True)
        path = self.run_directory.external_opponents_directory / f"{opponent.identity}{SUFFIX}"
        write_atomically(path, Path(opponent.file).read_bytes())
        return self._make_reference(opponent.name, opponent.identity, path)

    def contains_snapshot(self, reference: SnapshotReference) -> bool:
        """Return whether the file of `reference` exists."""
        return reference.file is not None and self.get_path(reference).exists()

    def get_path(self, reference: SnapshotReference) -> Path:
        """Return the file path of `reference`, which must not be a scripted opponent."""
        assert reference.file is not None
        return self.run_directory.path / reference.file

    def _make_reference(self, name: str, identity: str, path: Path) -> SnapshotReference:
        return SnapshotReference(
            name=name, identity=identity, file=path.relative_to(self.run_directory.path).as_posix()
        )

    def _load_uncached(self, reference: SnapshotReference) -> Any:
        if reference.file is None:
            return ScriptedAgent(reference.name, self._spec)
        agent = load_agent(path := self.get_path(reference), reference.name)
        if agent.identity != reference.identity:
            raise InputError(f"{path} no longer contains the weights of {reference.name}.")
        return agent
