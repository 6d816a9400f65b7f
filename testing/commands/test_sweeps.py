"""Tests sweeps with Ray Tune."""

import json
import os
import signal
import subprocess

import pytest
import yaml

from components.learning.checkpoints import load_latest_checkpoint
from components.module_repository import FootsiesModuleSpec, ModuleRepository
from components.storage.run_directory import RunDirectory
from experimentation import train
from experimentation.config import read_overrides
from experimentation.training.search_space import SearchSpace
from footsiesgym import InputError
from testing.support.helpers import FOOTSIES, ONE_THREAD, run_command

SMALL_OVERRIDES = ["model.hidden=[8]", "algorithm.games=16", "logging.final_games=4"]
SPACE = """
tune:
  samples: 50
  space:
    algorithm.lr: {loguniform: [1.0e-4, 1.0e-2]}
    algorithm:
      epochs: {randint: [1, 2]}
    model.hidden: {choice: [[8], [4, 4]]}
"""


def run_sweep(*arguments):
    return run_command(train.main, "--experiment-name", "sweep", "--tune", *arguments)


def test_search_space_combines_file_and_value_lists(tmp_path):
    (tmp_path / "space.yaml").write_text(SPACE)
    overrides = read_overrides(
        ["seed=1,2", "stop.minutes=1"], tmp_path / "space.yaml", allow_sweep=True
    )
    space, remaining = SearchSpace.split_overrides(overrides)
    trials = space.sample_trials()
    assert (remaining, trials) == ([("stop.minutes", 1)], space.sample_trials())
    assert [trial["seed"] for trial in trials] == [1, 2] * 50
    assert {trial["algorithm.epochs"] for trial in trials} == {1, 2}
    assert {tuple(trial["model.hidden"]) for trial in trials} == {(8,), (4, 4)}
    assert 35 < sum(1e-4 <= trial["algorithm.lr"] < 1e-3 for trial in trials) < 65


def test_search_space_never_executes_values():
    values = [{"eval": "1 / 0"}]
    assert SearchSpace(space={"env.kwargs": {"grid": values}}).sample_trials() == [
        {"env.kwargs": values[0]}
    ]


@pytest.mark.slow
def test_sweep_trials_are_standalone_runs_and_can_be_extended(results_directory, capsys):
    assert run_sweep(*SMALL_OVERRIDES, "seed=3", "stop.env_steps=1024", "algorithm=ppo,appo") == 0
    table = [line.split() for line in capsys.readouterr().out.splitlines() if "algorithm=" in line]
    assert [row[:2] for row in table] == [
        ["trial-001", "algorithm=ppo"],
        ["trial-002", "algorithm=appo"],
    ]
    config = results_directory / "sweep/trial-002/config.yaml"
    assert yaml.safe_load(config.read_text())["algorithm"]["name"] == "appo"
    assert (
        run_command(train.main, "--experiment-name", "alone", "--config", config, *ONE_THREAD) == 0
    )
    trial = ModuleRepository().get("sweep/trial-002")
    by_spec = ModuleRepository().get(FootsiesModuleSpec("x", "sweep", "trial-002"))
    assert trial.identity == by_spec.identity == ModuleRepository().get("alone").identity
    assert trial.origin["run"] == "sweep/trial-002"
    assert trial.name == "sweep/trial-002@1"
    with pytest.raises(InputError, match="Name a trial: sweep/trial-001"):
        ModuleRepository().get("sweep")

    for arguments in (["seed=4"], ["algorithm=appo,ppo"]):
        assert run_sweep(*arguments) == 2
        assert "exists, with" in capsys.readouterr().err
    assert run_command(train.main, "--experiment-name", "sweep") == 2
    assert "Add --tune" in capsys.readouterr().err
    result_file = results_directory / "sweep/trial-002/result.json"
    result_file.unlink()  # as if killed during the final evaluation
    assert run_sweep() == 0
    assert "1 of 2 trials to go" in capsys.readouterr().out
    assert json.loads(result_file.read_text())["identity"] == trial.identity
    assert run_sweep("stop.env_steps=1536", "resources.runners=1") == 0
    result = json.loads((results_directory / "sweep/trial-001/result.json").read_text())
    assert result["env_steps"] == 1536
    assert result["identity"] == ModuleRepository().get("sweep/trial-001@2").identity


def test_sweep_continues_after_failed_trial(results_directory, capsys):
    assert run_sweep("env=aim", "env.fail_after=3,-1", "stop.env_steps=1") == 2
    assert "These trials failed, as shown above: trial-001." in capsys.readouterr().err
    assert ModuleRepository().get("sweep/trial-002").origin["env_steps"] == 1024


@pytest.mark.slow
def test_sweep_saves_running_trials_on_sigterm(results_directory):
    command = [
        FOOTSIES,
        "train",
        "--experiment-name",
        "sweep",
        "--tune",
        "seed=1,2,3,4,5",
        *SMALL_OVERRIDES,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, process_group=0, **pipes) as process:
        try:
            name = next(line for line in process.stdout if "M steps" in line).split()[0]
            os.killpg(process.pid, signal.SIGTERM)
            output, _ = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, "unfinished" in output, "Failed" in output) == (0, True, False)
    saved = load_latest_checkpoint(
        RunDirectory(results_directory / "sweep" / name)
    ).counters.env_steps
    assert ModuleRepository().get(f"sweep/{name}").origin["env_steps"] == saved > 0


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "needs settings to vary"),
        ("algorithm.lr=0.1,7", "trial-002: algorithm.lr must be"),
        ("algorithm.lrr=0.1,0.2", "Did you mean 'algorithm.lr'"),
        ("tune.space.seed=3", "tune.space.seed must be one of grid"),
        ("tune.space.seed.gird=[1]", "must be one of grid"),
        ("tune.space.seed.grid=[]", "at least one"),
        ("tune.space.algorithm.lr.loguniform=[0,1]", "above 0"),
        ("tune.sample=2", "Did you mean 'tune.samples'"),
        (f"tune.space.seed.grid={list(range(1001))}", "at most 1,000 trials"),
    ],
    ids=lambda text: text[:30],
)
def test_sweep_rejects_bad_space_in_one_line_without_writing(
    results_directory, capsys, override, message
):
    assert run_sweep(override) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not results_directory.exists()
