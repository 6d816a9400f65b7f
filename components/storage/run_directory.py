"""A run's directory: its resolved config, agent files, checkpoints and TensorBoard events."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import yaml

from components.storage.reserved_names import CHAMPION, HUMAN
from footsiesgym.errors import InputError
from footsiesgym.registry import list_scripted_names
from footsiesgym.utils.files import is_temporary_file, remove_temporary_files, write_atomically
from footsiesgym.utils.paths import resolve_path
from models.tensor_files import SUFFIX

FORMAT_VERSION = 1
MAX_NAME_BYTES = 200
TRIAL_NAME_PATTERN = "trial-[0-9]+"
EXPLOITERS_DIRECTORY, ALIASES_DIRECTORY = "exploiters", ".nicknames"
LAST_NUMBER_FILE = ".last"  # in the agents directory: the last snapshot number used


def get_results_directory() -> Path:
    """Return the directory that holds all runs: $FOOTSIES_RESULTS_DIR, or else ~/ray_results."""
    return resolve_path(os.environ.get("FOOTSIES_RESULTS_DIR") or "~/ray_results")


def get_name_error(name: str) -> str | None:
    """Return the reason why `name` is not a valid run name, or None if it is valid."""
    if re.search(r"[/\\:]|^[.~]", name) or name.endswith(SUFFIX):
        return "it is a path. Give a plain name; FOOTSIES_RESULTS_DIR sets where runs go"
    if "@" in name:
        return "@ marks a snapshot, as in my-run@3"
    if "${" in name:
        return "a config would read ${ as a reference to another setting"
    if not name.isprintable() or name != name.strip() or name.startswith("-"):
        return "it must be printable, with no space at either end and no - at the start"
    if not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        return f"it must be 1 to {MAX_NAME_BYTES} bytes long"
    return None


def check_name(name: str, kind: str = "an experiment name") -> None:
    """Raise `InputError` if `name` is invalid or reserved. `kind` describes it in the message."""
    if error := get_name_error(name):
        raise InputError(f"{name[:80]!r} cannot be {kind}: {error}.")
    if name in list_scripted_names():
        raise InputError(f"{name!r} is a scripted opponent. Choose another name.")
    if role := {CHAMPION: "the agent that ships in the package", HUMAN: "you"}.get(name):
        raise InputError(f"As a player, {name!r} is {role}. Choose another name.")


def check_run_name(name: str, root: Path) -> None:
    """Raise `InputError` if `name` is invalid, reserved, or an alias in the directory `root`."""
    check_name(name)
    if (root / ALIASES_DIRECTORY / name).exists():
        raise InputError(f"{name!r} is an agent's nickname. Choose another name.")


def get_numbered_path(directory: Path, number: int) -> Path:
    """Return the path of snapshot or checkpoint `number` in `directory`."""
    return directory / f"{number:06d}{SUFFIX}"


def list_file_numbers(directory: Path) -> list[int]:
    """Return the numbers of the snapshot or checkpoint files in `directory`, in ascending order."""
    stems = (path.stem for path in directory.glob(f"*{SUFFIX}"))
    return sorted(int(stem) for stem in stems if re.fullmatch("[0-9]{6,}", stem))


@dataclasses.dataclass(frozen=True)
class RunDirectory:
    """The directory of a run, or of a sweep, which contains one run directory per trial."""

    path: Path

    @classmethod
    def for_training(cls, name: str, root: Path) -> RunDirectory:
        """Return the directory of run `name` in `root`, without writing to it.

        Raises:
            InputError: `name` is invalid, or the path holds something other than a single run.
        """
        check_run_name(name, root)
        directory = cls(root / name)
        if directory.sweep_file.exists():
            raise InputError(
                f"{name!r} contains several runs. Add --tune to resume a sweep, or choose another "
                "name."
            )
        if os.path.lexists(directory.path) and not directory._is_run_or_empty():
            raise InputError(
                f"{directory.path} exists, but has no run's config.yaml. Choose another name."
            )
        return directory

    @property
    def name(self) -> str:
        """The last component of `path`."""
        return self.path.name

    @property
    def full_name(self) -> str:
        """The name in the `ModuleRepository`: "sweep/trial" for a trial, otherwise `name`."""
        parent = RunDirectory(self.path.parent)
        return f"{parent.name}/{self.name}" if parent.sweep_file.exists() else self.name

    @property
    def config_file(self) -> Path:
        """The resolved config."""
        return self.path / "config.yaml"

    @property
    def result_file(self) -> Path:
        """The final evaluation."""
        return self.path / "result.json"

    @property
    def sweep_file(self) -> Path:
        """The list of trials. It exists only in a sweep's directory."""
        return self.path / "sweep.json"

    @property
    def lock_file(self) -> Path:
        """The file that `acquire_lock` locks."""
        return self.path / ".lock"

    @property
    def tensorboard_directory(self) -> Path:
        """The TensorBoard event files."""
        return self.path / "tensorboard"

    @property
    def wandb_directory(self) -> Path:
        """The local files of Weights & Biases."""
        return self.path / "wandb"

    @property
    def agents_directory(self) -> Path:
        """The main agent's numbered snapshots."""
        return self.path / "agents"

    @property
    def checkpoints_directory(self) -> Path:
        """The numbered checkpoints."""
        return self.path / "checkpoints"

    @property
    def elo_history_file(self) -> Path:
        """The reference snapshots and results of the `EloTracker`."""
        return self.path / "ladder.json"

    @property
    def external_opponents_directory(self) -> Path:
        """The copies of the external opponents' agent files."""
        return self.path / "guests"

    @property
    def exploiters_directory(self) -> RunDirectory:
        """The exploiters' snapshots, which have the same layout as a run's."""
        return RunDirectory(self.path / EXPLOITERS_DIRECTORY)

    def get_trial_directory(self, number: int) -> RunDirectory:
        """Return the directory of this sweep's trial `number`."""
        return RunDirectory(self.path / f"trial-{number:03d}")

    def acquire_lock(self) -> contextlib.AbstractContextManager[Any]:
        """Acquire the exclusive lock and return a context manager that releases it.

        The operating system also releases it if this process dies.

        Raises:
            InputError: another trainer holds the lock.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            return filelock.FileLock(self.lock_file).acquire(blocking=False)
        except filelock.Timeout:
            raise self.make_locked_error() from None

    @contextlib.contextmanager
    def open_for_writing(self) -> Iterator[None]:
        """Hold the lock, after creating the subdirectories and deleting temporary files."""
        with self.acquire_lock():
            for directory in (self.path, self.agents_directory, self.checkpoints_directory):
                directory.mkdir(exist_ok=True)
                remove_temporary_files(directory)
            for directory in filter(
                Path.exists,
                (self.external_opponents_directory, self.exploiters_directory.agents_directory),
            ):
                remove_temporary_files(directory)
            if number := self._find_highest_number():  # files may have been copied in
                self._write_last_number(number)
            yield

    def make_locked_error(self) -> InputError:
        """Return the error that reports that another trainer holds the lock."""
        return InputError(
            f"Another trainer has locked the run {self.name!r}. Stop it, or choose another name."
        )

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Write `config` and the format version to `config_file` atomically."""
        text = yaml.safe_dump({"format_version": FORMAT_VERSION, **config}, sort_keys=False)
        write_atomically(self.config_file, text.encode())

    def claim_snapshot_number(self) -> int:
        """Reserve and return a snapshot number that the run never used, even for a deleted file."""
        number = (self._read_last_number() or self._find_highest_number()) + 1
        if get_numbered_path(self.agents_directory, number).exists():  # files were copied in
            number = self._find_highest_number() + 1
        self._write_last_number(number)
        return number

    def _find_highest_number(self) -> int:
        """List the directory to find it, which is too slow to do for every snapshot."""
        return max([self._read_last_number(), *list_file_numbers(self.agents_directory)])

    def _read_last_number(self) -> int:
        try:
            return int((self.agents_directory / LAST_NUMBER_FILE).read_bytes())
        except FileNotFoundError, ValueError:  # callers fall back to listing the files
            return 0

    def _write_last_number(self, number: int) -> None:
        (self.agents_directory / LAST_NUMBER_FILE).write_text(str(number))

    def _is_run_or_empty(self) -> bool:
        """A trainer that died at startup leaves only its lock, empty directories and W&B files."""
        if not self.path.is_dir():
            return False
        if self.config_file.is_file():
            return re.search(b"(?m)^format_version:", self.config_file.read_bytes()) is not None
        expected_paths = (self.lock_file, self.agents_directory, self.checkpoints_directory)
        return all(
            path in expected_paths
            or is_temporary_file(path)
            or path.is_relative_to(self.wandb_directory)
            for path in self.path.rglob("*")
        )
