"""Collects each training batch from the local env runner or from remote ones."""

import collections
import copy
import dataclasses
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from components.league.matchmaking import Matchup
from components.rollout.env_runner import BatchEnvRunner, SampleRequest
from components.rollout.episode_statistics import RolloutMetrics
from components.training_clock import TRAINING_CLOCK
from footsiesgym.errors import InputError
from footsiesgym.utils.threads import run_if_pending, submit_task

MAX_SECONDS_WITHOUT_RUNNERS = 600
MAX_CONSECUTIVE_FAILURES = 3  # per runner, without a fragment from any runner in between
POLL_SECONDS = 0.5
logger = logging.getLogger(__name__)


class SampleResult(NamedTuple):
    """One runner's response to a `SampleRequest`."""

    metrics: RolloutMetrics
    fragments: list[Any]  # one per policy, or their object references for remote learners
    paused_seconds: float = 0.0  # for which a remote runner was starting its game or compiling


class RunnerGroup(ABC):
    """The env runners with the given `indices`. Each keeps its matchups until it requests others.

    Attributes:
        runners_needing_matchups: the indices to pass to `set_matchups` before the next `collect`.
    """

    def __init__(self, indices: Iterable[int]) -> None:
        self.runners_needing_matchups = list(indices)
        self._matchups: dict[int, tuple[int, list[Any]]] = {}

    def set_matchups(
        self, runner_index: int, matchups_id: int, matchups: Sequence[Matchup]
    ) -> None:
        """Set the matchups of a runner that needs them. `matchups_id` must differ from its last."""
        self._matchups[runner_index] = matchups_id, [self._pack_value(matchups)]
        self.runners_needing_matchups.remove(runner_index)

    def collect(
        self, request: SampleRequest, should_stop: Callable[[], bool]
    ) -> list[SampleResult]:
        """Return one training batch, as a list of the runners' results.

        It has fewer results while runners are down under PPO, or if `should_stop` returns True.
        """
        results = self._gather_results(self._pack_value(request), should_stop)
        all_metrics = (result.metrics for result in results)
        expired = {
            metrics.runner_index
            for metrics in all_metrics
            if metrics.expired_matchups_id == self._matchups[metrics.runner_index][0]
        }
        self.runners_needing_matchups = sorted(expired)
        return results

    def stop(self) -> None:  # noqa: B027 - RLlib stops the runners themselves
        """Wait for any sampling in this process to end, so that the environments can be closed."""

    @abstractmethod
    def _pack_value(self, value: Any) -> Any:
        """Return `value` in the form in which requests carry it."""

    @abstractmethod
    def _gather_results(
        self, request: Any, should_stop: Callable[[], bool]
    ) -> list[SampleResult]: ...


class LocalRunnerGroup(RunnerGroup):
    """Samples synchronously from `runner`, in the driver process."""

    def __init__(self, runner: BatchEnvRunner) -> None:
        super().__init__([runner.worker_index])
        self._runner = runner

    def _pack_value(self, value: Any) -> Any:
        return value

    def _gather_results(self, request: Any, should_stop: Callable[[], bool]) -> list[SampleResult]:
        return self._sample_fragments(request, self._matchups[self._runner.worker_index])

    def _sample_fragments(
        self, request: SampleRequest, matchups: tuple[int, list[Any]]
    ) -> list[SampleResult]:
        metrics, *fragments = self._runner.sample_with(request, *matchups)
        return [SampleResult(metrics, fragments)]


class ThreadedRunnerGroup(LocalRunnerGroup):
    """Prefetches the next batch on one of the learner's threads, which then resumes learning."""

    def __init__(self, runner: BatchEnvRunner, thread_count: int) -> None:
        super().__init__(runner)
        self._thread_count = thread_count
        self._prefetch: tuple[Future[Any], Callable[[], list[SampleResult]]] | None = None

    def stop(self) -> None:
        if self._prefetch is not None:
            future, _ = self._prefetch
            if not future.cancel():
                future.exception()  # waits without raising
            self._prefetch = None

    def _gather_results(self, request: Any, should_stop: Callable[[], bool]) -> list[SampleResult]:
        request = copy.deepcopy(request)  # the learner updates the weights in place
        sample = partial(self._sample_fragments, request, self._matchups[self._runner.worker_index])
        results = sample() if self._prefetch is None else run_if_pending(*self._prefetch).result()
        # The next rollout overwrites the runner's buffers while these are trained on.
        ((metrics, fragments, _),) = results
        results = [SampleResult(metrics, [fragment.clone() for fragment in fragments])]
        self._prefetch = submit_task(sample, self._thread_count), sample
        return results


@dataclasses.dataclass(frozen=True)
class _PendingRequest:
    runner_index: int
    fragments: list[Any]


class RemoteRunnerGroup(RunnerGroup):
    """Samples from Ray actors, and tolerates their failure.

    Under PPO, each runner gets one request per batch, and the batch waits for all of them. Under
    APPO, each runner has a second request queued, so that it samples during the update, and a batch
    consists of the first results to arrive. In both cases the policy lag is bounded and no fragment
    is discarded.

    Args:
        actors: the `BatchEnvRunner` actors by runner index.
        policy_count: the number of trainable policies, and so of fragments per result.
        asynchronous: True for APPO.
        fetch_fragments: whether to fetch the fragments into this process.
    """

    def __init__(
        self,
        actors: Mapping[int, Any],
        policy_count: int,
        asynchronous: bool,
        fetch_fragments: bool,
    ) -> None:
        super().__init__(actors)
        self._actors, self._policy_count = actors, policy_count
        self._asynchronous = asynchronous
        self._fetch_fragments = fetch_fragments
        # Keyed by the object reference of the metrics, oldest first.
        self._pending_requests: dict[Any, _PendingRequest] = {}
        self._pings: dict[int, Any] = {}  # pending health checks of the failed runners
        self._failure_count = 0

    def _pack_value(self, value: Any) -> Any:
        return ray.put(value)

    def _gather_results(self, request: Any, should_stop: Callable[[], bool]) -> list[SampleResult]:
        self._request, start_time = request, time.monotonic()
        self._wait_for_any_runner(should_stop)
        self._submit_requests(2 if self._asynchronous else 1)
        results: list[SampleResult] = []
        while self._pending_requests and len(results) < len(self._actors):
            ready, _ = ray.wait(list(self._pending_requests), timeout=POLL_SECONDS)
            if not ready and should_stop():
                break
            results += filter(None, map(self._receive_result, ready))
            if self._asynchronous and len(results) < len(self._actors):
                self._submit_requests(1)
        # Under APPO, part of a runner's pause can have overlapped with earlier iterations.
        paused_seconds = max((result.paused_seconds for result in results), default=0.0)
        TRAINING_CLOCK.exclude_seconds(min(paused_seconds, time.monotonic() - start_time))
        # Sorted by runner index, so that a PPO run is deterministic.
        return sorted(results, key=lambda result: result.metrics.runner_index)

    def _submit_requests(self, queue_depth: int) -> None:
        queue_lengths = collections.Counter(
            pending.runner_index for pending in self._pending_requests.values()
        )
        for level in range(queue_depth):
            for runner_index, actor in self._actors.items():
                if queue_lengths[runner_index] <= level and runner_index not in self._pings:
                    method = actor.sample_remotely.options(num_returns=1 + self._policy_count)
                    metrics_ref, *fragments = method.remote(
                        self._request, *self._matchups[runner_index]
                    )
                    self._pending_requests[metrics_ref] = _PendingRequest(runner_index, fragments)

    def _receive_result(self, metrics_ref: Any) -> SampleResult | None:
        pending = self._pending_requests.pop(metrics_ref)
        try:
            fragments = ray.get(pending.fragments) if self._fetch_fragments else pending.fragments
            metrics, paused_seconds = ray.get(metrics_ref)
        except RayError as error:
            raise_application_error(error)
            self._record_failure(pending.runner_index, error)
            return None
        self._failure_count = 0
        return SampleResult(metrics, fragments, paused_seconds)

    def _record_failure(self, runner_index: int, error: RayError) -> None:
        if runner_index in self._pings:
            return
        self._failure_count += 1
        if self._failure_count > MAX_CONSECUTIVE_FAILURES * len(self._actors):
            raise RuntimeError(
                f"Runners died {self._failure_count} times without returning a fragment. The "
                f"game may be crashing its process or running out of memory. Ray reported: {error}"
            ) from None
        logger.warning("Runner %d failed. Ray will restart it when possible.", runner_index)
        self._send_ping(runner_index)

    def _wait_for_any_runner(self, should_stop: Callable[[], bool]) -> None:
        deadline = time.monotonic() + MAX_SECONDS_WITHOUT_RUNNERS
        self._restore_runners()
        while len(self._pings) == len(self._actors) and not should_stop():
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"No runner has been alive for {MAX_SECONDS_WITHOUT_RUNNERS} s. See Ray's "
                    "messages above for the cause, then resume the run."
                )
            time.sleep(POLL_SECONDS)
            self._restore_runners()

    def _restore_runners(self) -> None:
        for runner_index, ping in list(self._pings.items()):
            if not ray.wait([ping], timeout=0)[0]:
                continue
            try:
                ray.get(ping)
                del self._pings[runner_index]
            except RayError as error:
                raise_application_error(error)
                self._send_ping(runner_index)

    def _send_ping(self, runner_index: int) -> None:
        self._pings[runner_index] = self._actors[runner_index].ping.remote()


def raise_application_error(error: RayError) -> None:
    """Re-raise `error` if the worker's code raised it, since a retry would fail again.

    Returns normally if the worker process failed.
    """
    if isinstance(cause := getattr(error, "cause", None), InputError):  # needs no traceback
        raise InputError(str(cause)) from None
    if isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False):
        raise error
