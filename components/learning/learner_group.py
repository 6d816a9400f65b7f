"""The run's learners, in this process or remote. Remote ones are replaced when one dies."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import ray
import torch
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayError

from components.config.self_play import FOCAL_POLICY
from components.league.matchmaking import Matchup
from components.learning.checkpoints import WEIGHTS, get_policy_tensors, get_tensor_prefix
from components.learning.device_iteration import LearnerMetrics
from components.learning.learner import SelfPlayLearner
from components.ray_internals import get_learner_actors, kill_learners
from components.rollout.episode_statistics import RolloutMetrics
from components.training_clock import TRAINING_CLOCK, measure_pauses
from footsiesgym.errors import InputError
from models.tensor_files import Tensors

MAX_CONSECUTIVE_FAILURES = 3
logger = logging.getLogger(__name__)


class DivergedError(InputError):
    """The loss is no longer finite."""


class LearnersLostError(RuntimeError):
    """A learner died, or the fragments that it was to fetch did."""


class FaultTolerantLearnerGroup:
    """Calls all learners together.

    Args:
        group: RLlib's `LearnerGroup`.
        rebuild: builds its replacement.
    """

    def __init__(self, group: Any, rebuild: Callable[[], Any]) -> None:
        self._group = group
        self._rebuild = rebuild
        self._failure_count = 0
        # What replacements start from: the latest weights, and the last exported optimizer state.
        self._backup: Tensors = {}
        self._has_device_env = False
        self._ranks_needing_matchups: Sequence[int] = ()

    def get_weights(self) -> dict[str, dict[str, np.ndarray]]:
        """Return each policy's latest weights. They are valid until the next update."""
        weights = self._call_rank_zero(SelfPlayLearner.get_weight_arrays)
        for policy_id, arrays in weights.items() if self._group.is_remote else ():
            prefix = get_tensor_prefix(policy_id) + WEIGHTS
            self._backup |= {prefix + name: torch.tensor(array) for name, array in arrays.items()}
        return weights

    def update(
        self,
        fragments: Sequence[Any],
        progress: float,
        iteration: int,
        policy_id: str = FOCAL_POLICY,
    ) -> dict[str, float]:
        """Train a policy on its fragments, and return the metrics of `SelfPlayLearner.update`."""
        try:
            metrics, *_ = self._call(
                lambda learner: learner.update(
                    policy_id=policy_id, fragments=fragments, progress=progress, iteration=iteration
                )
            )
        except LearnersLostError as error:
            self._replace_learners(error)
            return {}
        self._failure_count = 0
        _check_finite(metrics)
        return metrics

    def start_device_env(self) -> str | None:
        """Give each learner its envs. Return the reason if the device env is unusable."""
        reasons = self._call(SelfPlayLearner.start_device_env)
        self._has_device_env, self._ranks_needing_matchups = not any(reasons), range(len(reasons))
        return next(filter(None, reasons), None)

    def run_device_iteration(
        self,
        iteration: int,
        progress: Mapping[str, float],
        sample_matchups: Callable[[int], Sequence[Matchup]],
    ) -> tuple[list[RolloutMetrics], LearnerMetrics]:
        """Run `DeviceIteration.run` on every learner. Both results are empty if one was lost.

        Args:
            sample_matchups: called with the rank of each learner that needs new matchups.
        """
        if self._group.is_remote:
            self.get_weights()  # for the backup
        matchups = {rank: sample_matchups(rank) for rank in self._ranks_needing_matchups}
        try:
            results = self._call(
                lambda learner: learner.run_device_iteration(iteration, progress, matchups)
            )
        except LearnersLostError as error:
            self._replace_learners(error)
            return [], {}
        self._failure_count = 0
        rollouts, learner_metrics = [rollout for rollout, _ in results], results[0][1]
        self._ranks_needing_matchups = [
            rollout.runner_index for rollout in rollouts if rollout.expired_matchups_id is not None
        ]
        for metrics in learner_metrics.values():
            _check_finite(metrics)
        return rollouts, learner_metrics

    def export_tensors(self) -> Tensors:
        """Return the tensors of a `Checkpoint`."""
        tensors = self._call_rank_zero(SelfPlayLearner.export_tensors)
        self._backup = dict(tensors)
        return tensors

    def import_tensors(self, tensors: Tensors) -> None:
        """Load the result of `export_tensors` into every learner."""
        self._backup = dict(tensors)
        self._call(lambda learner: learner.import_tensors(tensors))

    def restart(self, policy_id: str, weights: Tensors) -> None:
        """Give one policy these weights, and reset its optimizer."""
        tensors = {
            get_tensor_prefix(policy_id) + WEIGHTS + name: part for name, part in weights.items()
        }
        for key in get_policy_tensors(self._backup, policy_id):
            del self._backup[get_tensor_prefix(policy_id) + key]
        self._backup |= tensors
        try:
            self._call(lambda learner: learner.import_tensors(tensors))
        except LearnersLostError as error:
            self._replace_learners(error)

    def _call_rank_zero(self, function: Callable[[SelfPlayLearner], Any]) -> Any:
        while True:
            try:
                return self._call(function, only_rank_zero=True)[0]
            except LearnersLostError as error:
                self._replace_learners(error)

    def _call(
        self, function: Callable[[SelfPlayLearner], Any], only_rank_zero: bool = False
    ) -> Any:
        if self._group.is_local:
            return [result.get() for result in self._group.foreach_learner(function)]
        # RLlib's own call would wait for all, though the others wait for one that has failed.
        actors = get_learner_actors(self._group)[: 1 if only_rank_zero else None]
        try:
            replies = ray.get(
                [actor.apply.remote(partial(measure_pauses, function)) for actor in actors]
            )
        except RayError as error:
            if _is_worker_failure(error):
                raise LearnersLostError(f"The learners failed: {error}") from None
            raise
        TRAINING_CLOCK.exclude_seconds(max(paused_seconds for _, paused_seconds in replies))
        return [result for result, _ in replies]

    def _replace_learners(self, error: LearnersLostError) -> None:
        self._failure_count += 1
        if self._failure_count > MAX_CONSECUTIVE_FAILURES:
            raise error
        logger.warning("A learner was lost. All are started again, as soon as there is room.")
        kill_learners(self._group)
        self._group = self._rebuild()
        if self._backup:
            self.import_tensors(self._backup)
        if self._has_device_env and (reason := self.start_device_env()):
            raise RuntimeError(
                f"The new learners cannot use the game's GPU version, because {reason}."
            )


def _check_finite(metrics: Mapping[str, float]) -> None:
    if not all(map(math.isfinite, metrics.values())):
        raise DivergedError(
            "The loss is no longer finite. The last checkpoint and all snapshots are unharmed. "
            "Check the game's observations and rewards, or train under a new name with a lower "
            "algorithm.lr and start_from set to this run."
        )


def _is_worker_failure(error: RayError) -> bool:
    """Whether a process or machine was lost, as opposed to an error in the code."""
    cause = getattr(error, "cause", error)
    lost = (RayActorError, ObjectLostError, OutOfMemoryError, torch.distributed.DistError)
    # Gloo reports a dead peer as a plain RuntimeError, which names its own source file.
    return isinstance(cause, lost) or "gloo/transport" in str(cause)
