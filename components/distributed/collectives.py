"""The process group of data-parallel learners, and its collective operations.

Without a group, as for a single learner, each operation is the identity.
"""

import atexit
import contextlib
import contextvars
import dataclasses
import datetime
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import psutil
import ray
import torch
import torch.distributed as dist
from ray.train.backend import Backend, BackendConfig

from footsiesgym.utils.sockets import create_listener, format_address

# How long learners wait for a peer whose machine does not respond.
TIMEOUT = datetime.timedelta(minutes=5)
_is_isolated = contextvars.ContextVar("is_isolated", default=False)


@contextlib.contextmanager
def isolate() -> Iterator[None]:
    """Within this context, the learner acts as if it were the only one."""
    token = _is_isolated.set(True)
    try:
        yield
    finally:
        _is_isolated.reset(token)


def get_rank() -> int:
    """Return this learner's index."""
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of learners."""
    return dist.get_world_size() if dist.is_initialized() and not _is_isolated.get() else 1


def get_shard(fragments: Sequence[Any]) -> tuple[Sequence[Any], slice]:
    """Return the fragments that this learner fetches, and its slice of their contents.

    Learners get disjoint fragments as far as the numbers divide, and otherwise split common ones.
    """
    group_count = math.gcd(len(fragments), get_world_size())
    part, group = divmod(get_rank(), group_count)
    return fragments[group::group_count], slice(part, None, get_world_size() // group_count)


def all_gather(numbers: Sequence[int], device: torch.device) -> np.ndarray:
    """Return every learner's numbers, [learner, number]."""
    if get_world_size() == 1:
        return np.array([numbers])
    table = torch.zeros(get_world_size(), len(numbers), dtype=torch.int64, device=device)
    table[get_rank()] = torch.tensor(numbers)
    dist.all_reduce(table)
    return table.cpu().numpy()


def has_any_failed(has_failed: bool, device: torch.device) -> bool:
    """Return whether `has_failed` is True in any learner."""
    return bool(all_gather([has_failed], device).any())


def broadcast_from_rank_zero(tensors: Iterable[torch.Tensor]) -> None:
    """Overwrite `tensors` with the first learner's."""
    for tensor in tensors if get_world_size() > 1 else ():
        dist.broadcast(tensor, 0)


def all_reduce_sum(tensor: torch.Tensor) -> None:
    """Overwrite `tensor` with the sum of every learner's."""
    if get_world_size() > 1:
        dist.all_reduce(tensor)


@dataclasses.dataclass
class NodeAddressConfig(BackendConfig):
    """Selects `NodeAddressBackend`: with NCCL if `use_gpu`, and otherwise with Gloo."""

    use_gpu: bool

    @property
    def backend_cls(self) -> type:
        return NodeAddressBackend


class NodeAddressBackend(Backend):
    """Sets up torch.distributed on each Ray node's own address, which on a laptop is loopback.

    Learners on one machine rendezvous through a file. Ray Train's own backend always uses torch's
    TCP store, which listens on every interface and asks DNS for its peers' names.
    """

    def on_start(self, worker_group: Any, backend_config: NodeAddressConfig) -> None:
        if (size := len(worker_group)) == 1:
            return
        one_machine = len(set(worker_group.execute(ray.util.get_node_ip_address))) == 1
        url = worker_group.execute_single(
            0, _create_rendezvous_file if one_machine else _find_rendezvous_port
        )
        pending = [
            worker_group.execute_single_async(
                rank, _join_group, url, rank, size, backend_config.use_gpu
            )
            for rank in range(size)
        ]
        ray.get(pending)


def _create_rendezvous_file() -> str:
    directory = tempfile.mkdtemp(prefix="footsies-learners-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return f"file://{directory}/store"


def _find_rendezvous_port() -> str:
    host = ray.util.get_node_ip_address()
    with create_listener(host, 0) as free:
        return f"tcp://{format_address(host, free.getsockname()[1])}"


def _join_group(url: str, rank: int, size: int, use_gpu: bool) -> None:
    node_address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == node_address for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    backend = "nccl" if use_gpu else "gloo"
    dist.init_process_group(backend, url, TIMEOUT, world_size=size, rank=rank)
