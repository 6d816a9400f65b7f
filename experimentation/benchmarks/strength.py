"""The training time until an agent beats both `random` and `noop`."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from components.matches import play_matches
from components.module_repository import ModuleRepository
from experimentation.benchmarks.timing import Rows, time_command
from models.agent import Agent, ScriptedAgent

TITLE = "A run, from its launch until a snapshot wins 95% against both random and noop"
TARGET_WIN_RATE = 0.95
EPISODE_COUNTS = {"random": 5000, "noop": 200}  # a draw with noop takes 4,000 steps
SNAPSHOT_SECONDS = 5


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each seed. Its values are None if no snapshot reaches the target."""
    return [_measure_run(seed, options) for seed in range(1 if options.quick else 3)]


def _measure_run(seed: int, options: argparse.Namespace) -> dict[str, Any]:
    overrides = [f"seed={seed}", f"logging.snapshot_seconds={SNAPSHOT_SECONDS}", *options.set]
    if options.quick:
        overrides += ["stop.env_steps=1", "algorithm.games=16", "logging.final_games=0"]
    with tempfile.TemporaryDirectory() as root:
        launch_time = time.time()
        time_command(root, "train", "--experiment-name", "run", *overrides)
        files = sorted(Path(root, "run", "agents").glob("*.safetensors"))
        minutes = [(file.stat().st_mtime - launch_time) / 60 for file in files]
        agents = [ModuleRepository().get(str(file)) for file in files]
    passes = [_reaches_target(agent) for agent in agents]
    row: dict[str, Any] = {
        "seed": str(seed),
        **dict.fromkeys(["minutes", "env steps", "share since"]),
    }
    if any(passes):
        first_index = passes.index(True)
        row["minutes"] = minutes[first_index]
        row["env steps"] = agents[first_index].origin["env_steps"]
        row["share since"] = sum(passes) / len(passes[first_index:])
    return row


def _reaches_target(agent: Agent) -> bool:
    return all(
        play_matches([(agent, ScriptedAgent(name, agent.spec))], episode_count, 0)[0].tally.wins
        >= TARGET_WIN_RATE * episode_count
        for name, episode_count in EPISODE_COUNTS.items()
    )
