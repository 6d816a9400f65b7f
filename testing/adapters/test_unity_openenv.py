"""`UnityEnv` and its server."""

import base64
import io
import json
import os
import re
import runpy
import sys

import pytest
from PIL import Image

from footsiesgym import InputError
from footsiesgym.adapters.openenv.launcher import LocalServer
from footsiesgym.unity import UnityAction, UnityEnv
from footsiesgym.unity.environment_config import resolve_server_config
from footsiesgym.unity.executables import write_mock_executable
from footsiesgym.utils.processes import wait_until
from testing.support.helpers import REPOSITORY, wait_until_exited
from testing.support.openenv_server import run_server
from testing.support.unity import find_player_processes

RIGHT = UnityAction(discrete_actions=[2])


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    directory = tmp_path_factory.mktemp("players")
    write_mock_executable(directory / "Crashing", "--crash-at=55")
    with run_server("unity", "env.env_id=StandInBasic", f"env.cache_dir={directory}") as address:
        yield address


@pytest.fixture
def env(url):
    with UnityEnv(base_url=url).sync() as client:
        yield client
    assert wait_until(lambda: not find_player_processes(), 30)


def test_episode_continues_after_invalid_actions_and_missing_player(env):
    result = env.reset(parameters={"start": 15})
    assert result.observation.vector_observations.index(1) == 15
    assert result.observation.action_spec_info["discrete_branches"] == [3]
    assert env.step(RIGHT).reward == pytest.approx(-0.01)
    for action, cause in [
        (UnityAction(discrete_actions=[3]), "one from each of"),
        (UnityAction(continuous_actions=[0.5]), "must be 0 finite numbers"),
        (UnityAction(actions={"Basic_t0_1": {}}), "Did you mean 'Basic_t0_0'"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            env.step(action)
    with pytest.raises(RuntimeError, match=r"put it at .*GridWorld\.x86_64"):
        env.reset(env_id="GridWorld")
    result, state = env.step(RIGHT), env.state()
    assert (result.reward, result.done) == (pytest.approx(0.99), True)
    assert (state.env_id, state.step_count) == ("StandInBasic", 2)
    assert state.observation_spec["vector_size"] == 21
    assert {"PushBlock", "SoccerTwos", "Crashing"} <= set(state.available_envs)
    with pytest.raises(RuntimeError, match="reset before you step"):
        env.step(RIGHT)


def test_reset_switches_player_and_includes_requested_images(env):
    env.reset()
    (old_player,) = find_player_processes()
    assert env.reset(env_id="StandInLantern").observation.visual_observations is None
    assert wait_until_exited([old_player])
    pngs = env.reset(include_visual=True).observation.visual_observations
    images = [Image.open(io.BytesIO(base64.b64decode(png))) for png in pngs]
    assert [image.size for image in images] == [(24, 16)] * 4 + [(8, 6)] + [(4, 3)] * 2
    assert [image.getextrema()[1] for image in images[:5]] == [255, 200, 40, 90, 60]


def test_hybrid_actions_are_exact_and_seed_is_reproducible(env):
    (goal,) = env.reset(env_id="StandInDial", seed=3).observation.vector_observations
    action = UnityAction(continuous_actions=[goal], discrete_actions=[int(goal > 0)])
    assert env.step(action).reward == 1
    assert env.reset(seed=3).observation.vector_observations == [goal]


def test_step_controls_all_seats_or_only_first_seat(env):
    observation = env.reset(env_id="StandInTug").observation
    while not observation.all_done:
        actions = {
            seat: {
                "discrete_actions": [int("_t1_" in seat), agent.vector_observations[2:].index(1)]
            }
            for seat, agent in observation.agents.items()
            if agent.acting
        }
        observation = env.step(UnityAction(actions=actions)).observation
    assert [agent.reward for agent in observation.agents.values()] == [-1, -1, 1, 1]
    assert env.state().step_count == 8

    result = env.reset()
    while not result.done:
        grip = result.observation.vector_observations[2:].index(1)
        result = env.step(UnityAction(discrete_actions=[1, grip]))
    assert (result.reward, env.state().step_count) == (1, 4)


def test_player_crash_is_reported_and_reset_relaunches(env):
    def run_steps():
        for _ in range(10):
            env.step(UnityAction())

    env.reset(env_id="Crashing")
    with pytest.raises(RuntimeError, match="exited with code 3"):
        run_steps()
    assert env.reset().observation.behavior_name == "Basic?team=0"


def test_server_config_prefers_overrides_to_environment_variables(monkeypatch):
    keys = "env_id", "no_graphics", "width", "height", "time_scale", "quality_level"
    defaults = resolve_server_config({})
    assert [getattr(defaults, key) for key in keys] == ["PushBlock", False, 1280, 720, 1, 5]
    for key, text in zip(keys, ["3DBall", "1", "64", "48", "2.5", "0"], strict=True):
        monkeypatch.setenv(f"UNITY_{key.upper()}", text)
    config = resolve_server_config({"width": 32})
    assert [getattr(config, key) for key in keys] == ["3DBall", True, 32, 48, 2.5, 0]
    monkeypatch.setenv("UNITY_HEIGHT", "tall")
    with pytest.raises(InputError, match="UNITY_HEIGHT must be"):
        resolve_server_config({})


def test_example_script_runs_and_leaves_no_players(monkeypatch, capsys):
    script = REPOSITORY / "scripts/unity_example.py"
    monkeypatch.setattr(sys, "argv", [script.name, "--episodes=2"])
    runpy.run_path(str(script), run_name="__main__")
    assert len(re.findall(r"Episode \d: a return of -?\d", capsys.readouterr().out)) == 2
    assert find_player_processes() == []


class MockDockerProvider:
    """Runs the image's command with its variables, as a process that listens on loopback."""

    def start_container(self, image, env_vars):
        lines = (REPOSITORY / image).read_text().splitlines()
        instructions = dict(line.split(" ", 1) for line in lines if line.startswith(("ENV", "CMD")))
        command = json.loads(instructions["CMD"])
        assert command[:2] + command[-2:] == ["footsies", "serve", "--host=0.0.0.0", "--port=8000"]
        variables = dict(pair.split("=") for pair in instructions["ENV"].split())
        self._server = LocalServer(command[2:-2], variables | env_vars)
        return self._server.url

    def wait_for_ready(self, _):
        pass

    def stop_container(self):
        self._server.stop()


def test_from_docker_image_runs_without_training_libraries(tmp_path):
    dockerfile = (REPOSITORY / "Dockerfile").read_text()
    for package in ("torch", "ray", "scipy", "matplotlib", "tensorboard", "safetensors"):
        assert package not in dockerfile
        (tmp_path / f"{package}.py").write_text("raise ImportError")
    variables = {"UNITY_ENV_ID": "StandInBasic", "PYTHONPATH": os.fspath(tmp_path)}
    client = UnityEnv.from_docker_image("Dockerfile", MockDockerProvider(), env_vars=variables)
    with client.sync() as env:
        assert env.reset().observation.vector_observations.index(1) == 10
        (player,) = find_player_processes()
        assert "-nographics" in player.cmdline()
    assert wait_until_exited([player])
