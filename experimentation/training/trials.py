"""Runs trials with Ray Tune, as many in parallel as the resources allow."""

import contextlib
import dataclasses
import os
import tempfile
import time
from collections.abc import Sequence
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from components.distributed.cluster import find_hardware
from components.distributed.resources import Hardware, ResourcePlan, plan_resources
from components.ray_internals import silence_tune, start_ray
from experimentation.common.process import handle_stop_signals
from experimentation.training.preparation import PreparedRun, is_finished, lock_run
from experimentation.training.trainer import open_algorithm, run_final_evaluation
from footsiesgym.errors import InputError
from footsiesgym.utils.plugins import CodeReference, check_distinct_names

STEP_SECONDS = 2.0  # Tune can stop a trial only between its steps
LOG_SECONDS = 30.0
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # each run writes its own TensorBoard events
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


@dataclasses.dataclass(frozen=True)
class Trial:
    """Holds a prepared run and the resources that it reserves."""

    prepared: PreparedRun
    plan: ResourcePlan
    bundles: list[dict[str, float]]  # the trainer's resources, then each actor's


class TrialTrainable(tune.Trainable):
    """Adapts a `Trial` to Tune. Each step trains for about `STEP_SECONDS`."""

    def setup(self, config: dict[str, Any], trials: dict[str, Trial]) -> None:
        self._trial = trials[config["trial"]]
        self._stack = contextlib.ExitStack()
        self._algorithm: Any = None
        self._has_ended = False

    def step(self) -> dict[str, Any]:
        self._has_ended = True  # stays True if this step raises
        result = self._start_run() if self._algorithm is None else self._train_step()
        self._has_ended = result["done"]
        return {key: result[key] for key in ("done", "progress", NUM_ENV_STEPS_SAMPLED_LIFETIME)}

    def cleanup(self) -> None:
        with self._stack:
            if self._algorithm is not None and not self._has_ended:
                self._algorithm.request_stop()
                self._algorithm.train()  # the final iteration saves a checkpoint

    def _start_run(self) -> dict[str, Any]:
        prepared, plan = self._trial.prepared, self._trial.plan
        prepared.imports.install()
        checkpoint = self._stack.enter_context(lock_run(prepared))
        if is_finished(prepared.run, checkpoint):
            return run_final_evaluation(prepared, plan, checkpoint)
        self._algorithm = self._stack.enter_context(open_algorithm(prepared, plan, checkpoint, ()))
        return self._train_step()

    def _train_step(self) -> dict[str, Any]:
        deadline = time.monotonic() + STEP_SECONDS
        while not (result := self._algorithm.train())["done"] and time.monotonic() < deadline:
            pass
        return result


class TuneProgressCallback(tune.Callback, tune.Stopper):
    """Prints each trial's progress, and stops all trials on request."""

    def __init__(self) -> None:
        self._should_stop = False
        self._last_print_times: dict[str, float] = {}

    def request_stop(self) -> None:
        """Stop all trials after their current steps."""
        self._should_stop = True

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._should_stop

    def on_trial_result(self, trial: Any, result: dict[str, Any], **kwargs: Any) -> None:
        name, now = trial.config["trial"], time.monotonic()
        if result["done"] or now - self._last_print_times.get(name, -LOG_SECONDS) >= LOG_SECONDS:
            self._last_print_times[name] = now
            steps = result[NUM_ENV_STEPS_SAMPLED_LIFETIME]
            print(f"{name}  {result['progress']:4.0%}  {steps / 1e6:.2f}M steps", flush=True)


def collect_code(runs: Sequence[PreparedRun]) -> set[CodeReference]:
    """Return the custom code of `runs`. Raise `InputError` if different files share a name."""
    codes = {code for prepared in runs for code in prepared.code_references}
    check_distinct_names(codes)
    return codes


def allocate_trials(runs: Sequence[PreparedRun]) -> list[Trial]:
    """Start or connect to Ray, and compute the resources that each run reserves."""
    if not runs:
        return []
    hardware = find_hardware(runs[0].run.resources.address)
    trials = [_allocate_trial(prepared, hardware, len(runs)) for prepared in runs]
    max_trial_cpus = max(sum(bundle.get("CPU", 0) for bundle in trial.bundles) for trial in trials)
    start_ray(num_cpus=max(hardware.cores, int(max_trial_cpus)))
    return trials


def run_trials(trials: Sequence[Trial]) -> list[str]:
    """Train `trials` to their limits, or until SIGINT or SIGTERM. Return the failed ones' names."""
    if not trials:
        return []
    by_name = {trial.prepared.directory.name: trial for trial in trials}
    placement_groups = {name: _create_placement_group(trial) for name, trial in by_name.items()}
    trainable = tune.with_resources(
        tune.with_parameters(TrialTrainable, trials=by_name),
        lambda config: placement_groups[config["trial"]],
    )
    callback = TuneProgressCallback()
    # The run directories contain all the state, so Tune's own storage is temporary.
    with (
        tempfile.TemporaryDirectory() as storage_path,
        mock.patch.dict(os.environ, TUNE_ENVIRONMENT),
        silence_tune(),
        handle_stop_signals(callback.request_stop),
    ):
        analysis = tune.run(
            trainable,
            config={"trial": tune.grid_search(list(by_name))},
            storage_path=storage_path,
            stop=callback,
            callbacks=[callback],
            verbose=0,
            raise_on_failed_trial=False,
        )
    return [trial.config["trial"] for trial in analysis.trials if trial.status == trial.ERROR]


def _allocate_trial(prepared: PreparedRun, hardware: Hardware, trial_count: int) -> Trial:
    """Default to one thread and no runners, since parallel trials use the cores best."""
    requested = prepared.run.resources
    resources = dataclasses.replace(
        requested, runners=requested.runners or 0, threads=requested.threads or 1
    )
    plan = plan_resources(dataclasses.replace(prepared.run, resources=resources), hardware)
    cpus = 0 if plan.runners and plan.learners else plan.threads
    if (cluster := hardware.cluster) and (
        cpus > cluster.cpus_here or cpus + plan.actor_cpus > cluster.cpus
    ):
        raise InputError(
            "A sweep's trainers run on this node, which stores their directories, and it has too "
            "few CPUs for that. Add CPUs, or set resources.runners and resources.learners to 1 or "
            "more, which moves the work to other nodes."
        )
    concurrency = min(trial_count, hardware.cores)
    gpu_fraction = min(1, int(100 * hardware.gpus / concurrency) / 100) if not plan.learners else 0
    # Ray rejects an empty bundle, and the trainer may need no CPU, so it reserves one byte.
    trainer = {"CPU": cpus, "GPU": gpu_fraction * plan.use_gpu, "memory": 1}
    runners = [{"CPU": 1.0}] * (plan.runners + plan.evaluation_runners)
    learners = [{"CPU": float(plan.threads), "GPU": plan.use_gpu}] * plan.learners
    return Trial(prepared, plan, [trainer, *runners, *learners])


def _create_placement_group(trial: Trial) -> tune.PlacementGroupFactory:
    local_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    selectors = [local_node, *({} for _ in trial.bundles[1:])]
    return tune.PlacementGroupFactory(trial.bundles, bundle_label_selector=selectors)
