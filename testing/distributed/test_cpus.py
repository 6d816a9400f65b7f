"""The CPU count under cgroup quotas, as the engine and the trainer see it."""

import os

import psutil
import pytest

from components.distributed.cluster import count_usable_cores
from footsiesgym import make_batch
from footsiesgym.utils import cpus

V1_MEMBERSHIP = "5:memory:/other\n4:cpu,cpuacct:/docker/abc\n3:cpuset:/other\n"
V1_PERIOD = {"cpu/cpu.cfs_period_us": "50000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 8),
        ("0::/\n", {}, 8),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 8),
        ("0::/\n", {"cpu.max": "350000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "1600000 100000\n"}, 8),
        ("0::/a/b\n", {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 2),
        ("0::/a/b\n", {"c/cpu.max": "200000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 4),
        (V1_MEMBERSHIP, V1_PERIOD | {"cpu/cpu.cfs_quota_us": "150000\n"}, 3),
        (V1_MEMBERSHIP, V1_PERIOD | {"cpu/cpu.cfs_quota_us": "-1\n"}, 8),
    ],
)
def test_engine_and_trainer_respect_cgroup_quota(
    tmp_path, monkeypatch, membership, files, expected
):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cpus, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpus, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 6)

    assert len(make_batch("footsies", 16 * 1024, threads=None)._shards) == expected
    assert count_usable_cores() == min(expected, 6)
