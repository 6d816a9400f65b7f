"""Counts the CPUs that this process may use."""

import contextlib
import math
import os
from pathlib import Path, PurePosixPath

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def count_usable_cpus() -> int:
    """Return the logical CPU count, limited by the CPU affinity and any cgroup quota.

    A fractional quota is rounded down, to no less than 1.
    """
    quotas = map(_read_cpu_quota, _list_cgroup_directories())
    return max(1, int(min([os.process_cpu_count() or 1, *quotas])))


def _list_cgroup_directories() -> list[Path]:
    """Return the directories of this process's CPU cgroup and its ancestors, which all limit it.

    In a container, the mount point may be the process's own cgroup, and the others do not exist.
    """
    directories: list[Path] = []
    with contextlib.suppress(OSError):  # only Linux has cgroups
        for line in os.fsdecode(CGROUP_MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):  # v2 lists no controllers
                mount_point = CGROUP_ROOT / "cpu" if controllers else CGROUP_ROOT
                path = PurePosixPath(name.lstrip("/"))
                directories += [mount_point / cgroup for cgroup in (path, *path.parents)]
    return directories


def _read_cpu_quota(directory: Path) -> float:
    """Return the quota of one cgroup in CPUs, or infinity if it has none."""
    for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, then v1
        with contextlib.suppress(OSError):
            quota, period = " ".join((directory / name).read_text() for name in file_names).split()
            return math.inf if quota in ("max", "-1") else int(quota) / int(period)
    return math.inf
