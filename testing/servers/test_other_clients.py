"""Other projects' clients, unchanged, on our server."""

import argparse
import json
import sys

import numpy as np
import pytest
from ray.rllib.examples.envs.classes.multi_agent.footsies import footsies_env

import footsiesgym
from experimentation.benchmarks import servers
from testing.support.helpers import REPOSITORY, run_subprocess, sample_random_actions

pytestmark = pytest.mark.fixed_ports

PEER_PYTHON = REPOSITORY / ".venv-peer/bin/python"
needs_peer = pytest.mark.skipif(
    not PEER_PYTHON.exists(), reason="`make test` installs footsies-gym"
)
CLIENT_PROGRAM = """
import json, sys
import numpy as np
import footsiesgym
config, actions, out = json.load(sys.stdin)
env, steps = footsiesgym.make(config, launch_binaries=False), []
env.reset()
for p1, p2 in actions:
    steps.append([[part["p1"], part["p2"]] for part in env.step({"p1": p1, "p2": p2})[:4]])
    if not env.agents:
        env.reset()
np.savez(out, *map(np.array, zip(*steps)))
"""


@needs_peer
@pytest.mark.parametrize("env_count", [1, 20])
def test_footsies_gym_client_matches_embedded_game(server_port, env_count, tmp_path):
    config = {"num_envs": env_count, "max_t": 60, "use_special_charge_action": True}
    config |= {"guard_break_reward": 0.1, "use_reward_budget": True}
    actions = sample_random_actions(600, env_count, choices=9).mT
    actions = (actions[..., 0] if env_count == 1 else actions).tolist()
    histories = []
    for python, overrides in [
        (PEER_PYTHON, {"port": server_port}),
        (sys.executable, {"action_slots": 9}),
    ]:
        arguments = json.dumps([config | overrides, actions, str(tmp_path / "out.npz")])
        result = run_subprocess(python, "-I", "-c", CLIENT_PROGRAM, input=arguments)
        assert result.returncode == 0, result.stderr
        histories.append(list(np.load(tmp_path / "out.npz").values()))
    for expected, actual in zip(*histories, strict=True):
        np.testing.assert_allclose(expected, actual, rtol=0, atol=1e-5)
        assert actual.any()


@needs_peer
def test_server_benchmark_times_footsies_gym():
    rows = servers.measure(argparse.Namespace(quick=True, peer=str(PEER_PYTHON)))
    assert [(row["client"], row["steps/s"] > 0) for row in rows[:2]] == [
        ("footsies-gym", True),
        ("PettingZoo", True),
    ]


def test_rllib_example_env_matches_embedded_game(server_port, monkeypatch):
    # It has no setting for a running server, and would download the Unity build.
    monkeypatch.setattr(footsies_env.FootsiesBinary, "start_game_server", lambda self: None)
    download_settings = {
        "binary_to_download": "linux_server",
        "binary_download_dir": "",
        "binary_extract_dir": "",
    }
    rllib_env = footsies_env.FootsiesEnv(
        {"host": "127.0.0.1", "max_t": 4000, **download_settings}, server_port
    )
    env, knockout_count = footsiesgym.make({"action_delay": 0}), 0
    rllib_env.reset(), env.reset()
    for p1, p2 in sample_random_actions(400, 1)[:, 0].tolist():
        observations, *outcome = rllib_env.step({"p1": p1, "p2": p2})
        expected, *expected_outcome = env.step({"p1": p1, "p2": p2})
        assert rllib_env.observation_space["p1"].shape == observations["p1"].shape
        assert outcome[0] == expected_outcome[0]
        assert outcome[1]["__all__"] == expected_outcome[1]["__all__"]
        assert rllib_env.last_game_state.player2.player_position_x == expected["p2"][1] * 4
        assert rllib_env.game.get_encoded_state().player1_encoding[:41] == list(expected["p1"][:41])
        if not env.agents:
            rllib_env.reset(), env.reset()
            knockout_count += 1
    assert knockout_count > 2
