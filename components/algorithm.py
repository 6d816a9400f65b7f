"""Self-play PPO and APPO, as one RLlib `Algorithm` that is fed with whole tensors."""

import collections
import contextlib
import dataclasses
import functools
import logging
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    LEARNER_RESULTS,
    NUM_ENV_STEPS_SAMPLED,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)
from ray.tune import Trainable
from ray.tune.result import TRAINING_ITERATION

from components.config.run import RunConfig
from components.config.self_play import FOCAL_POLICY, SparringConfig
from components.distributed.cluster import find_hardware
from components.distributed.collectives import NodeAddressConfig
from components.distributed.resources import ResourcePlan, plan_resources
from components.distributed.worker_imports import WorkerImports
from components.evaluation.evaluator import Evaluator
from components.league.league import League, OnlineExploiterLeague
from components.league.matchmaking import Matchup
from components.league.snapshot_store import ExternalOpponents, SnapshotStore
from components.learning.checkpoints import Checkpoint, TrainingCounters
from components.learning.device_iteration import LearnerMetrics
from components.learning.learner import SelfPlayLearner
from components.learning.learner_group import FaultTolerantLearnerGroup
from components.learning.rl_module import PolicyModule
from components.ray_internals import (
    NoLogDirectoryMixin,
    get_runner_actors,
    skip_runner_sync,
    start_ray,
    use_learner_backend,
    without_object_store,
)
from components.rollout.env_runner import BatchEnvRunner, SampleRequest
from components.rollout.env_runner_group import (
    LocalRunnerGroup,
    RemoteRunnerGroup,
    RunnerGroup,
    ThreadedRunnerGroup,
)
from components.rollout.episode_statistics import RolloutMetrics
from components.storage.run_directory import RunDirectory
from components.training_clock import TRAINING_CLOCK
from footsiesgym.device.validation import translate_out_of_memory
from footsiesgym.errors import InputError
from footsiesgym.registry import WorkerContext
from models.agent import NetworkAgent
from models.tensor_files import Tensors
from models.tensors import to_tensors

UNUSED_SETTINGS = (
    *("lr", "gamma", "grad_clip", "num_epochs", "minibatch_size", "train_batch_size_per_learner"),
    *("seed", "env_config", "num_envs_per_env_runner", "num_learners", "evaluation_interval"),
)
UNLIMITED = -1
ENV_STEPS = ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
logger = logging.getLogger(__name__)


class SelfPlayConfig(AlgorithmConfig):
    """Hyperparameters are read from `run`, never from RLlib's own fields."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or SelfPlay)
        self.run: Any = None
        self.plan: Any = None
        self.imports: Any = None
        self.directory: RunDirectory | None = None
        self.external_opponents: ExternalOpponents | None = None
        skip_runner_sync(self)

    def for_run(
        self,
        run: RunConfig,
        callbacks: Sequence[Callable[[], Any]] = (),
        plan: ResourcePlan | None = None,
        directory: RunDirectory | None = None,
        external_opponents: ExternalOpponents | None = None,
    ) -> Self:
        """Configure the algorithm for `run`.

        Args:
            callbacks: classes or factories of RLlib callbacks, which are called in this order.
            plan: by default, one for the available hardware, after joining any cluster.
            directory: for snapshots. By default, a temporary directory.
            external_opponents: by default, they are looked up by name.
        """
        self.run, self.imports = run, WorkerImports.from_run(run)
        self.directory, self.external_opponents = directory, external_opponents
        self.plan = plan or plan_resources(run, find_hardware(run.resources.address))
        # Raises if the runners have too few game servers.
        run.get_server_config(WorkerContext(evaluation=False, count=max(self.plan.runners, 1)))
        spec = run.get_game_spec()
        modules = {
            policy_id: RLModuleSpec(module_class=PolicyModule, model_config={"run": run})
            for policy_id in run.self_play.policy_ids
        }
        self.environment(
            env="batch_game",
            observation_space=spec.observation_space,
            action_space=spec.action_space,
        )
        self.multi_agent(policies=set(modules), policy_mapping_fn=lambda *_, **__: FOCAL_POLICY)
        self.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=modules))
        self.reporting(log_gradients=False)
        self.debugging(log_sys_usage=False)
        self.callbacks(list(callbacks))
        self._set_processes(self.plan)
        return self

    def validate(self) -> None:
        stock = AlgorithmConfig().learners(num_learners=self.plan.learners)
        expected = {name: getattr(stock, name) for name in UNUSED_SETTINGS}
        if not self.in_evaluation:  # RLlib checks a copy too, which has no runners
            expected["num_env_runners"] = self.plan.runners
        for name, value in expected.items():
            if getattr(self, name) != value:
                raise InputError(
                    f"RLlib's {name} has no effect here. Change the settings given to for_run."
                )
        super().validate()

    def build_learner_group(self, **options: Any) -> Any:
        with use_learner_backend(NodeAddressConfig(self.plan.use_gpu)):
            return super().build_learner_group(**options)

    def get_default_learner_class(self) -> type:
        return SelfPlayLearner

    def get_default_rl_module_spec(self) -> Any:
        return RLModuleSpec(module_class=PolicyModule)

    def _set_processes(self, plan: ResourcePlan) -> None:
        self.env_runners(
            env_runner_cls=BatchEnvRunner,
            num_env_runners=plan.runners,
            create_local_env_runner=True,
        )
        self.fault_tolerance(restart_failed_env_runners=True, max_num_env_runner_restarts=UNLIMITED)
        if plan.learners:
            self.learners(
                num_learners=plan.learners,
                num_cpus_per_learner=plan.threads,
                num_gpus_per_learner=int(plan.use_gpu),
            )


class SelfPlay(NoLogDirectoryMixin, Algorithm):
    """Each `train()` collects one batch and trains on it.

    Beside RLlib's keys, a result holds `seconds` (of training over the run's life, callbacks
    included and compilation excluded), `seconds_since_launch`, `progress` (0 to 1) and `done`,
    which is True on the iteration that reaches a `stop` limit.
    """

    @classmethod
    def get_default_config(cls) -> SelfPlayConfig:
        return SelfPlayConfig()

    def __init__(self, config: Any, **kwargs: Any) -> None:
        self.run: RunConfig = config["run"]
        self.plan: ResourcePlan = config["plan"]
        torch.set_num_threads(self.plan.torch_threads)
        if self.plan.actor_cpus:
            start_ray(num_cpus=self.plan.actor_cpus)
        self._started_at: float | None = None
        self._stop_requested = False
        self._initial_counters = TrainingCounters(horizon=self.run.stop)
        self._spec = self.run.get_game_spec()
        self._exit_stack = contextlib.ExitStack()
        self.snapshot_store = SnapshotStore(
            config["directory"] or self._create_temporary_directory(), self._spec
        )
        is_sparring = isinstance(self.run.self_play, SparringConfig)
        league_class = OnlineExploiterLeague if is_sparring else League
        self.league = league_class(self.run, self.snapshot_store, self)
        with without_object_store(), contextlib.ExitStack() as on_failure:
            on_failure.callback(self._stop_runners)
            super().__init__(config=config, **kwargs)
            on_failure.pop_all()
        runner_group: Any = self.env_runner_group
        runner_group.sync_weights = without_object_store()(runner_group.sync_weights)
        self.learners = FaultTolerantLearnerGroup(self.learner_group, self._rebuild_learners)
        self._runners = self._create_runner_group()
        with contextlib.ExitStack() as on_failure, self._translate_out_of_memory():
            on_failure.callback(self.cleanup)
            if self.plan.use_device_env and (reason := self.learners.start_device_env()):
                logger.warning(
                    "The game stays on the host. Its GPU version is not used, because %s.", reason
                )
                self.plan = dataclasses.replace(self.plan, use_device_env=False)
            on_failure.pop_all()

    def step(self) -> dict[str, Any]:
        if self._started_at is None:
            self._started_at = TRAINING_CLOCK.get_time()
        with self._translate_out_of_memory():
            return super().step() | self._get_progress()

    def report_progress(self) -> dict[str, Any]:
        """Call the callbacks without training, and return the result, which has no metrics."""
        result = self._get_progress()
        result[NUM_ENV_STEPS_SAMPLED_LIFETIME] = self._get_counters().env_steps
        self.log_result(result)
        return result

    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        """Evaluate the latest weights in this process, without affecting training.

        They play `logging.final_games` games against each scripted opponent, or for a score.

        Returns:
            The keys of result.json, without a rating.
        """
        if not (game_count := self.run.logging.final_games):
            raise InputError("evaluate() plays logging.final_games games. Set that above 0.")
        agent, seed = self.snapshot(FOCAL_POLICY), self.get_evaluation_seed()
        server_config = self.run.get_server_config(WorkerContext(evaluation=True))
        with contextlib.closing(Evaluator(server_config)) as evaluator:
            return evaluator.evaluate_agent(agent, [], game_count, seed).to_json()

    def get_evaluation_seed(self) -> int:
        """Return the seed of an evaluation at the current iteration."""
        return int(self.run.get_seed_sequence("evaluation", self.iteration).generate_state(1)[0])

    def training_step(self) -> None:
        now = self._get_counters()
        if not self.league.is_initialized:
            self.league.initialize(now.env_steps, self.config.external_opponents)
        progress = {
            policy_id: self.league.get_generation_progress(policy_id, now.env_steps)
            for policy_id in self.run.self_play.policy_ids[1:]
        }
        focal_progress = now.horizon.get_progress_fractions(now.env_steps, now.seconds)[0]
        progress = {FOCAL_POLICY: focal_progress} | progress
        if self.plan.use_device_env:
            rollouts, learner_metrics = self.learners.run_device_iteration(
                self.iteration, progress, self._sample_matchups
            )
        else:
            rollouts, learner_metrics = self._run_host_iteration(progress)
        self._log_rollouts(rollouts)
        if not rollouts:
            return
        lag = statistics.fmean(self.iteration - rollout.iteration for rollout in rollouts)
        for policy_id, metrics in learner_metrics.items():
            for key, value in (metrics | {"policy_lag": lag}).items():
                self.metrics.log_value((LEARNER_RESULTS, policy_id, key), value, window=1)
        rng = np.random.default_rng(self.run.get_seed_sequence("league", self.iteration))
        self.league.update_pool(self._get_counters().env_steps, rng)

    def checkpoint(self) -> Checkpoint:
        """Return the state that `resume` continues from."""
        tensors = self.learners.export_tensors()
        return Checkpoint(
            self._get_counters(),
            self.run.get_immutable_settings(),
            tensors,
            self.league.get_state(),
        )

    def resume(self, checkpoint: Checkpoint) -> None:
        """Continue from a checkpoint. Call this before the first `train()`."""
        checkpoint.check_compatible(self.run)
        if checkpoint.counters.env_steps:  # a run that never trained takes the current limits
            self._initial_counters = checkpoint.counters
        self.learners.import_tensors(checkpoint.tensors)
        if checkpoint.league is not None:
            self.league.set_state(checkpoint.league)
        self._count_env_steps(self._initial_counters.env_steps)
        self.set_state({TRAINING_ITERATION: self._initial_counters.iteration})

    def request_stop(self) -> None:
        """Make the current iteration the last."""
        self._stop_requested = True

    def snapshot(self, name: str, policy_id: str = FOCAL_POLICY) -> NetworkAgent:
        """Return a frozen agent with a policy's latest weights."""
        weights = to_tensors(self.learners.get_weights()[policy_id])
        origin = {"run": name, "env_steps": self._get_counters().env_steps, "seed": self.run.seed}
        return NetworkAgent(name, self._spec, self.run.model, weights, origin)

    def restart(self, policy_id: str, weights: Tensors) -> None:
        """Give a policy these weights, and reset its optimizer."""
        self.learners.restart(policy_id, weights)

    def get_auto_filled_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return RLlib's standard metrics, without copying the config for every result."""
        filled = Trainable.get_auto_filled_metrics(self, *args, **kwargs)
        return filled | {"config": self._config_as_dict}

    def set_state(self, state: dict[str, Any]) -> None:
        with without_object_store():
            super().set_state(state)

    def restore_from_path(self, *args: Any, **kwargs: Any) -> None:
        with without_object_store():
            super().restore_from_path(*args, **kwargs)

    def cleanup(self) -> None:
        self._runners.stop()
        for callback in self.callbacks:
            getattr(callback, "close", lambda: None)()
        super().cleanup()
        self._exit_stack.close()

    @functools.cached_property
    def _config_as_dict(self) -> dict[str, Any]:
        return self.config.to_dict()

    def _translate_out_of_memory(self) -> contextlib.AbstractContextManager[None]:
        config = self.run.algorithm
        return translate_out_of_memory(
            f"The GPU has too little free memory for algorithm.games={config.games}, "
            f"algorithm.steps={config.steps} and algorithm.minibatch={config.minibatch} with this "
            "model. Lower them in a new run, or set resources.device=cpu."
        )

    def _stop_runners(self) -> None:
        """Stop the env runners, which can hold game servers."""
        if (runners := getattr(self, "env_runner_group", None)) is not None:
            runners.stop()

    def _create_temporary_directory(self) -> RunDirectory:
        return RunDirectory(
            Path(self._exit_stack.enter_context(tempfile.TemporaryDirectory())) / "run"
        )

    def _run_host_iteration(
        self, progress: dict[str, float]
    ) -> tuple[list[RolloutMetrics], LearnerMetrics]:
        for index in list(self._runners.runners_needing_matchups):
            self._runners.set_matchups(index, self.iteration, self._sample_matchups(index))
        request = SampleRequest(self.learners.get_weights(), self.iteration)
        if not (samples := self._runners.collect(request, lambda: self._stop_requested)):
            return [], {}
        fragments_by_policy = zip(*(sample.fragments for sample in samples), strict=True)
        return [sample.metrics for sample in samples], {
            policy_id: self.learners.update(
                fragments, progress[policy_id], self.iteration, policy_id
            )
            for policy_id, fragments in zip(progress, fragments_by_policy, strict=True)
        }

    def _sample_matchups(self, runner_index: int) -> list[Matchup]:
        seeds = self.run.get_seed_sequence("lineup", self.iteration, runner_index)
        return self.league.sample_matchups(np.random.default_rng(seeds))

    def _create_runner_group(self) -> RunnerGroup:
        if self.plan.use_async_sampling:
            return ThreadedRunnerGroup(self.env_runner, self.plan.threads)
        if not self.plan.runners:
            return LocalRunnerGroup(self.env_runner)
        return RemoteRunnerGroup(
            get_runner_actors(self.env_runner_group),
            policy_count=len(self.run.self_play.policy_ids),
            asynchronous=self.run.algorithm.is_asynchronous,
            fetch_fragments=not self.plan.learners,
        )

    def _rebuild_learners(self) -> Any:
        spec = self.config.get_multi_rl_module_spec(spaces=self.env_runner.get_spaces())
        self.learner_group = self.config.build_learner_group(rl_module_spec=spec)
        return self.learner_group

    def _log_rollouts(self, rollouts: list[RolloutMetrics]) -> None:
        """Add `rollouts` to the driver's metrics, which survive a runner's failure."""
        env_steps = sum(rollout.env_steps for rollout in rollouts)
        counts: collections.Counter[tuple[Any, ...]] = collections.Counter()
        counts[NUM_ENV_STEPS_SAMPLED,] = env_steps
        for rollout in rollouts:
            self.league.record_outcomes(rollout.outcomes)
            counts.update(rollout.counts)
            for (policy_id, label, _), outcome_counts in rollout.outcomes.items():
                section = (
                    ("results", label) if policy_id == FOCAL_POLICY else ("exploiters", policy_id)
                )
                if label is not None:
                    counts.update(
                        {(*section, kind): n for kind, n in outcome_counts._asdict().items()}
                    )
        for key, count in counts.items():
            self.metrics.log_value((ENV_RUNNER_RESULTS, *key), count, reduce="sum")
        self._count_env_steps(env_steps)

    def _count_env_steps(self, env_steps: int) -> None:
        self.metrics.log_value(ENV_STEPS, env_steps, reduce="lifetime_sum")

    def _get_progress(self) -> dict[str, Any]:
        now = self._get_counters()
        progress = min(max(self.run.stop.get_progress_fractions(now.env_steps, now.seconds)), 1)
        return {
            "seconds": now.seconds,
            "seconds_since_launch": now.seconds - self._initial_counters.seconds,
            "progress": progress,
            "done": progress == 1 or self._stop_requested,
        }

    def _get_counters(self) -> TrainingCounters:
        elapsed = 0.0 if self._started_at is None else TRAINING_CLOCK.get_time() - self._started_at
        return TrainingCounters(
            iteration=self.iteration,
            env_steps=int(self.metrics.peek(ENV_STEPS, default=0)),
            seconds=self._initial_counters.seconds + elapsed,
            horizon=self._initial_counters.horizon,
        )
