"""A directory of runs that is keyed by config, so that each run is trained only once.

A repeated command resumes where it stopped, and a changed command trains only the new runs. A
stored run's config never changes. A run that depends on custom code or a Unity player is never
reused, since either may have changed.
"""

import contextlib
import dataclasses
import hashlib
import json
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from components.distributed.cluster import preserve_ray_state
from components.module_repository import ModuleRepository
from components.storage.run_directory import (
    FORMAT_VERSION,
    RunDirectory,
    check_run_name,
    get_results_directory,
)
from components.storage.trusted_code import record_trusted_code
from experimentation.config import check_executables_trusted
from experimentation.parsing.overrides import Overrides
from experimentation.training.preparation import PreparedRun, is_complete, prepare_directory
from experimentation.training.sweep_file import CACHE_KEY, read_sweep, write_sweep
from experimentation.training.trials import allocate_trials, collect_code, run_trials
from footsiesgym.errors import InputError
from footsiesgym.registry import is_versioned_game
from models.agent import Agent
from models.agent_file import read_agent_file


class TrialSpec(NamedTuple):
    """Describes one run to train."""

    purpose: str  # a description for sweep.json and error messages
    overrides: Overrides  # applied to the defaults


class TrialCache:
    """Trains or reuses the runs in the results directory `name`.

    Use it as a context manager. It holds the directory's lock from the first `train` until exit.
    """

    def __init__(self, name: str) -> None:
        self._root = get_results_directory()
        check_run_name(name, self._root)
        self.directory = RunDirectory(self._root / name)
        self._stored = read_sweep(self.directory, CACHE_KEY)
        self._trials: list[dict[str, str]] = list(self._stored["trials"]) if self._stored else []
        self._stack = contextlib.ExitStack()
        self._is_locked = False
        self._nonce = uuid.uuid4().hex  # in the keys of the runs that no later command may reuse

    def __enter__(self) -> Self:
        self._stack.enter_context(preserve_ray_state())
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.close()

    def validate_trial(self, spec: TrialSpec) -> PreparedRun:
        """Prepare `spec` without writing anything. Raise `InputError` if it is invalid."""
        with _prefix_errors(spec):
            return prepare_directory(self.directory.get_trial_directory(0), spec.overrides)

    def train(self, specs: Sequence[TrialSpec]) -> list[RunDirectory]:
        """Return the finished run of each spec, after training those that are unfinished.

        On Ctrl-C, the running trials save a checkpoint, and this raises `KeyboardInterrupt`.
        """
        runs = [self._prepare_trial(spec) for spec in specs]
        distinct = list({prepared.directory: prepared for prepared in runs}.values())
        if duplicate_count := len(runs) - len(distinct):
            print(f"{duplicate_count} runs duplicate the config of others, and are trained once.")
        trials = allocate_trials(_filter_unfinished(distinct))
        self._record_trials(distinct)
        path = self.directory.path
        print(f"{len(trials)} of {len(distinct)} runs to train, in {path}", flush=True)
        unversioned_count = sum(not _is_versioned(prepared) for prepared in distinct)
        if unversioned_count:
            print(
                f"{unversioned_count} runs use custom code or a Unity player, so every command "
                "trains them again.",
                flush=True,
            )
        if failures := run_trials(trials):
            raise InputError(f"These runs failed, as shown above: {', '.join(failures)}.")
        if _filter_unfinished(distinct):
            caveat = f", but restarts those {unversioned_count} runs" * bool(unversioned_count)
            print(f"Stopped early. The same command resumes from here{caveat}.")
            raise KeyboardInterrupt
        return [prepared.directory for prepared in runs]

    def get_agent(self, run: RunDirectory) -> Agent:
        """Load the latest snapshot of `run`."""
        return ModuleRepository(self._root).get(run.full_name)

    def _prepare_trial(self, spec: TrialSpec) -> PreparedRun:
        key = _compute_key(self.validate_trial(spec), self._nonce)
        keys = [trial["key"] for trial in self._trials]
        if key not in keys:
            self._trials.append({"purpose": spec.purpose, "key": key})
        number = [*keys, key].index(key) + 1
        with _prefix_errors(spec):
            prepared = prepare_directory(self.directory.get_trial_directory(number), spec.overrides)
            check_executables_trusted(prepared.run, spec.overrides)
        return prepared

    def _record_trials(self, runs: Sequence[PreparedRun]) -> None:
        collect_code(runs)  # raises if different files have the same name
        if not self._is_locked:
            self._stack.enter_context(self.directory.acquire_lock())
            self._is_locked = True
            if read_sweep(self.directory, CACHE_KEY) != self._stored:
                raise self.directory.make_locked_error()
        if not self.directory.sweep_file.exists():  # a deleted directory may have had this name
            record_trusted_code(self._root, self.directory.name, (), append=False)
        for prepared in runs:  # per trial: a later command may use another file of the same name
            name = f"{self.directory.name}/{prepared.directory.name}"
            record_trusted_code(self._root, name, prepared.code_references, append=False)
        sweep = {"format_version": FORMAT_VERSION, CACHE_KEY: True, "trials": self._trials}
        write_sweep(self.directory, sweep)


def _filter_unfinished(runs: Sequence[PreparedRun]) -> list[PreparedRun]:
    return [run for run in runs if not is_complete(run, run.load_checkpoint())]


def _is_versioned(prepared: PreparedRun) -> bool:
    """Return whether the run uses only a versioned game, built-in networks and no callbacks."""
    run = prepared.run
    groups = (prepared.external_opponents or {}).values()
    opponent_files = (opponent.file for group in groups for opponent in group)
    return (
        is_versioned_game(run.game_name)
        and not run.model.is_custom
        and not run.logging.callbacks
        and not any(read_agent_file(Path(f))[0].network.is_custom for f in opponent_files if f)
    )


def _compute_key(prepared: PreparedRun, nonce: str) -> str:
    """Hash all the inputs that determine what the run learns.

    Resources are included only under a time limit, and `nonce` only if the run is not versioned.
    """
    run = prepared.run
    groups = (prepared.external_opponents or {}).values()
    identities = [opponent.identity for group in groups for opponent in group]
    used_names = (run.game_name, run.model.name, *run.logging.callbacks)
    codes = [code for code in prepared.code_references if code.name in used_names]
    inputs = [
        run.get_immutable_settings(),
        str(run.stop),
        dataclasses.asdict(run.resources) if run.stop.time_limit_minutes else None,
        identities,
        prepared.warm_start and prepared.warm_start.compute_sha256(),
        run.get_game_spec().rules_version,
        run.logging.callbacks,
        [] if _is_versioned(prepared) else [nonce, run.env, sorted(c.reference for c in codes)],
    ]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def _prefix_errors(spec: TrialSpec) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{spec.purpose}: {error}") from None
