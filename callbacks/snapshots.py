"""Writes agent files and checkpoints periodically, and the final result at the end of a run."""

import json
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from callbacks.timer import IntervalTimer
from components.learning.checkpoints import save_checkpoint
from components.storage.run_directory import FORMAT_VERSION, RunDirectory
from footsiesgym.utils.files import write_atomically


class SnapshotCallback(RLlibCallback):
    """Saves an agent file every `interval_seconds` and at the end of the run.

    Sets result["snapshot"] to {"name", "path"} on those iterations.
    """

    def __init__(self, interval_seconds: float) -> None:
        self._timer = IntervalTimer(interval_seconds)

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        if self._timer.is_due(result):
            snapshot = algorithm.league.store_snapshot()
            result["snapshot"] = {
                "name": snapshot.name,
                "path": str(algorithm.snapshot_store.get_path(snapshot)),
            }


class CheckpointCallback(RLlibCallback):
    """Saves a checkpoint to `run_directory` every `interval_seconds` and at the end of the run.

    It must run after `SnapshotCallback`, so that a finished run always has its agent file.
    """

    def __init__(self, run_directory: RunDirectory, interval_seconds: float) -> None:
        self._run_directory = run_directory
        self._timer = IntervalTimer(interval_seconds)

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        if self._timer.is_due(result):
            save_checkpoint(self._run_directory, algorithm.checkpoint())


class FinalResultCallback(RLlibCallback):
    """Writes the final evaluation to result.json. It must run after `EvaluationCallback`."""

    def __init__(self, run_directory: RunDirectory) -> None:
        self._run_directory = run_directory

    def on_train_result(self, *, result: dict[str, Any], **kwargs: Any) -> None:
        if result["done"] and "evaluation" in result:
            values = {"format_version": FORMAT_VERSION, **result["evaluation"].to_json()}
            write_atomically(self._run_directory.result_file, json.dumps(values, indent=2).encode())
