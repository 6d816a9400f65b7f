"""Training on Unity scenes, and using the trained agents in other commands."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest

from components.matches import play_for_score, play_matches
from components.module_repository import ModuleRepository
from experimentation import evaluate, train
from experimentation.analysis.best_responses import _get_game_overrides
from experimentation.config import load_settings
from footsiesgym import make_batch
from footsiesgym.driver import take_rows
from footsiesgym.unity.executables import write_mock_executable
from models.agent import ScriptedAgent
from models.encoders import CNN
from models.onnx_export import export_agent
from testing.support.helpers import ONE_THREAD, run_command, run_network, train_until_done
from testing.support.unity import find_player_processes

SMALL_OVERRIDES = ("model.hidden=[32]", "model.precision=fp32", "algorithm.games=1", *ONE_THREAD)


def train_agent(scene, arena_count, env_steps, *overrides):
    """Return an agent trained on one player. Many arenas give many transitions per exchange."""
    env = "env=unity", f"env.env_id=StandIn{scene}", f"env.player_args=['--arenas={arena_count}']"
    run = load_settings([*env, *SMALL_OVERRIDES, f"stop.env_steps={env_steps}", *overrides])
    return train_until_done(run)[0]


def test_training_solves_basic_scene():
    agent = train_agent("Basic", 32, 1500, "algorithm.steps=32", "algorithm.lr=0.003")
    assert play_for_score(agent, 4, 0).mean >= 0.9


def test_training_solves_continuous_action_scene():
    agent = train_agent(
        "Glide", 32, 2000, "algorithm.entropy=0", "algorithm.steps=32", "algorithm.lr=0.003"
    )
    assert play_for_score(agent, 4, 0).mean >= 0.9


def test_cnn_learns_from_pngs_and_exports_to_onnx():
    agent = train_agent("Lantern", 16, 200, "algorithm.steps=16", "algorithm.lr=0.003")
    assert isinstance(agent.network.trunk, CNN)
    assert play_for_score(agent, 6, 0).mean >= 0.9
    with make_batch("unity", **agent.spec.settings) as game:
        observations = take_rows(game.reset().observations, np.arange(1))
    inputs = {f"observation.{key}": array for key, array in observations.items()}
    session = onnxruntime.InferenceSession(export_agent(agent).SerializeToString())
    (logits,) = session.run(["logits"], inputs | {"action_mask": np.ones((1, 4), bool)})
    np.testing.assert_allclose(logits, run_network(agent.network, observations)[0], atol=1e-4)


def test_self_play_beats_random_in_two_team_scene():
    agent = train_agent("Tug", 8, 1200, "algorithm.steps=64", "algorithm.lr=0.003")
    (match,) = play_matches([(agent, ScriptedAgent("random", agent.spec))], 20, 0)
    assert match.tally.wins >= 19


def test_custom_build_run_is_rated_evaluated_and_resumed(tmp_path, capsys):
    build = write_mock_executable(tmp_path / "My Tug.x86_64", "--scene=Tug")
    report_path = tmp_path / "report.json"
    name_option, binary_override = ("--experiment-name", "tug"), f"env.binary_path='{build}'"
    short_run = "stop.env_steps=16", "algorithm.steps=16", "logging.final_games=2"
    overrides = "env=unity", binary_override, *SMALL_OVERRIDES, *short_run
    assert run_command(train.main, *name_option, *overrides) == 0
    assert "with random at 0" in capsys.readouterr().out
    assert run_command(evaluate.main, "tug", "--games", 4, "--json", report_path) == 0
    assert json.loads(report_path.read_text())["ratings"].keys() == {"tug@1", "random"}
    assert run_command(evaluate.main, "tug", "--games", 2) == 0
    assert "Playing 2 of 2 games" in capsys.readouterr().out  # the player may have been rebuilt

    assert run_command(train.main, *name_option, "stop.env_steps=32") == 2
    assert "If you trust it, give env.binary_path again" in capsys.readouterr().err
    overrides = binary_override, "stop.env_steps=32", "logging.final_games=0"
    assert run_command(train.main, *name_option, *overrides) == 0
    assert find_player_processes() == []

    build.unlink()
    assert ModuleRepository().get("tug").origin["env_steps"] == 32
    assert run_command(evaluate.main, "tug", "--games", 2) == 2
    assert "There is no Unity player for My_Tug" in capsys.readouterr().err


def test_evaluate_selects_build_of_run_when_env_ids_collide(
    results_directory, tmp_path, cache_directory, capsys
):
    builds, log_path = {}, tmp_path / "launches.txt"
    for version in ("v1", "v2"):
        (tmp_path / version).mkdir()
        build = builds[version] = tmp_path / version / "Game.x86_64"
        script = write_mock_executable(build, "--scene=Dial").read_text()
        build.write_text(script.replace("exec", f"echo {version} >> {log_path}; exec", 1))
        short_run = "stop.env_steps=1", "algorithm.steps=2", "logging.final_games=0"
        env = "env=unity", f"env.binary_path={build}"
        overrides = *env, "logging.evaluation_games=0", *short_run, *SMALL_OVERRIDES
        assert run_command(train.main, "--experiment-name", version, *overrides) == 0

    def list_launched_builds(*arguments):
        log_path.write_text("")
        assert run_command(evaluate.main, *arguments, "--games", 1) == 0
        return set(log_path.read_text().split())

    def get_error(*arguments):
        assert run_command(evaluate.main, *arguments, "--games", 1) == 2
        return capsys.readouterr().err

    assert list_launched_builds("v1") == {"v1"}
    assert list_launched_builds("v1", f"env.binary_path={builds['v2']}") == {"v2"}
    exploit_settings = dict(_get_game_overrides(ModuleRepository().get("v1"), standard_rules=True))
    assert exploit_settings["env.binary_path"] == str(builds["v1"])
    agent_copy = shutil.copy(results_directory / "v1/agents/000001.safetensors", tmp_path)
    assert "Several Unity players are named Game" in get_error(agent_copy)
    builds["v1"].unlink()
    assert "where this agent was trained" in get_error("v1")
    shutil.rmtree(cache_directory)  # as if the run came from someone else
    assert "If you trust it, give it as env.binary_path" in get_error("v2")


@pytest.mark.parametrize("scene", ["PushBlock", "3DBall", "3DBallHard", "GridWorld", "SoccerTwos"])
def test_preset_without_player_reports_install_path(scene, results_directory, tmp_path, capsys):
    preset = f"experiment=unity_{scene.lower()}", f"env.cache_dir={tmp_path}"
    assert run_command(train.main, "--experiment-name", "run", *preset) == 2
    assert f"put it at {tmp_path}/{scene}/{scene}.x86_64" in capsys.readouterr().err
    assert not results_directory.exists()
