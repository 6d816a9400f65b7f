"""Validates all the inputs of a run before anything is written, without starting Ray."""

import contextlib
import dataclasses
import importlib.util
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from components.config.run import RunConfig
from components.distributed.worker_imports import WorkerImports
from components.evaluation.evaluator import EvaluationResult
from components.league.snapshot_store import (
    ExternalOpponents,
    SnapshotStore,
    find_external_opponents,
)
from components.learning.checkpoints import Checkpoint, load_latest_checkpoint
from components.module_repository import ModuleRepository
from components.storage.run_directory import RunDirectory, get_results_directory, list_file_numbers
from components.storage.trusted_code import read_trusted_references, restore_trusted_code
from experimentation.config import (
    check_executables_trusted,
    list_explicit_keys,
    read_overrides,
    resolve_config,
)
from experimentation.parsing.config_files import read_config
from experimentation.parsing.overrides import Overrides
from experimentation.training.batch_size import fit_batch_size
from footsiesgym.errors import InputError
from footsiesgym.utils.plugins import TRUSTED_CODE, CodeReference, check_distinct_names, read_code
from models.agent_file import read_agent_file
from models.networks import check_rebuildable


@dataclasses.dataclass(frozen=True)
class PreparedRun:
    """Holds the validated inputs of a run, for which nothing has been written yet."""

    directory: RunDirectory
    run: RunConfig
    imports: WorkerImports
    stored_config: dict[str, Any] | None  # config.yaml at the time of preparation
    warm_start: Checkpoint | None  # from `start_from`, for a new run
    external_opponents: ExternalOpponents | None  # None if the run already has copies

    @property
    def code_references(self) -> tuple[CodeReference, ...]:
        """All the custom code that the run imports, including callbacks."""
        return (*self.imports.code, *self.imports.callbacks)

    def load_checkpoint(self) -> Checkpoint | None:
        """Return the latest checkpoint, else `warm_start`, after checking it against `run`."""
        if checkpoint := load_latest_checkpoint(self.directory) or self.warm_start:
            checkpoint.check_compatible(self.run)
        return checkpoint


def prepare_run(
    name: str, arguments: Sequence[str], config_file: Path | None, debug: bool
) -> PreparedRun:
    """Prepare the standalone run `name` from the command line's `key=value` `arguments`."""
    directory = RunDirectory.for_training(name, root := get_results_directory())
    if directory.config_file.exists():
        restore_trusted_code(root, directory.path)
    overrides = read_overrides(arguments, config_file, debug)
    prepared = prepare_directory(directory, overrides, debug=debug)
    check_executables_trusted(prepared.run, overrides)
    return prepared


def prepare_directory(
    directory: RunDirectory,
    overrides: Overrides,
    base: dict[str, Any] | None = None,
    debug: bool = False,
) -> PreparedRun:
    """Prepare the new or resumed run in `directory`.

    Args:
        base: a config that replaces the defaults until the run has stored its own.
    """
    stored = _read_stored_config(directory)
    overridden_names = {name for name, code in TRUSTED_CODE.items() if not code.is_restored}
    try:
        run = resolve_config(overrides, base if stored is None else stored, debug)
    except InputError as error:
        if stored is None:
            raise
        raise InputError(f"{error} (Resuming {directory.config_file}.)") from None
    if stored is None and base is None and not debug:
        run = fit_batch_size(run, list_explicit_keys(overrides))
    if run.logging.wandb is not None and importlib.util.find_spec("wandb") is None:
        raise InputError("logging.wandb needs the wandb package: pip install wandb.")
    spec, imports = run.get_game_spec(), WorkerImports.from_run(run)
    run, warm_start = _load_warm_start(run, directory, stored)
    external_opponents = _find_opponents(run, directory)
    imports.install()  # loading other runs' agents may have trusted other files
    _check_opponent_networks(external_opponents or {}, run.model.name, overridden_names)
    for name in run.logging.callbacks:
        from callbacks.custom import load_callback_class  # which imports Ray

        load_callback_class(name)
    check_rebuildable(run.model, spec)
    imports = WorkerImports.from_run(run)
    return PreparedRun(directory, run, imports, stored, warm_start, external_opponents)


@contextlib.contextmanager
def lock_run(prepared: PreparedRun) -> Iterator[Checkpoint | None]:
    """Lock the run's directory against other trainers, and yield the checkpoint to start from."""
    with prepared.directory.open_for_writing():
        if _read_stored_config(prepared.directory) != prepared.stored_config:
            raise prepared.directory.make_locked_error()
        yield prepared.load_checkpoint()


def is_finished(run: RunConfig, checkpoint: Checkpoint | None) -> bool:
    """Return whether `checkpoint` has reached a limit in `run.stop`."""
    if checkpoint is None:
        return False
    counters = checkpoint.counters
    return max(run.stop.get_progress_fractions(counters.env_steps, counters.seconds)) >= 1


def is_complete(prepared: PreparedRun, checkpoint: Checkpoint | None) -> bool:
    """Return whether `checkpoint` has reached the run's limit, and any final result is stored."""
    return is_finished(prepared.run, checkpoint) and (
        not prepared.run.logging.final_games
        or read_final_result(prepared.directory, checkpoint) is not None
    )


def read_final_result(
    directory: RunDirectory, checkpoint: Checkpoint | None
) -> EvaluationResult | None:
    """Return result.json, or None if it is missing, corrupt or not from `checkpoint`."""
    try:
        result = EvaluationResult.from_json(json.loads(directory.result_file.read_bytes()))
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None
    return result if checkpoint and result.env_steps == checkpoint.counters.env_steps else None


def _read_stored_config(directory: RunDirectory) -> dict[str, Any] | None:
    return read_config(directory.config_file) if directory.config_file.exists() else None


def _load_warm_start(
    run: RunConfig, directory: RunDirectory, stored: dict[str, Any] | None
) -> tuple[RunConfig, Checkpoint | None]:
    """Load `start_from` for a new run, and pin a run's name to the snapshot it resolves to."""
    if run.start_from is None:
        return run, None
    if stored is not None and list_file_numbers(directory.checkpoints_directory):
        pinned = str(stored.get("start_from"))
        is_same = pinned.partition("@")[0] == run.start_from.removesuffix("@-1")
        return dataclasses.replace(run, start_from=pinned) if is_same else run, None
    agent = ModuleRepository().get(run.start_from, run.get_game_spec())
    run = dataclasses.replace(run, start_from=agent.name)
    return run, Checkpoint.from_agent(agent, run)


def _find_opponents(run: RunConfig, directory: RunDirectory) -> ExternalOpponents | None:
    """Return a new run's external opponents. For a resumed run, validate its copies of them."""
    if not run.self_play.external_opponents:
        return None
    if (checkpoint := load_latest_checkpoint(directory)) is None or checkpoint.league is None:
        return find_external_opponents(run.self_play.external_opponents, run.get_game_spec())
    store = SnapshotStore(directory, run.get_game_spec())
    for opponent in (entry.agent for entry in checkpoint.league.pool if entry.kind == "guests"):
        if opponent.file is not None and not store.contains_snapshot(opponent):
            path = store.get_path(opponent)
            raise InputError(f"This run's copy of {opponent.name} is gone. Copy it to {path}.")
        store.load(opponent)  # raises if the file is corrupt or its code is untrusted
    return None


def _check_opponent_networks(
    external_opponents: ExternalOpponents, model_name: str, overridden_names: set[str]
) -> None:
    """Reject external opponents whose network file has the name of a different one in this run.

    A run resolves each name to one file, so such an opponent would play with the wrong network.
    `overridden_names` are exempt: with --code, the user has chosen their file for every agent.
    """
    codes = {(name, code.source): code for name, code in TRUSTED_CODE.items() if name == model_name}
    files = (opponent.file for group in external_opponents.values() for opponent in group)
    for path in map(Path, filter(None, files)):
        recorded = {}
        for reference in read_trusted_references(get_results_directory(), path):
            with contextlib.suppress(InputError):  # the file has moved
                code = read_code(reference)
                recorded[code.name] = code
        if recorded and (network_code := recorded.get(read_agent_file(path)[0].network.name)):
            codes.setdefault((network_code.name, network_code.source), network_code)
    check_distinct_names(code for code in codes.values() if code.name not in overridden_names)
