"""Starts or resumes a run with its callbacks, and trains it to its limit."""

import contextlib
import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from callbacks.custom import make_callback
from callbacks.evaluation import EvaluationCallback
from callbacks.metrics import MetricsCallback
from callbacks.progress import ProgressCallback
from callbacks.snapshots import CheckpointCallback, FinalResultCallback, SnapshotCallback
from callbacks.tensorboard_log import TensorBoardCallback
from callbacks.wandb_log import WandbCallback
from components.algorithm import SelfPlay, SelfPlayConfig
from components.config.run import RunConfig
from components.distributed.cluster import find_hardware, preserve_ray_state
from components.distributed.resources import ResourcePlan, plan_resources
from components.learning.checkpoints import Checkpoint, save_checkpoint
from components.ratings import describe_rating
from components.storage.run_directory import RunDirectory, get_results_directory
from components.storage.trusted_code import record_trusted_code
from components.training_clock import report_compilation
from experimentation.common.process import handle_stop_signals
from experimentation.common.tables import print_results, print_scores
from experimentation.training.preparation import PreparedRun, is_complete, is_finished, lock_run
from footsiesgym.utils.validation import to_dict

CallbackFactory = Callable[[], Any]


def train_run(prepared: PreparedRun, live: bool) -> None:
    """Train `prepared` until its limit or a stop signal. `live` is passed to `ProgressCallback`."""
    directory = prepared.directory
    with preserve_ray_state():
        plan = plan_resources(prepared.run, find_hardware(prepared.run.resources.address))
        with lock_run(prepared) as checkpoint:
            is_done = is_complete(prepared, checkpoint)
            _print_status(prepared, plan, checkpoint, is_done)
            if is_done:
                return
            root, is_resumed = get_results_directory(), prepared.stored_config is not None
            record_trusted_code(root, directory.name, prepared.code_references, append=is_resumed)
            if is_finished(prepared.run, checkpoint):
                result = run_final_evaluation(prepared, plan, checkpoint)
            else:
                display_callbacks = [partial(ProgressCallback, live=live)]
                with (
                    open_algorithm(prepared, plan, checkpoint, display_callbacks) as algorithm,
                    handle_stop_signals(algorithm.request_stop),
                ):
                    while not (result := algorithm.train())["done"]:
                        pass
            _print_summary(result, directory)


def run_final_evaluation(
    prepared: PreparedRun, plan: ResourcePlan, checkpoint: Checkpoint | None
) -> dict[str, Any]:
    """Evaluate a locked run that has reached its limit at `checkpoint`, and return the result."""
    run, directory = prepared.run, prepared.directory
    callbacks: list[CallbackFactory] = [
        partial(SnapshotCallback, run.logging.snapshot_seconds),
        *_get_evaluation_callbacks(run, directory),
        *_get_logger_callbacks(run, directory),
    ]
    with _create_algorithm(prepared, plan, checkpoint, callbacks) as algorithm:
        return algorithm.report_progress()


@contextlib.contextmanager
def open_algorithm(
    prepared: PreparedRun,
    plan: ResourcePlan,
    checkpoint: Checkpoint | None,
    display_callbacks: Sequence[CallbackFactory],
) -> Iterator[SelfPlay]:
    """Yield the algorithm of a run that `lock_run` has locked, ready to train from `checkpoint`."""
    run, directory = prepared.run, prepared.directory
    callbacks = [*_get_training_callbacks(run, directory), *display_callbacks]
    with _create_algorithm(prepared, plan, checkpoint, callbacks) as algorithm:
        directory.write_config(to_dict(run))
        if algorithm.iteration == 0:  # so that a run with agent files always has a checkpoint
            save_checkpoint(directory, algorithm.checkpoint())
        yield algorithm


@contextlib.contextmanager
def _create_algorithm(
    prepared: PreparedRun,
    plan: ResourcePlan,
    checkpoint: Checkpoint | None,
    callbacks: Sequence[CallbackFactory],
) -> Iterator[SelfPlay]:
    config = SelfPlayConfig().for_run(
        prepared.run, callbacks, plan, prepared.directory, prepared.external_opponents
    )
    with report_compilation():
        algorithm = SelfPlay(config)
        try:
            if checkpoint is not None:
                algorithm.resume(checkpoint)
            yield algorithm
        finally:
            algorithm.stop()


def _get_training_callbacks(run: RunConfig, directory: RunDirectory) -> list[CallbackFactory]:
    return [
        partial(SnapshotCallback, run.logging.snapshot_seconds),
        partial(CheckpointCallback, directory, run.logging.checkpoint_seconds),
        *_get_evaluation_callbacks(run, directory),
        MetricsCallback,
        *(partial(make_callback, name) for name in run.logging.callbacks),
        *_get_logger_callbacks(run, directory),
    ]


def _get_evaluation_callbacks(run: RunConfig, directory: RunDirectory) -> list[CallbackFactory]:
    return [partial(EvaluationCallback, run), partial(FinalResultCallback, directory)]


def _get_logger_callbacks(run: RunConfig, directory: RunDirectory) -> list[CallbackFactory]:
    return [
        partial(TensorBoardCallback, directory.tensorboard_directory),
        *([] if run.logging.wandb is None else [partial(WandbCallback, directory, run)]),
    ]


def _print_status(
    prepared: PreparedRun, plan: ResourcePlan, checkpoint: Checkpoint | None, is_done: bool
) -> None:
    """Print which training or evaluation remains."""
    run, name = prepared.run, prepared.directory.name
    counters = checkpoint.counters if checkpoint else None
    steps, seconds = (counters.env_steps, counters.seconds) if counters else (0, 0)
    elapsed = f"{steps:,} steps and {seconds:.0f} s"
    if is_done:
        key = "stop.env_steps" if steps >= (run.stop.env_steps or math.inf) else "stop.minutes"
        print(
            f"{name} has reached its limit of {run.stop}, after {elapsed}. To continue, raise "
            f"{key}, or set it to null and use the other limit. For a new run, choose another name."
        )
        return
    if is_finished(run, checkpoint):
        print(f"Running the final evaluation of {name}, after {elapsed}.", flush=True)
        return
    action = f"Resuming {name} after {elapsed}," if steps else f"Training {name}"
    print(f"{action} on {run.game_name} for {run.stop}, in {prepared.directory.path}")
    print(f"{run.algorithm.name.upper()} with {run.model.name}: {plan}", flush=True)
    if plan.use_device_env:
        print("Compiling and checking the GPU code. The first time takes longest.", flush=True)


def _print_summary(result: dict[str, Any], directory: RunDirectory) -> None:
    name, steps = result["snapshot"]["name"], int(result["num_env_steps_sampled_lifetime"])
    status = "Finished" if result["progress"] == 1 else "Stopped early"
    print(f"{status} after {steps:,} steps in {result['seconds']:.0f} s.\n")
    if (evaluation := result.get("evaluation")) and evaluation.tallies:
        print_results((name, *item) for item in evaluation.tallies.items())
    elif evaluation and evaluation.score:
        print_scores([(name, evaluation.score)])
    if evaluation and evaluation.rating:
        print(f"{describe_rating(evaluation.rating, evaluation.anchor)}.")
    print(f"The agent is {name}, in {result['snapshot']['path']}")
    print(f"Training curves: tensorboard --logdir {shlex.quote(str(directory.path))}")
