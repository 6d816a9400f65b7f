"""Starts or resumes a sweep: a directory of runs whose settings come from a search space."""

import dataclasses
import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from components.config.run import MUTABLE_SECTIONS
from components.distributed.cluster import preserve_ray_state
from components.storage.run_directory import (
    FORMAT_VERSION,
    RunDirectory,
    check_run_name,
    get_results_directory,
)
from components.storage.trusted_code import record_trusted_code, restore_trusted_code
from experimentation.common.tables import format_score, print_table
from experimentation.config import check_executables_trusted, read_overrides
from experimentation.parsing.overrides import TUNE_SECTION, Overrides
from experimentation.training.preparation import (
    PreparedRun,
    is_complete,
    is_finished,
    prepare_directory,
    read_final_result,
)
from experimentation.training.search_space import SearchSpace
from experimentation.training.sweep_file import read_sweep, write_sweep
from experimentation.training.trials import allocate_trials, collect_code, run_trials
from footsiesgym.errors import InputError
from footsiesgym.utils.validation import to_dict


def run_sweep(name: str, arguments: Sequence[str], config_file: Path | None) -> None:
    """Train the unfinished trials of the sweep `name`, and print the results of all its trials."""
    check_run_name(name, root := get_results_directory())
    directory = RunDirectory(root / name)
    stored = read_sweep(directory, TUNE_SECTION)
    if stored is not None:
        restore_trusted_code(root, directory.path)
    overrides = read_overrides(arguments, config_file, allow_sweep=True)
    space, overrides = SearchSpace.split_overrides(overrides)
    if stored is None:
        sweep, runs = _create_sweep(directory, space, overrides)
    else:
        sweep, runs = _resume_sweep(directory, stored, space, overrides)
    codes = collect_code(runs)
    unfinished = [run for run in runs if not is_complete(run, run.load_checkpoint())]
    with preserve_ray_state():
        trials = allocate_trials(unfinished)
        with directory.acquire_lock():
            if read_sweep(directory, TUNE_SECTION) != stored:
                raise directory.make_locked_error()
            for trial, prepared in zip(sweep["trials"], runs, strict=True):
                trial["config"] = to_dict(prepared.run)
            write_sweep(directory, sweep)
            record_trusted_code(root, name, codes, append=stored is not None)
            print(f"Sweeping {name} in {directory.path}: {len(trials)} of {len(runs)} trials to go")
            failures = run_trials(trials)
    _print_summary(directory, sweep, runs)
    if failures:
        raise InputError(f"These trials failed, as shown above: {', '.join(failures)}.")


def _create_sweep(
    directory: RunDirectory, space: SearchSpace | None, overrides: Overrides
) -> tuple[dict[str, Any], list[PreparedRun]]:
    if space is None:
        raise InputError(
            "--tune needs settings to vary: a tune.space section in --config, or lists of values "
            "such as algorithm.lr=0.001,0.003."
        )
    trials = [{"values": values} for values in space.sample_trials()]
    runs = [
        _prepare_trial(directory, number, [*overrides, *trial["values"].items()], None)
        for number, trial in enumerate(trials, start=1)
    ]
    sweep = {"format_version": FORMAT_VERSION, "tune": dataclasses.asdict(space), "trials": trials}
    return sweep, runs


def _resume_sweep(
    directory: RunDirectory, stored: dict[str, Any], space: SearchSpace | None, overrides: Overrides
) -> tuple[dict[str, Any], list[PreparedRun]]:
    if space is not None and dataclasses.asdict(space) != stored["tune"]:
        raise InputError(
            f"This sweep exists, with tune={json.dumps(stored['tune'])}. Only "
            f"{', '.join(MUTABLE_SECTIONS)} may change. For another search space, choose another "
            "name."
        )
    runs = []
    # Sample again: only the user's input may name code to trust, never a stored file.
    samples = space.sample_trials() if space else [{}] * len(stored["trials"])
    for number, (trial, values) in enumerate(zip(stored["trials"], samples, strict=True), start=1):
        prepared = _prepare_trial(directory, number, [*overrides, *values.items()], trial["config"])
        runs.append(prepared)
        check_executables_trusted(prepared.run, [*overrides, *values.items()])
        prepared.run.check_immutable_settings(
            _prepare_trial(directory, number, [], trial["config"]).run.get_immutable_settings()
        )
    return json.loads(json.dumps(stored)), runs


def _prepare_trial(
    directory: RunDirectory, number: int, overrides: Overrides, base: dict[str, Any] | None
) -> PreparedRun:
    trial = directory.get_trial_directory(number)
    try:
        return prepare_directory(trial, overrides, base)
    except InputError as error:
        raise InputError(f"{trial.name}: {error}") from None


def _print_summary(directory: RunDirectory, sweep: dict[str, Any], runs: list[PreparedRun]) -> None:
    metrics = [_format_metrics(prepared) for prepared in runs]
    columns = list(dict.fromkeys(column for row in metrics for column in row))
    rows = [
        [
            prepared.directory.name,
            " ".join(f"{key}={_format_value(value)}" for key, value in trial["values"].items()),
            *(row.get(column, "") for column in columns),
        ]
        for prepared, trial, row in zip(runs, sweep["trials"], metrics, strict=True)
    ]
    title = "\nEach trial's last evaluation. Against opponents: win/draw/loss %."
    print_table(title, ["trial", "settings"], columns, rows)
    print(f"A trial's agent is {directory.name}/{runs[0].directory.name}, and so on.")
    print(f"Training curves: tensorboard --logdir {shlex.quote(str(directory.path))}")


def _format_metrics(prepared: PreparedRun) -> dict[str, str]:
    """Return a trial's cells by column. A result is shown only if it is of the latest weights."""
    checkpoint = prepared.load_checkpoint()
    steps = checkpoint.counters.env_steps if checkpoint else 0
    status = "" if is_finished(prepared.run, checkpoint) else ", unfinished"
    cells = {"steps": f"{steps / 1e6:.2f}M{status}"}
    if (result := read_final_result(prepared.directory, checkpoint)) is None:
        return cells
    for opponent, outcomes in result.tallies.items():
        cells[opponent] = outcomes.format_percentages()
    return cells | ({"score": format_score(result.score)} if result.score else {})


def _format_value(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value).replace(" ", "")
