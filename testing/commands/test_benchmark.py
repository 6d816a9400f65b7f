"""Smoke tests of the benchmark. No test asserts a speed."""

import argparse
import json
import os
import time
from pathlib import Path

import pytest

from components.module_repository import ModuleRepository
from experimentation import benchmark
from experimentation.benchmarks import league, strength
from models.agent_file import save_agent
from testing.support.helpers import create_untrained_agent, run_command

pytestmark = pytest.mark.fixed_ports


@pytest.mark.slow
def test_benchmark_measures_every_part(tmp_path):
    report = tmp_path / "speed.json"
    options = "--quick", "--hidden", 16, "--threads", 1
    outputs = "--json", report, "--plot", tmp_path / "a.svg"
    assert run_command(benchmark.main, *options, *outputs) == 0
    assert "Self-play PPO" in (tmp_path / "a.svg").read_text()
    tables = json.loads(report.read_text())
    trainers = [row["trainer"].split(",")[0] for row in tables["training"]]
    assert trainers[:3] == ["footsiesgym", "plain loop", "stock RLlib"]
    assert all(
        row["steps/s"] > 0 for part in ("training", "games", "other_games") for row in tables[part]
    )
    assert [row["client"] for row in tables["servers"]] == ["PettingZoo", "make_batch"]
    small_league, large_league, self_play, with_pool = tables["league"]
    assert small_league["case"].startswith("2 snapshots: 2 games")
    assert large_league["case"].startswith("4 snapshots: 12 games")
    assert (self_play["case"], with_pool["case"]) == ("latest", "league, 4 in the pool")
    for baseline, row in ((small_league, large_league), (self_play, with_pool)):
        assert row["ratio"] == pytest.approx(row[league.RATE_COLUMN] / baseline[league.RATE_COLUMN])
    assert [row["ratio"] > 0 for row in tables["threads"]] == [True] * 3
    assert [row["seed"] for row in tables["strength"]] == ["0"]
    assert tables["pools"][0]["served, steps/s"] > 0
    assert [row["ratio"] == 1 for row in tables["remote"]] == [True, False, True, False]
    assert tables["growth"][0]["multiple"] > 0
    assert tables["commands"][0]["seconds"] > 0
    mlp, lstm = (row["bytes a step"] for row in tables["limits"])
    # The recurrent state is sent once per seat, not once per step.
    assert lstm - mlp == pytest.approx(2 * 128 * 4 / 32, rel=0.2)
    assert all(row["value"] > 0 for row in tables["launch"] + tables["play"])


def test_strength_reports_first_snapshot_that_reaches_target(monkeypatch):
    weak, strong = create_untrained_agent(), ModuleRepository().get("champion")

    def write_snapshot_per_minute(root, *_):
        (directory := Path(root, "run", "agents")).mkdir(parents=True)
        start_time = time.time()
        for number, agent in enumerate([weak, strong, weak], start=1):
            agent.origin["env_steps"] = 1000 * number
            save_agent(agent, path := directory / f"{number:06d}.safetensors")
            os.utime(path, (start_time, start_time + 60 * number))

    monkeypatch.setattr(strength, "time_command", write_snapshot_per_minute)
    monkeypatch.setattr(strength, "EPISODE_COUNTS", {"random": 200, "noop": 10})
    (row,) = strength.measure(argparse.Namespace(quick=True, set=[]))
    assert row["minutes"] == pytest.approx(2, abs=0.1)
    assert (row["env steps"], row["share since"]) == (2000, 0.5)
