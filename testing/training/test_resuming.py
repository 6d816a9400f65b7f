"""Resuming a run, and recovery from crashes and corrupt files."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from callbacks.tensorboard_log import TensorBoardCallback
from components.algorithm import SelfPlayConfig
from components.evaluation.evaluator import Evaluator
from components.learning.checkpoints import load_latest_checkpoint, save_checkpoint
from components.module_repository import ModuleRepository
from components.rollout.env_runner import SampleRequest
from components.storage.run_directory import RunDirectory, list_file_numbers
from experimentation import config, train
from testing.support.helpers import (
    DATA,
    FOOTSIES,
    ONE_THREAD,
    create_run_directory,
    create_small_config,
    create_untrained_agent,
    run_command,
)

NO_PREPROCESSING = "model.mirror=false model.magnify=false model.pending_actions=false"
SMALL_RUN = [
    "self_play=latest",
    "model.hidden=[16]",
    "algorithm.games=32",
    *ONE_THREAD,
    "logging.final_games=0",
]
SAVE_ALWAYS = ["logging.checkpoint_seconds=0", "logging.snapshot_seconds=0"]


def train_run(*arguments, name="run"):
    return run_command(train.main, "--experiment-name", name, *arguments)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.path.rglob("[!.]*") if path.is_file()}


@pytest.fixture
def run(results_directory):
    """Return the directory of a run that has finished after two iterations."""
    assert train_run(*SMALL_RUN, *SAVE_ALWAYS, "stop.env_steps=2048") == 0
    return RunDirectory(results_directory / "run")


def test_restored_learner_makes_same_update_as_original(results_directory):
    original, restored = (
        SelfPlayConfig().for_run(create_small_config()).build_algo() for _ in range(2)
    )
    for _ in range(3):
        original.train()
    directory = create_run_directory(results_directory, "saved")
    save_checkpoint(directory, original.checkpoint())
    restored.resume(load_latest_checkpoint(directory))

    fragments = original.env_runner.sample()
    for algorithm in (original, restored):
        algorithm.learners.update(fragments, progress=0, iteration=algorithm.iteration)
    expected, actual = original.checkpoint().tensors, restored.checkpoint().tensors
    assert len(expected) == 4 * 4  # each of four weights, and Adam's three fields for it
    assert all(torch.equal(expected[key], actual[key]) for key in expected)


def test_extended_run_continues_counters_and_keeps_schedule_horizon():
    def build_with_limit(steps):
        settings = create_small_config(
            f"stop.env_steps={steps}", "algorithm.lr=0.004", "algorithm.lr_decay_to=0.5"
        )
        return SelfPlayConfig().for_run(settings).build_algo()

    first, extended = build_with_limit(2048), build_with_limit(4096)
    seconds = first.train()["seconds"]
    extended.resume(first.checkpoint())
    results = [extended.train() for _ in range(3)]

    assert [r["training_iteration"] for r in results] == [2, 3, 4]
    assert [r["num_env_steps_sampled_lifetime"] for r in results] == [2048, 3072, 4096]
    assert [r["learners"]["focal_policy"]["lr"] for r in results] == pytest.approx(
        [0.003, 0.002, 0.002]
    )
    assert [r["done"] for r in results] == [False, False, True]
    assert results[0]["seconds"] >= seconds + results[0]["seconds_since_launch"]


def test_resumed_runner_uses_new_rng_state():
    def sample_first_actions(iteration):
        algorithm = SelfPlayConfig().for_run(create_small_config()).build_algo()
        request = SampleRequest(algorithm.learners.get_weights(), iteration)
        matchups = algorithm.league.sample_matchups(None)
        _, fragment = algorithm.env_runner.sample_with(request, 0, [matchups])
        return fragment.columns["actions"][:40].tolist()

    assert sample_first_actions(5) == sample_first_actions(5) != sample_first_actions(0)


def test_resuming_is_repeatable_and_prunes_checkpoints_but_no_agents(
    run, results_directory, capsys
):
    shutil.copytree(run.path, results_directory / "copy")
    for name in ("run", "copy"):
        assert train_run("stop.env_steps=6144", name=name) == 0
    assert "Resuming run after 2,048 steps" in capsys.readouterr().out
    assert ModuleRepository().get("run").identity == ModuleRepository().get("copy").identity
    steps = [ModuleRepository().get(f"run@{n}").origin["env_steps"] for n in range(1, 7)]
    assert steps == [1024 * n for n in range(1, 7)]
    assert list_file_numbers(run.checkpoints_directory) == [5, 6, 7]
    assert yaml.safe_load(run.config_file.read_text())["stop"]["env_steps"] == 6144


def test_sparring_resumes_repeatably_with_its_exploiter_and_magnet(results_directory):
    sparring = *SMALL_RUN[1:], "self_play=sparring", "self_play.exploiter_steps=2048"
    assert train_run(*sparring, "stop.env_steps=5120") == 0
    shutil.copytree(results_directory / "run", results_directory / "copy")
    for name in ("run", "copy"):
        assert train_run("stop.env_steps=8192", name=name) == 0
    run, copy = (
        load_latest_checkpoint(RunDirectory(results_directory / name)) for name in ("run", "copy")
    )
    assert {"magnet/head.weight", "main_exploiter_1/weights/head.weight"} <= run.tensors.keys()
    assert all(torch.equal(tensor, copy.tensors[key]) for key, tensor in run.tensors.items())


def test_resume_leaves_finished_run_unchanged(run, capsys):
    before = read_files(run)
    assert train_run(*SMALL_RUN, *SAVE_ALWAYS, "stop.env_steps=2048") == 0
    assert "has reached its limit of 2,048 steps" in capsys.readouterr().out
    assert read_files(run) == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "with seed=0, so it cannot resume with seed=1"),
        ("env.action_delay=0", "env.action_delay=8"),
        ("model.hidden=[8]", "model.hidden=[16]"),
        ("experiment=footsies_wide", "model.hidden=[16]"),
        (
            "algorithm=appo",
            'with algorithm.name="ppo", so it cannot resume with algorithm.name="appo"',
        ),
        ("model=lstm", 'model.name="mlp"'),
        ("--debug", "algorithm.minibatch=2048"),
    ],
)
def test_resume_rejects_and_names_changed_setting(run, capsys, override, message):
    before = read_files(run)
    assert train_run("stop.env_steps=9999", override) == 2
    assert message in capsys.readouterr().err
    assert read_files(run) == before


def test_resume_uses_stored_config_instead_of_current_defaults(run, tmp_path, monkeypatch):
    changed = shutil.copytree(config.CONFIG_DIRECTORY, tmp_path / "configs")
    ppo = changed / "algorithm/ppo.yaml"
    ppo.write_text(ppo.read_text().replace("epochs: 1 ", "epochs: 9 "))
    monkeypatch.setattr(config, "CONFIG_DIRECTORY", changed)
    assert config.load_settings().algorithm.epochs == 9
    assert train_run(*SMALL_RUN, "algorithm=ppo", "env=footsies", "stop.env_steps=3072") == 0
    assert yaml.safe_load(run.config_file.read_text())["algorithm"]["epochs"] == 1


def test_resume_rejects_edited_or_missing_config(run, capsys):
    text = run.config_file.read_text()
    run.config_file.write_text(text.replace("action_delay: 8", "action_delay: 0"))
    assert train_run("stop.env_steps=9999") == 2
    assert "with env.action_delay=8" in capsys.readouterr().err
    run.config_file.write_text("format_version: 1")
    assert train_run() == 2
    assert str(run.config_file) in capsys.readouterr().err
    run.config_file.unlink()
    assert train_run() == 2
    assert "has no run's config.yaml" in capsys.readouterr().err


def test_resume_accepts_different_resources(run):
    run.config_file.write_text(run.config_file.read_text().replace("device: auto", "device: cuda"))
    (run.agents_directory / ".last").write_text("")
    assert train_run("resources=local", "resources.threads=1", "stop.env_steps=3072") == 0
    assert "device: auto" in run.config_file.read_text()


def test_resume_of_untrained_run_uses_new_horizon():
    first, second = (
        SelfPlayConfig().for_run(create_small_config(f"stop.env_steps={n}")).build_algo()
        for n in (1, 9)
    )
    second.resume(first.checkpoint())
    assert second.checkpoint().counters.horizon.env_steps == 9


def test_format_1_run_resumes(results_directory):
    shutil.copytree(DATA / "format-1", results_directory / "run")
    assert train_run("stop.env_steps=9216") == 0
    assert ModuleRepository().get("run@2").origin["env_steps"] == 9216


def test_appo_with_an_lstm_resumes(results_directory):
    assert train_run(*SMALL_RUN, "algorithm=appo", "model=lstm", "stop.env_steps=1024") == 0
    assert train_run("stop.env_steps=2048") == 0
    tensors = load_latest_checkpoint(RunDirectory(results_directory / "run")).tensors
    assert tensors["optimizer/step/lstm.from_hidden.weight"] == 2


def test_deleted_snapshot_number_is_not_reused(run):
    (run.agents_directory / "000002.safetensors").unlink()
    assert train_run("stop.env_steps=3072") == 0
    assert list_file_numbers(run.agents_directory) == [1, 3]


def test_new_snapshot_is_numbered_after_copied_snapshot(run):
    shutil.copy(
        run.agents_directory / "000001.safetensors", run.agents_directory / "000010.safetensors"
    )
    assert train_run("stop.env_steps=3072") == 0
    assert list_file_numbers(run.agents_directory) == [1, 2, 10, 11]


def test_corrupt_checkpoint_falls_back_to_previous_one(run, capsys, caplog):
    *older, newest = sorted(run.checkpoints_directory.iterdir())
    newest.write_bytes(newest.read_bytes()[:-4] + b"oops")
    assert load_latest_checkpoint(run).counters.env_steps == 1024
    assert f"{newest} is corrupt" in caplog.text

    for path in older:
        path.unlink()
    assert train_run("stop.env_steps=3072") == 2
    assert "start_from=run" in capsys.readouterr().err


def test_saving_keeps_the_only_valid_checkpoint_when_the_newer_ones_are_corrupt(run):
    def truncate_newest(count):
        for path in sorted(run.checkpoints_directory.iterdir())[-count:]:
            path.write_bytes(path.read_bytes()[:100])

    checkpoint = load_latest_checkpoint(run)
    truncate_newest(2)
    save_checkpoint(run, checkpoint)
    truncate_newest(1)
    assert load_latest_checkpoint(run).counters.env_steps == 0
    for _ in range(3):
        save_checkpoint(run, checkpoint)
    assert list_file_numbers(run.checkpoints_directory) == [5, 6, 7]


@pytest.mark.parametrize("is_extended", [False, True])
def test_resume_completes_interrupted_final_evaluation(
    results_directory, monkeypatch, capsys, is_extended
):
    arguments = *SMALL_RUN, "logging.final_games=4", "env.max_t=20", "stop.env_steps=2048"
    for name in ("run", "copy") if is_extended else ():  # which leaves an earlier result.json
        assert train_run(*arguments, "stop.env_steps=1024", name=name) == 0
    assert train_run(*arguments, name="copy") == 0
    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "evaluate_agent", lambda *_: sys.exit(137))
        assert train_run(*arguments) == 137
    run = RunDirectory(results_directory / "run")
    files_before = read_files(run)

    assert train_run(*arguments) == 0
    assert "Running the final evaluation of run" in capsys.readouterr().out
    result = json.loads(run.result_file.read_text())
    assert result == json.loads((results_directory / "copy/result.json").read_text())
    identity = ModuleRepository().get("run").identity
    assert (result["env_steps"], result["identity"]) == (2048, identity)
    changed = {path for path, data in read_files(run).items() if files_before.get(path) != data}
    assert not any(path.suffix == ".safetensors" for path in changed)
    assert train_run(*arguments) == 0
    assert "has reached its limit" in capsys.readouterr().out


def test_tensorboard_discards_events_logged_after_checkpoint(results_directory):
    directory = create_run_directory(results_directory, "run").tensorboard_directory
    for launch, steps in enumerate([(1, 2, 3, 4), (3, 4, 5)]):
        callback = TensorBoardCallback(directory)
        for step in steps:
            callback.on_train_result(
                result={"num_env_steps_sampled_lifetime": step, "summary": {"x": launch}}
            )
    curve = EventAccumulator(str(directory)).Reload().Scalars("x")
    expected = [(1, 0), (2, 0), (3, 1), (4, 1), (5, 1)]
    assert [(point.step, point.value) for point in curve] == expected


def test_full_disk_prints_one_line_and_leaves_checkpoints_valid(run, capsys, monkeypatch):
    def fail_on_tensors(descriptor):
        if os.fstat(descriptor).st_size > 15_000:  # a checkpoint, and no config or agent
            raise OSError(28, "No space left on device")

    before = sorted(run.checkpoints_directory.iterdir())
    monkeypatch.setattr(os, "fsync", fail_on_tensors)
    assert train_run("stop.env_steps=9999") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "No space left on device" in line
    assert sorted(run.checkpoints_directory.iterdir()) == before
    assert load_latest_checkpoint(run).counters.env_steps == 2048


def test_nan_loss_keeps_last_valid_checkpoint(run, capsys, monkeypatch):
    before = read_files(run)
    monkeypatch.setattr(
        "components.learning.losses.compute_surrogate", lambda ratios, *_: ratios * torch.nan
    )
    assert train_run("stop.env_steps=9999") == 2
    assert "no longer finite" in capsys.readouterr().err
    assert read_files(run) | {run.config_file: None} == before | {run.config_file: None}
    assert all(tensor.isfinite().all() for tensor in load_latest_checkpoint(run).tensors.values())


def test_run_lock_excludes_second_trainer_and_killed_run_resumes(results_directory, capsys):
    command = [FOOTSIES, "train", "--experiment-name", "run", *SMALL_RUN, *SAVE_ALWAYS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if "steps/s" in line)
            assert train_run() == 2
            assert "Another trainer has locked the run 'run'" in capsys.readouterr().err
        finally:
            process.kill()
    directory = RunDirectory(results_directory / "run")
    (directory.checkpoints_directory / f".{32 * 'a'}.partial").write_bytes(b"half")
    steps = load_latest_checkpoint(directory).counters.env_steps
    assert steps > 0
    assert train_run(f"stop.env_steps={steps + 1024}") == 0
    assert ModuleRepository().get("run").origin["env_steps"] == steps + 1024
    assert not list(directory.path.rglob("*.partial"))


def test_start_from_initializes_weights_from_agent(results_directory):
    create_run_directory(results_directory, "parent")
    ModuleRepository().add("parent", parent := create_untrained_agent(seed=9))
    start = "start_from=parent", *NO_PREPROCESSING.split()
    assert train_run(*SMALL_RUN, *start, "stop.env_steps=1", "algorithm.lr=1e-9") == 0
    child = ModuleRepository().get("run")
    assert all(
        torch.allclose(child.weights[key], parent.weights[key], atol=1e-6) for key in child.weights
    )
    assert "start_from: parent@1" in (results_directory / "run/config.yaml").read_text()
    shutil.rmtree(results_directory / "parent")
    assert train_run("start_from=parent", "stop.env_steps=2048") == 0
    assert train_run("start_from=parent@2", "stop.env_steps=3072") == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["start_from=parent"], f"Set model.hidden=[16] {NO_PREPROCESSING}."),
        (["start_from=parent", *SMALL_RUN, "env.action_delay=0"], "action_delay=8"),
        (["start_from=cpu"], "cpu is scripted"),
        (["start_from=parnet"], "Did you mean 'parent'"),
    ],
)
def test_start_from_rejects_incompatible_agent_before_writing(
    results_directory, capsys, overrides, message
):
    create_run_directory(results_directory, "parent")
    ModuleRepository().add("parent", create_untrained_agent())
    assert train_run(*overrides) == 2
    assert message in capsys.readouterr().err
    assert not (results_directory / "run").exists()
