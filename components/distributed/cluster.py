"""Detects the available hardware: this machine, and the Ray cluster if one is configured."""

import contextlib
import re
import socket
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import psutil
import ray
import torch

from components.distributed.resources import Cluster, Hardware
from components.ray_internals import get_free_cpus, use_worker_directory
from footsiesgym.errors import InputError
from footsiesgym.utils.cpus import count_usable_cpus

CONNECT_TIMEOUT_SECONDS = 10
RELEASE_TIMEOUT_SECONDS = 5


def find_hardware(address: str | None) -> Hardware:
    """Return the available CPUs and GPUs, after joining the cluster at `address` if it is set."""
    cluster = None
    if address is not None:
        join_cluster(address)
        # The actors of a run that has just ended release their CPUs after a short delay.
        deadline = time.monotonic() + RELEASE_TIMEOUT_SECONDS
        total_resources = ray.cluster_resources()
        while sum((cpus_by_node := get_free_cpus()).values()) < total_resources.get("CPU", 0):
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
        cluster = Cluster(
            node_cpus=tuple(map(int, cpus_by_node.values())),
            cpus_here=int(cpus_by_node.get(ray.get_runtime_context().get_node_id(), 0)),
            gpus=int(ray.available_resources().get("GPU", 0)),
        )
    return Hardware(cores=count_usable_cores(), gpus=count_usable_gpus(), cluster=cluster)


def count_usable_gpus() -> int:
    """Return how many of this machine's GPUs both the driver and this build of torch support."""
    if not torch.cuda.is_available():
        return 0
    built_for = re.findall(r"sm_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(((int(major), int(minor)) for major, minor in built_for), default=(0, 0))
    capabilities = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return sum(capability >= oldest for capability in capabilities)


def join_cluster(address: str) -> None:
    """Connect to the cluster at `address` ("auto" or HOST:PORT), unless Ray is initialized.

    The cluster's network settings apply: nothing is restricted to loopback.
    """
    if ray.is_initialized():
        return
    try:
        if address != "auto":
            _check_reachable(address)
        with use_worker_directory():
            ray.init(address=address, logging_level="WARNING")
    except (OSError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {error}. Run this on one of its nodes, or "
            "set resources.address=null to train on this machine only."
        ) from None


@contextlib.contextmanager
def preserve_ray_state() -> Iterator[None]:
    """Shut Ray down on exit, unless it was already initialized on entry."""
    with contextlib.ExitStack() as cleanup:
        if not ray.is_initialized():
            cleanup.callback(ray.shutdown)
        yield


def count_usable_cores() -> int:
    """Return the physical core count, limited by the CPU affinity and any container quota."""
    physical_cores = psutil.cpu_count(logical=False) or 1
    return min(physical_cores, count_usable_cpus())


def _check_reachable(address: str) -> None:
    """Fail fast: Ray would retry an unreachable address for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if host is None or port is None:
        raise InputError(
            f"resources.address must be auto, or the head node's HOST:PORT, not {address!r}."
        )
    socket.create_connection((host, port), CONNECT_TIMEOUT_SECONDS).close()
