"""Tests the commands through their command-line interfaces."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from components.learning.checkpoints import load_latest_checkpoint
from components.module_repository import ModuleRepository
from components.rollout.collector import RolloutCollector
from components.storage.run_directory import RunDirectory
from experimentation import cli, evaluate, train
from testing.support.helpers import (
    FOOTSIES,
    REPOSITORY,
    create_run_directory,
    create_untrained_agent,
    run_command,
    run_subprocess,
)


def train_debug(name, *overrides):
    return run_command(train.main, "--experiment-name", name, "--debug", *overrides)


def test_train_writes_config_agents_and_curves_and_prints_results(results_directory, capsys):
    overrides = (
        "logging.snapshot_seconds=0",
        "logging.evaluation_seconds=0",
        "logging.evaluation_games=2",
    )
    assert train_debug("[red]first", "stop.env_steps=3072", *overrides) == 0

    directory, output = results_directory / "[red]first", capsys.readouterr().out
    agent_paths = sorted((directory / "agents").glob("*.safetensors"))
    assert [ModuleRepository().get(path).origin["env_steps"] for path in agent_paths] == [
        1024,
        2048,
        3072,
    ]
    assert f"The agent is [red]first@3, in {agent_paths[-1]}" in output
    assert "steps/s" in output
    table = [line.split()[:2] for line in output.splitlines() if "%)" in line]
    assert table == [["[red]first@3", name] for name in ("random", "noop", "back", "cpu")]

    events = EventAccumulator(str(directory / "tensorboard")).Reload()
    rates = [events.Scalars(f"evaluation/cpu/{kind}_rate") for kind in ("win", "draw", "loss")]
    assert [event.step for event in rates[0]] == [1024, 2048, 3072]
    assert sum(series[-1].value for series in rates) == pytest.approx(1)
    stored = json.loads((directory / "result.json").read_text())
    assert stored["identity"] == ModuleRepository().get("[red]first").identity
    assert stored["tallies"]["cpu"]["wins"] == round(10 * rates[0][-1].value)
    tags = set(events.Tags()["scalars"])
    assert {"learner/entropy", "rounds/mean_steps", "rounds/mean_score", "events/specials"} <= tags
    assert events.Scalars("elo/over_random")[-1].value == pytest.approx(stored["rating"]["elo"])
    assert len(stored["rated_games"]) == 4 + 2
    assert not any(tag.startswith("training/cpu") for tag in tags)


def test_stored_config_reproduces_agent(results_directory):
    assert train_debug("first", "seed=3", "env.frame_skip=2", "logging.final_games=0") == 0
    stored = results_directory / "first/config.yaml"
    assert run_command(train.main, "--experiment-name", "again", "--config", stored) == 0
    assert ModuleRepository().get("again").identity == ModuleRepository().get("first").identity


def test_train_rejects_foreign_directory_without_modifying_it(results_directory, capsys):
    (results_directory / "taken").mkdir(parents=True)
    (results_directory / "taken/config.yaml").write_text("seed: 1")
    assert train_debug("taken") == 2
    assert "has no run's config.yaml" in capsys.readouterr().err
    assert [path.read_text() for path in (results_directory / "taken").iterdir()] == ["seed: 1"]


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        *(
            (name, "seed=0", "is a path")
            for name in ("../up", "/tmp/run", "a/b", "a\\b", "..", "~")
        ),
        ("a@1", "seed=0", "@ marks a snapshot"),
        ("a\nb", "seed=0", "printable"),
        ("", "seed=0", "1 to 200 bytes"),
        ("cpu", "seed=0", "scripted opponent"),
        ("fine", "algorithm.epoch=2", "Did you mean 'algorithm.epochs'"),
    ],
)
def test_train_rejects_bad_input_in_one_line_without_writing(
    tmp_path, capsys, name, override, message
):
    assert train_debug(name, override) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_train_saves_agent_and_checkpoint_on_stop_signal(results_directory, signum):
    command = [FOOTSIES, "train", "--experiment-name", "stopped", "--debug", "stop.env_steps=1e9"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if "steps/s" in line)
            process.send_signal(signum)
            assert "Stopped early" in process.communicate(timeout=60)[0]
        finally:
            process.kill()
    saved = load_latest_checkpoint(RunDirectory(results_directory / "stopped")).counters
    assert ModuleRepository().get("stopped").origin["env_steps"] == saved.env_steps > 0


def test_debug_run_stops_at_breakpoint_in_collector(tmp_path):
    commands = "b {}:{}\nc\np 'envs', self.driver.game.num_games\nclear 1\nc\nq\n"
    code = RolloutCollector.sample.__code__
    debugger = [sys.executable, "-m", "pdb", "-m", "experimentation.train"]
    process = run_subprocess(
        *debugger,
        *("--experiment-name", "paused", "--debug", "logging.final_games=0"),
        input=commands.format(code.co_filename, code.co_firstlineno + 2),
    )
    assert "('envs', 32)" in process.stdout
    assert "The agent is paused@1" in process.stdout


def test_footsies_command_is_not_shadowed_by_local_models_package(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/__init__.py").write_text("raise SystemExit('The wrong models package.')")
    shutil.copy(REPOSITORY / "testing/support/own_code.py", tmp_path)
    (tmp_path / "length.txt").write_text("3")
    overrides = (
        "env=own_code.py:FromFile",
        "algorithm.games=8",
        "stop.env_steps=512",
        "logging.final_games=0",
        "resources.runners=1",
    )
    process = run_subprocess(
        FOOTSIES, "train", "--experiment-name", "custom", *overrides, cwd=tmp_path
    )
    assert "The agent is custom@1" in process.stdout, process.stderr

    shadowed = run_subprocess(sys.executable, "-m", "experimentation.agents", "list", cwd=tmp_path)
    assert shadowed.returncode == 2
    (line,) = shadowed.stderr.splitlines()
    assert f"{tmp_path}/models/__init__.py hides" in line
    assert "`footsies` command" in line


def test_help_and_config_errors_skip_heavy_imports():
    def trace_imports(*arguments):
        process = run_subprocess(sys.executable, "-X", "importtime", FOOTSIES, *arguments)
        return process, {line.split()[-1] for line in process.stderr.splitlines()}

    for command in cli.COMMANDS.keys() - {"server"}:
        process, modules = trace_imports(command, "--help")
        assert f"usage: footsies {command}" in process.stdout
        assert "numpy" not in modules
    process, modules = trace_imports("train", "--experiment-name", "run", "sede=1")
    assert "Did you mean 'seed'?" in process.stderr
    assert {"torch", "ray"} & modules == {"torch"}
    assert "evaluate" in run_subprocess(FOOTSIES).stdout


def test_evaluate_plays_every_pair_and_writes_json(results_directory, tmp_path, capsys):
    create_run_directory(results_directory, "slow")
    agent = create_untrained_agent(frame_skip=8)
    ModuleRepository().add("slow", agent)
    report = tmp_path / "report.json"
    assert run_command(evaluate.main, "noop", "slow", "back", "--games", 20, "--json", report) == 0

    document = json.loads(report.read_text())
    noop_slow, noop_back, slow_back = document["matches"]
    assert document["game"]["settings"]["frame_skip"] == 8
    assert [noop_slow[key] for key in ("a", "b", "wins", "losses")] == ["noop", "slow@1", 0, 20]
    assert [noop_back[key] for key in ("wins", "draws", "losses")] == [0, 20, 0]
    assert slow_back["a_identity"] == agent.identity
    assert "20 (100.0%)" in capsys.readouterr().out


def test_evaluate_writes_json_through_pipe_and_symlink(tmp_path):
    pipe, link = tmp_path / "pipe", tmp_path / "link"
    os.mkfifo(pipe)
    link.symlink_to(tmp_path / "target")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        for path in (pipe, link):
            assert run_command(evaluate.main, "cpu", "random", "--games", 2, "--json", path) == 0
        assert reader.read() == (tmp_path / "target").read_text()
    assert link.is_symlink()


def test_evaluate_plays_single_agent_against_scripted_opponents(tmp_path):
    assert run_command(evaluate.main, "cpu", "--games", 2, "--json", tmp_path / "out.json") == 0
    matches = json.loads((tmp_path / "out.json").read_text())["matches"]
    assert [match["b"] for match in matches] == ["random", "noop", "back"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["default", "quick"], "quick@1 has action_delay=0, but default@1 has action_delay=8"),
        (["default", "cpu", "--games", "0"], "--games must be at least 1"),
        (["default", "defualt"], "Did you mean 'default'"),
        (["default", "--json", "no/such/file.json"], "directory that exists"),
    ],
)
def test_evaluate_explains_bad_input(results_directory, capsys, arguments, message):
    for name, delay in [("default", 8), ("quick", 0)]:
        create_run_directory(results_directory, name)
        ModuleRepository().add(name, create_untrained_agent(action_delay=delay))
    assert run_command(evaluate.main, *arguments) == 2
    assert message in capsys.readouterr().err
