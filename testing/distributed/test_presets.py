"""End-to-end tests of the two league presets."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from components.learning.checkpoints import load_latest_checkpoint
from components.storage.run_directory import RunDirectory
from experimentation import evaluate, train
from footsiesgym.utils.processes import wait_until
from testing.support.helpers import (
    FOOTSIES,
    REPOSITORY,
    find_server_ports,
    run_command,
    run_subprocess,
    wait_until_exited,
)

pytestmark = pytest.mark.fixed_ports

SMALL_RUN = [
    *("model.hidden=[8]", "algorithm.games=32", "resources.threads=1", "env.max_t=30"),
    *("self_play.freeze_steps=4000", "self_play.exploiter_steps=6000"),
    *("logging.evaluation_games=1", "logging.evaluation_seconds=0", "logging.final_games=1"),
    "logging.checkpoint_seconds=0",
]


@pytest.mark.parametrize(
    ("algorithm", "uses_server_script"),
    [("appo", False), pytest.param("ppo", True, marks=pytest.mark.slow)],
)
def test_league_preset_trains_resumes_after_kill_and_is_evaluated(
    algorithm, uses_server_script, results_directory, tmp_path, request, monkeypatch
):
    arguments = ["--experiment-name", "my-run"]
    if uses_server_script:
        monkeypatch.setenv("PATH", f"{Path(FOOTSIES).parent}:{os.environ['PATH']}")
        request.addfinalizer(lambda: run_subprocess(REPOSITORY / "scripts/stop_local_servers.sh"))
        output = run_subprocess(
            REPOSITORY / "scripts/start_local_linux_servers.sh", "2", "1"
        ).stdout
        arguments = shlex.split(output.split("footsies train")[1].splitlines()[0])
    command = [FOOTSIES, "train", *arguments, f"experiment=footsies_{algorithm}_league", *SMALL_RUN]
    directory = RunDirectory(results_directory / "my-run")
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline()
            assert process.stdout.readline().startswith(
                f"{algorithm.upper()} with mlp: 2 runners, 1 ev"
            )
            next(line for line in process.stdout if "with random at 0" in line)
            assert wait_until(
                lambda: list(directory.exploiters_directory.agents_directory.glob("000003.*")), 120
            )
            servers = find_server_ports(process)
        finally:
            process.kill()
    assert sorted(port // 10_000 for port in servers) == ([] if uses_server_script else [4, 5, 5])
    assert wait_until_exited(servers.values())

    checkpoint = load_latest_checkpoint(directory)
    resumed = run_subprocess(*command, f"stop.env_steps={checkpoint.counters.env_steps + 8000}")
    assert "Resuming my-run" in resumed.stdout, resumed.stderr
    assert "with random at 0." in resumed.stdout, resumed.stderr
    pool = load_latest_checkpoint(directory).league.pool
    assert pool[: len(checkpoint.league.pool)] == checkpoint.league.pool != pool
    tags = set(EventAccumulator(str(directory.tensorboard_directory)).Reload().Tags()["scalars"])
    assert {"elo/over_random", "evaluation/cpu/win_rate", "training/exploiters/win_rate"} <= tags

    arguments = "my-run@1", "my-run", "my-run/exploiters@1", "cpu", "--games", 4
    assert run_command(evaluate.main, *arguments, "--json", tmp_path / "tournament.json") == 0
    assert len(json.loads((tmp_path / "tournament.json").read_text())["ratings"]) == 4


@pytest.mark.parametrize("algorithm", ["appo", "ppo"])
def test_league_preset_runs_in_one_process_with_debug(algorithm, capsys):
    preset = f"experiment=footsies_{algorithm}_league", "logging.final_games=0"
    assert run_command(train.main, "--experiment-name", "small", "--debug", *preset) == 0
    assert f"{algorithm.upper()} with mlp: one process" in capsys.readouterr().out
    assert run_command(evaluate.main, "small@all", "--games", 2) == 0
