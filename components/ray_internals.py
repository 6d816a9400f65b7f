"""All uses of Ray's private APIs. test_ray.py fails when Ray changes one of them."""

import contextlib
import functools
import logging
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import auto_init_hook, ray_constants, ray_process_reaper, services, worker
from ray._private.node import Node
from ray._private.state import available_resources_per_node
from ray.rllib.core.learner import learner_group

from footsiesgym.utils.paths import ROOT
from footsiesgym.utils.plugins import ADDED_DIRECTORIES

LOCAL_ENVIRONMENT = {
    # With this disabled, Ray uses loopback as the node's address, and binds no other interface.
    ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Task events are only recorded for the dashboard, which is not started.
    "RAY_task_events_report_interval_ms": "0",
}

# RLlib warns about its own use of RLModuleConfig and of its default API stack, and Tune reports a
# game's first compilation as a slow actor.
logging.getLogger("ray.tune.trainable.trainable").addFilter(
    lambda record: "Trainable.setup took" not in record.getMessage()
)
logging.getLogger("ray._common.deprecation").addFilter(
    lambda record: "RLModuleConfig" not in record.getMessage()
)
logging.getLogger("ray.rllib.algorithms.algorithm_config").addFilter(
    lambda record: "on the new API stack!" not in record.getMessage()
)


def start_ray(**options: Any) -> None:
    """Start a local Ray instance that listens on loopback only, and contacts no other host.

    A plain `ray.init()` listens on every interface, and its API server queries cloud metadata
    addresses, even with the dashboard and usage statistics disabled. Does nothing if Ray is already
    initialized. `options` are passed to `ray.init`.
    """
    if ray.is_initialized():
        return
    with loopback_only(), use_worker_directory(), _use_separate_process_group():
        ray.init(address="local", include_dashboard=False, logging_level="WARNING", **options)


# Many of the methods that we inherit from RLlib use Ray's API, which calls a plain `ray.init()`
# through this reference if Ray is not running.
auto_init_hook.ray = types.SimpleNamespace(is_initialized=ray.is_initialized, init=start_ray)


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Restrict any Ray node started in this context to loopback, without an API server."""
    with (
        mock.patch.dict(os.environ, LOCAL_ENVIRONMENT),  # for the processes that Ray starts
        _use_loopback_address(),
        mock.patch.object(Node, "start_api_server", autospec=True),
    ):
        yield


def use_worker_directory() -> contextlib.AbstractContextManager[None]:
    """Return a context in which to start or join Ray, with a working directory safe to import.

    Ray prepends the working directory to its workers' import path. If the driver does not import
    from it, the workers must not either: it could contain a user's `models` package.
    """
    working_directory = Path.cwd().resolve()
    import_directories = (
        Path(entry).resolve() for entry in sys.path if entry not in ADDED_DIRECTORIES
    )
    return contextlib.chdir(working_directory if working_directory in import_directories else ROOT)


def get_free_cpus() -> dict[str, float]:
    """Return the available CPUs of each live cluster node, by node id."""
    return {
        node_id: resources.get("CPU", 0)
        for node_id, resources in available_resources_per_node().items()
    }


@contextlib.contextmanager
def silence_tune() -> Iterator[None]:
    """Suppress Tune's start banner, and its warnings about the log files that are disabled."""
    analysis_logger = logging.getLogger("ray.tune.analysis.experiment_analysis")
    with (
        mock.patch("ray.tune.experimental.output.TuneTerminalReporter.experiment_started"),
        mock.patch.object(analysis_logger, "disabled", True),
    ):
        yield


def resolve_reference(value: Any) -> Any:
    """Return `ray.get(value)` if `value` is an object reference, or else `value`."""
    return ray.get(value) if isinstance(value, ray.ObjectRef) else value


@contextlib.contextmanager
def without_object_store() -> Iterator[None]:
    """Make `ray.put` the identity function while RLlib sets up or restores its small state.

    RLlib calls `ray.put` even without remote runners, which would start Ray. With remote runners,
    Ray then warns that they might not restart. If Ray is not running, RLlib also finds its own
    address by opening a socket to a public one, which this prevents.
    """
    address_context = contextlib.nullcontext() if ray.is_initialized() else _use_loopback_address()
    with mock.patch.object(ray, "put", lambda value: value), address_context:
        yield


def skip_runner_sync(config: Any) -> None:
    """Disable RLlib's runner sync in `config`: requests carry weights, and no connectors exist."""
    config._dont_auto_sync_env_runner_states = True
    config.merge_env_runner_states = config.broadcast_env_runner_states = False


def get_runner_actors(group: Any) -> dict[int, Any]:
    """Return an `EnvRunnerGroup`'s actors by index. RLlib's API can only wait for all, or poll."""
    return dict(group._worker_manager.actors())


def get_learner_actors(group: Any) -> list[Any]:
    """Return a remote `LearnerGroup`'s actors, in rank order."""
    return list(group._workers)


def kill_learners(group: Any) -> None:
    """Kill a `LearnerGroup`'s actors, which may be blocked on a dead peer and unable to exit."""
    group._backend_executor.shutdown(graceful_termination=False)


def use_learner_backend(backend: Any) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which new remote learners use `backend`, a Ray Train backend config."""
    return mock.patch.object(learner_group, "_get_backend_config", return_value=backend)


class NoDDPMixin:
    """Keeps a `TorchLearner` from wrapping its modules in `DistributedDataParallel`.

    Ours reduces its own gradients. DDP would also keep autograd nodes of the default stream alive,
    which prevents the capture of a CUDA graph.
    """

    def _make_modules_ddp_if_necessary(self) -> None:
        pass


class NoLogDirectoryMixin:
    """Prevents an `Algorithm` from creating an empty log directory in ~/ray_results."""

    _storage: Any

    def _setup_logdir(self) -> None:
        if self._storage:  # a Tune trial, which has its own directory
            super()._setup_logdir()  # type: ignore[misc]
        else:
            self._logdir = str(Path.cwd())


@contextlib.contextmanager
def _use_separate_process_group() -> Iterator[None]:
    """On Linux, start Ray's processes in a group of their own, which is killed with this process.

    `timeout` and job schedulers signal a whole group, but Ray must outlive the trainer's final
    checkpoint. On Linux, Ray relies on the parent-death signal, which misses the raylet's agents:
    they would retry their connection to the GCS for a minute. So this adds the reaper that Ray
    uses on macOS, which kills its group when its standard input closes.
    """
    if sys.platform != "linux":
        yield
        return
    with _use_process_group(0):
        reaper = services.start_ray_process(
            [sys.executable, "-I", ray_process_reaper.__file__],
            ray_constants.PROCESS_TYPE_REAPER,
            fate_share=False,
            pipe_stdin=True,
        )
    try:
        with _use_process_group(reaper.process.pid):
            yield
    finally:
        if (node := worker._global_node) is None:  # Ray did not start
            reaper.process.communicate()
        else:
            node.all_processes[ray_constants.PROCESS_TYPE_REAPER] = [reaper]  # for `ray.shutdown`


def _use_process_group(group_id: int) -> contextlib.AbstractContextManager[Any]:
    popen = functools.partial(services.ConsolePopen, process_group=group_id)
    return mock.patch.object(services, "ConsolePopen", popen)


def _use_loopback_address() -> Any:
    return mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)
