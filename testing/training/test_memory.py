"""A run's memory does not grow with its length."""

import sys

import pytest

from testing.support.helpers import run_subprocess

PROGRAM = """
import gc, psutil
from experimentation.training.preparation import lock_run, prepare_run
from experimentation.training.trainer import open_algorithm
from testing.support.helpers import create_plan

prepared = prepare_run("run", [
    "model.hidden=[128,128]", "algorithm.games=32", "algorithm.steps=8", "env.max_t=20",
    "self_play=pfsp", "self_play.freeze_steps=512", "stop.minutes=1000",
    "logging.checkpoint_seconds=1", "logging.evaluation_games=0",
], None, False)
with lock_run(prepared) as start, open_algorithm(prepared, create_plan(), start, ()) as algorithm:
    for _ in range(2):
        for _ in range(200):
            algorithm.train()
        gc.collect()
        print("rss", psutil.Process().memory_info().rss)
"""


@pytest.mark.slow
def test_process_memory_stays_constant_during_training():
    """Runs in a new process, since memory that earlier tests freed would absorb a leak."""
    process = run_subprocess(sys.executable, "-c", PROGRAM)
    assert process.returncode == 0, process.stderr
    warm, final = (int(line[4:]) for line in process.stdout.splitlines() if line.startswith("rss "))
    # Retaining the last 200 iterations' fragments, or their 100 snapshots, would take over 10 MB.
    assert final - warm < 5_000_000
