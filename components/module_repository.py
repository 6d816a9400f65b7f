"""Resolves agent references: run snapshots, aliases, agent files and scripted opponents."""

import contextlib
import glob
import itertools
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import yaml

from components.storage.aliases import AliasStore
from components.storage.reserved_names import CHAMPION
from components.storage.run_directory import (
    EXPLOITERS_DIRECTORY,
    TRIAL_NAME_PATTERN,
    RunDirectory,
    check_name,
    get_name_error,
    get_numbered_path,
    get_results_directory,
    list_file_numbers,
)
from components.storage.trusted_code import restore_trusted_code
from footsiesgym.batch import GameSpec, Seed
from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.registry import DEFAULT_GAME, GAMES, describe_game, find_game, list_scripted_names
from footsiesgym.utils.paths import ROOT, resolve_path
from models.agent import Agent, NetworkAgent, ScriptedAgent
from models.agent_file import load_agent, read_agent_file, save_agent
from models.tensor_files import SUFFIX, CorruptFileError

LATEST = -1
NESTED_RUN_PATTERN = (
    rf"([^/.~][^/]*)/({TRIAL_NAME_PATTERN}|{EXPLOITERS_DIRECTORY}"
    rf"|{TRIAL_NAME_PATTERN}/{EXPLOITERS_DIRECTORY})(@[^/]*)?"
)
SNAPSHOT_RANGE_PATTERN = r"(.+)@(?:all|every([1-9][0-9]{0,11}))"
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FootsiesModuleSpec:
    """A reference to one snapshot of a run.

    Attributes:
        module_name: the name to give the loaded agent.
        experiment_name: the run or sweep.
        trial_id: a sweep's trial, by name or number.
        checkpoint_number: the snapshot number. The default is the latest.
    """

    module_name: str
    experiment_name: str
    trial_id: str | int | None = None
    checkpoint_number: int = LATEST


Reference = str | os.PathLike[str] | FootsiesModuleSpec


class Location(NamedTuple):
    """An agent's file and display name."""

    path: Path
    name: str


class ModuleRepository:
    """Loads and stores the agents in a results directory.

    Args:
        root: the results directory. The default is $FOOTSIES_RESULTS_DIR, or else ~/ray_results.
    """

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = get_results_directory() if root is None else resolve_path(os.fspath(root))
        self.aliases = AliasStore(self.root)

    def get(self, reference: Reference, game: GameSpec | None = None, seed: Seed = None) -> Agent:
        """Return a new instance of an agent.

        Args:
            reference: "my-run" (its latest snapshot), "my-run@12", "my-sweep/trial-003", an alias,
                the path of an agent file or a run directory, a `FootsiesModuleSpec`, "champion", or
                the name of a scripted opponent.
            game: the game to play. An agent with a different contract is rejected, and a scripted
                opponent is created for this game. By default, scripted opponents play standard
                Footsies.
            seed: seeds the agent's action sampling.
        """
        scripted = find_game(game.name if game else DEFAULT_GAME).opponents
        if isinstance(reference, str) and reference in scripted:
            return ScriptedAgent(reference, game or describe_game(DEFAULT_GAME), seed)
        if reference in list_scripted_names():
            games = [name for name, entry in GAMES.items() if reference in entry.opponents]
            raise InputError(
                f"{reference} is a scripted opponent in {games[0]}, not in "
                f"{game.name if game else DEFAULT_GAME}. Choose that game, as with env={games[0]}."
            )
        return self._load_agent(self.locate_agent(reference, list(scripted)), game, seed)

    def get_all(self, reference: str, game: GameSpec | None = None) -> Iterator[Agent]:
        """Like `get`, but "my-run@all" and "my-run@every5" yield several agents, oldest first.

        "every5" counts back from the latest snapshot. Corrupt files are skipped with a warning.
        """
        if not (range_match := re.fullmatch(SNAPSHOT_RANGE_PATTERN, reference)):
            yield self.get(reference, game)
            return
        found = False
        for location in self.list_snapshots(range_match[1])[:: -int(range_match[2] or 1)][::-1]:
            try:
                yield self._load_agent(location, game, None)
                found = True
            except (CorruptFileError, OSError) as error:
                logger.warning("%s is skipped. %s", location.name, error)
        if not found:
            raise InputError(f"{reference} has no valid snapshot.")

    def add(self, run_name: str, agent: NetworkAgent) -> tuple[str, Path]:
        """Save `agent` as the run's next snapshot. Return its name ("my-run@3") and its path."""
        run_directory = RunDirectory(self.root / run_name)
        run_directory.agents_directory.mkdir(parents=True, exist_ok=True)
        number = run_directory.claim_snapshot_number()
        save_agent(agent, path := get_numbered_path(run_directory.agents_directory, number))
        return f"{run_name}@{number}", path

    def add_alias(self, name: str, reference: Reference) -> str:
        """Make `name` an alias of the snapshot or file `reference`. Return that agent's name."""
        check_name(name, "a nickname")
        if name in self.aliases or os.path.lexists(self.root / name):
            raise InputError(f"{name!r} is a nickname or a run already. Choose another.")
        path, agent_name = self.locate_agent(reference)
        self.aliases.add_alias(name, agent_name, path, read_agent_file(path)[0].identity)
        return agent_name

    def list_run_names(self) -> list[str]:
        """Return the sorted names of all runs, including sweep trials and league exploiters."""
        patterns = ("", "trial-*/", f"{EXPLOITERS_DIRECTORY}/", f"trial-*/{EXPLOITERS_DIRECTORY}/")
        directories = (
            path.parent for pattern in patterns for path in self.root.glob(f"*/{pattern}agents")
        )
        return sorted(directory.relative_to(self.root).as_posix() for directory in directories)

    def list_snapshots(self, run: str) -> list[Location]:
        """Return the snapshots of `run`, a name or a path, oldest first."""
        directory = self.get_run_directory(run)
        return [
            _make_location(directory, run, number)
            for number in _list_snapshot_numbers(directory, run)
        ]

    def get_run_directory(self, run: str, other_names: list[str] | None = None) -> RunDirectory:
        """Return the directory of `run`, a name or a path.

        `other_names` are additional suggestions for the error message if `run` is unknown.
        """
        if self._is_path(run):
            return RunDirectory(resolve_path(run))
        if run == CHAMPION:
            return RunDirectory(ROOT / "models" / CHAMPION)
        if run in self.aliases:
            raise InputError(
                f"{run!r} is the nickname of {self.aliases.get_alias(run).agent}, not a run."
            )
        if (get_name_error(run) and not self._is_nested_run(run)) or not (self.root / run).is_dir():
            known_names = [
                CHAMPION,
                *self.list_run_names(),
                *self.aliases.list_names(),
                *(other_names or ()),
            ]
            error = make_unknown_name_error("agent", run, known_names, max_suggestions=3)
            raise InputError(f"{error} The results directory is {self.root}.")
        return RunDirectory(self.root / run)

    def locate_agent(self, reference: Reference, other_names: list[str] | None = None) -> Location:
        """Resolve `reference` to a file and a name. `other_names` is as in `get_run_directory`."""
        if isinstance(reference, FootsiesModuleSpec):
            return self._locate_spec(reference)
        text = os.fspath(reference)
        if not isinstance(reference, str) or self._is_path(text):
            return _locate_path(text)
        if text in self.aliases:
            return Location(self._locate_alias(text), text)
        run, separator, number = text.partition("@")
        if separator and not re.fullmatch("-1|[0-9]{1,12}", number):
            raise InputError(f"In {text!r}, a snapshot's number must follow the @, as in run@3.")
        return _locate_snapshot(
            self.get_run_directory(run, other_names), run, int(number) if separator else LATEST
        )

    def describe_alias(self, name: str) -> str:
        """Return the current name of the agent that the alias `name` refers to."""
        alias, path = self.aliases.get_alias(name), self._locate_alias(name)
        if path == self.root / alias.file:
            return alias.agent
        run = path.parent.parent.relative_to(self.root, walk_up=True).as_posix()
        is_snapshot = path.stem.isdecimal() and run in self.list_run_names()
        return f"{run}@{int(path.stem)}" if is_snapshot else str(path)

    def _locate_alias(self, name: str) -> Path:
        """Return the alias's file, or else a file with the same name and weights in any run."""
        _, file, identity = self.aliases.get_alias(name)
        path = self.root / file
        candidates = self.root.glob(f"*/**/{glob.escape(path.name)}")
        for candidate in itertools.chain([path], candidates):
            with contextlib.suppress(InputError, OSError):
                if read_agent_file(candidate)[0].identity == identity:
                    return candidate
        raise InputError(
            f"{path} no longer contains the weights that were nicknamed {name!r}, and no run in "
            f"{self.root} does. Restore the file, or forget that nickname."
        )

    def _locate_spec(self, spec: FootsiesModuleSpec) -> Location:
        directory = self.get_run_directory(name := spec.experiment_name)
        if spec.trial_id is not None:
            trial = str(spec.trial_id)
            trial = directory.get_trial_directory(int(trial)).name if trial.isdecimal() else trial
            directory = ModuleRepository(directory.path).get_run_directory(trial)
            name = f"{name}/{trial}"
        return Location(
            _locate_snapshot(directory, name, spec.checkpoint_number).path, spec.module_name
        )

    def _load_agent(self, location: Location, game: GameSpec | None, seed: Seed) -> NetworkAgent:
        restore_trusted_code(self.root, location.path)
        agent = load_agent(location.path, location.name, seed)
        agent.player_path = _read_player_path(location.path, agent.spec)
        if game is not None:
            agent.check_game(game)
        return agent

    def _is_nested_run(self, text: str) -> bool:
        match = re.fullmatch(NESTED_RUN_PATTERN, text)
        return match is not None and (self.root / match[1]).is_dir()

    def _is_path(self, text: str) -> bool:
        path_match = re.search(rf"[/\\]|^[.~]|{re.escape(SUFFIX)}$", text)
        return path_match is not None and not self._is_nested_run(text)


def _read_player_path(agent_path: Path, spec: GameSpec) -> str | None:
    """Return the executable that the config of the run that contains `agent_path` selects."""
    if (resolver := find_game(spec.name).executable_resolver) is None:
        return None
    directory = agent_path.resolve().parent.parent
    run = RunDirectory(directory.parent if directory.name == EXPLOITERS_DIRECTORY else directory)
    with contextlib.suppress(OSError, yaml.YAMLError, ValueError, LookupError, TypeError):
        return resolver.locate(spec.settings, yaml.safe_load(run.config_file.read_bytes())["env"])
    return None  # as for an agent file outside a run


def _locate_path(text: str) -> Location:
    path = resolve_path(text)
    if path.is_dir():
        return Location(_locate_snapshot(RunDirectory(path), path.name, LATEST).path, text)
    if not path.is_file():
        raise InputError(f"There is no agent file at {path}.")
    return Location(path, text)


def _list_snapshot_numbers(run_directory: RunDirectory, name: str) -> list[int]:
    if run_directory.sweep_file.exists():
        first_trial = run_directory.get_trial_directory(1).name
        raise InputError(f"{name!r} is a sweep. Name a trial: {name}/{first_trial}.")
    if not (numbers := list_file_numbers(run_directory.agents_directory)):
        raise InputError(f"{run_directory.path} contains no agent files.")
    return numbers


def _locate_snapshot(run_directory: RunDirectory, name: str, number: int) -> Location:
    numbers = _list_snapshot_numbers(run_directory, name)
    number = numbers[-1] if number == LATEST else number
    if number not in numbers:
        raise InputError(
            f"The run {name!r} has no snapshot {number}. It has {numbers[0]} to {numbers[-1]}."
        )
    return _make_location(run_directory, name, number)


def _make_location(run_directory: RunDirectory, name: str, number: int) -> Location:
    return Location(get_numbered_path(run_directory.agents_directory, number), f"{name}@{number}")
