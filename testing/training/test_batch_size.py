"""Tests the batch size that a new run gets on a GPU."""

import pytest
import yaml

from components.config.run import MAX_BATCH_STEPS
from experimentation import train
from experimentation.config import load_settings
from experimentation.training import batch_size
from experimentation.training.preparation import prepare_run
from testing.support.helpers import ONE_THREAD, run_command

DEFAULT_SIZES = 512, 32, 2048


@pytest.fixture(autouse=True)
def mock_h100(monkeypatch):
    monkeypatch.setattr(batch_size, "count_multiprocessors", lambda: 132)


def prepare_config(overrides="", config_file=None, debug=False):
    return prepare_run("run", overrides.split(), config_file, debug).run


def get_sizes(run):
    return run.algorithm.games, run.algorithm.steps, run.algorithm.minibatch


@pytest.mark.parametrize(
    ("overrides", "factor"),
    [
        ("", 32),  # 16,384 envs, of the 132 × 128 that fill the GPU
        ("algorithm=ppo model=lstm algorithm.lr=0.001 stop.minutes=1", 32),
        ("experiment=footsies_quick", 32),
        ("resources.learners=4", 128),
        ("stop.env_steps=131072000", 8),  # exactly 1000 iterations
        ("stop.env_steps=131071999", 4),
        ("stop.env_steps=1", 1),
        ("resources.device=cpu", 1),
    ],
)
def test_batch_and_minibatch_grow_by_one_power_of_two(overrides, factor):
    assert get_sizes(prepare_config(overrides)) == (512 * factor, 32, 2048 * factor)


def test_batch_stays_valid_on_many_gpus():
    env_count, step_count, _ = get_sizes(prepare_config("resources.learners=256"))
    assert 65_536 <= env_count <= MAX_BATCH_STEPS / step_count


@pytest.mark.parametrize(
    "overrides",
    [
        "algorithm.games=512",
        "algorithm.steps=32",
        "algorithm.minibatch=2048",
        "algorithm={games:512}",
        "experiment=footsies_champion",
        "algorithm=appo",
        "resources.runners=2",
        "env.backend=server",
        "env=crossy_road",
    ],
)
def test_config_is_unchanged_with_an_explicit_size_or_without_a_device_env(overrides):
    assert prepare_config(overrides) == load_settings(overrides.split())


@pytest.mark.parametrize(
    ("values", "env_count"),
    [
        ({"algorithm": {"steps": 32}}, 512),
        ({"algorithm.minibatch": 2048}, 512),
        ({"experiment": "footsies_champion"}, 1024),
        ({"algorithm": {"lr": 0.001}}, 16_384),
    ],
)
def test_sizes_in_a_config_file_are_explicit(tmp_path, values, env_count):
    (path := tmp_path / "settings.yaml").write_text(yaml.safe_dump(values))
    assert prepare_config(config_file=path).algorithm.games == env_count


def test_batch_is_unchanged_without_a_gpu(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert batch_size.count_multiprocessors() == 0
    assert get_sizes(batch_size.fit_batch_size(load_settings(), ())) == DEFAULT_SIZES


def test_debug_run_keeps_its_small_batch():
    assert get_sizes(prepare_config("stop.env_steps=1000000000", debug=True)) == (32, 32, 512)


def test_league_intervals_grow_with_the_batch_unless_they_are_set():
    default = load_settings(["self_play=league"]).self_play
    config = prepare_config("self_play=league self_play.freeze_steps=5").self_play
    assert (config.freeze_steps, config.exploiter_steps) == (5, 32 * default.exploiter_steps)


def test_fitted_batch_is_stored_and_is_unchanged_on_resume(monkeypatch, results_directory):
    monkeypatch.setattr(batch_size, "count_multiprocessors", lambda: 8)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    overrides = "model.hidden=[4]", "logging.final_games=0", "logging.evaluation_games=0"
    arguments = "--experiment-name", "run", "stop.minutes=1e-9", *overrides, *ONE_THREAD
    assert run_command(train.main, *arguments) == 0
    stored = yaml.safe_load((results_directory / "run/config.yaml").read_text())["algorithm"]
    assert (stored["games"], stored["minibatch"]) == (1024, 4096)
    for count in (0, 132):
        monkeypatch.setattr(batch_size, "count_multiprocessors", lambda count=count: count)
        assert get_sizes(prepare_config("stop.minutes=5")) == (1024, 32, 4096)
