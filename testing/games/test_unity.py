"""The ML-Agents protocol and Unity scenes as games, with the stand-in as a real process."""

import argparse
import contextlib
import json
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from experimentation.benchmarks import unity as benchmark
from footsiesgym import InputError, OneSeatEnv, ServerError, make_batch
from footsiesgym.unity import side_channels
from footsiesgym.unity.bridge import Bridge
from footsiesgym.unity.executables import (
    STAND_IN_COMMAND,
    STAND_IN_SCENES,
    build_player_command,
    check_trained_player,
    locate_trained_player,
    trust_player,
    write_mock_executable,
)
from footsiesgym.unity.settings import PlayerConfig
from footsiesgym.unity.stand_in.scenes import SCENES
from footsiesgym.utils.processes import wait_until
from footsiesgym.utils.sockets import create_listener, find_free_port
from footsiesgym.utils.validation import to_dict
from testing.support.helpers import REPOSITORY, is_loopback, run_subprocess, wait_until_exited
from testing.support.unity import BASIC_CONFIG, find_player_processes

MLAGENTS_PYTHON = REPOSITORY / ".venv-mlagents/bin/python"
requires_mlagents = pytest.mark.skipif(
    not MLAGENTS_PYTHON.exists(), reason="`make test` installs it"
)
LEFT, RIGHT = 1, 2
TRACE_STEPS = 24


def open_mock_bridge(scene, *arguments, seed=7, **overrides):
    config = PlayerConfig(env_id=f"StandIn{scene}", player_args=arguments, **overrides)
    return contextlib.closing(Bridge(config, seed))


def serialize_steps(steps, is_done):
    """Return the terminal or the decision steps, in the format of mlagents_trace.py."""
    return {
        str(agent_id): [
            float(steps.rewards[i]),
            steps.truncated[i],
            steps.vectors[i].tolist(),
            [v for im in steps.images for v in (im[i] / (255 if im.dtype == "u1" else 1)).flat],
            [] if is_done else steps.masks[i].tolist(),
        ]
        for i, agent_id in enumerate(steps.ids)
        if steps.done[i] == is_done
    }


def write_actions(behavior, actions, decision_steps, step_index):
    """Write actions that depend on the agent id, so that a wrong agent order changes the trace."""
    for i, (agent_id, (*_, mask)) in enumerate(decision_steps.items()):
        actions.continuous[i] = np.sin(int(agent_id) + step_index + np.arange(behavior.continuous))
        branch_masks = np.split(np.array(mask), np.cumsum(behavior.branches))[:-1]
        for branch, legal_actions in enumerate(map(np.flatnonzero, branch_masks)):
            offset = int(agent_id) + step_index // 4 + branch
            actions.discrete[i, branch] = legal_actions[offset % len(legal_actions)]


def record_trace(scene, *arguments):
    with open_mock_bridge(scene, "--arenas=2", *arguments, parameters={"start": 9}) as bridge:
        bridge.send_reset()
        history = []
        for step_index in range(TRACE_STEPS):
            steps_by_key, actions = bridge.receive(), bridge.get_default_actions()
            entry = {
                key: {
                    "decision": serialize_steps(steps, False),
                    "terminal": serialize_steps(steps, True),
                }
                for key, steps in steps_by_key.items()
            }
            history.append(entry)
            for key, output in actions.items():
                write_actions(bridge.behaviors[key], output, entry[key]["decision"], step_index)
            bridge.send_step(actions)
        return {"steps": history, "stats": bridge.stats}


def flatten_trace(steps):
    return {
        (step_index, key, kind, agent_id, field): pytest.approx(value, abs=1e-6)
        for step_index, step in enumerate(steps)
        for key, kinds in step.items()
        for kind, agents in kinds.items()
        for agent_id, fields in agents.items()
        for field, value in enumerate(fields)
    }


@requires_mlagents
def test_bridge_matches_mlagents_envs_on_all_scenes(tmp_path):
    assert set(STAND_IN_SCENES) == set(SCENES)
    player = write_mock_executable(tmp_path / "player", "--arenas=2")
    output_path = tmp_path / "trace.json"
    cases = [f"{scene}:{find_free_port()}" for scene in SCENES]
    script = REPOSITORY / "testing/support/mlagents_trace.py"
    arguments = script, player, str(TRACE_STEPS), output_path, *cases
    process = run_subprocess(MLAGENTS_PYTHON, "-I", *arguments)
    assert process.returncode == 0, process.stderr
    for scene, expected in zip(SCENES, json.loads(output_path.read_text()), strict=True):
        actual = record_trace(scene)
        actual_values = {key: v.expected for key, v in flatten_trace(actual["steps"]).items()}
        assert actual_values == flatten_trace(expected["steps"])
        assert any(kinds["terminal"] for step in actual["steps"] for kinds in step.values()), scene
        engine = {f"engine/{kind}": value for kind, value in enumerate([84, 5, 20, -1, 60])}
        assert actual["stats"] == expected["stats"] == engine | {"start": 9}


@requires_mlagents
def test_unity_benchmark_measures_mlagents_envs():
    (row,) = benchmark.measure(argparse.Namespace(quick=True, mlagents=str(MLAGENTS_PYTHON)))
    assert min(row[name] for name in ("bridge", "make_batch", "mlagents-envs")) > 0


@pytest.mark.parametrize(("scene", "package"), [("Lantern", "2.3.0"), ("Glide", "1.0.8")])
def test_bridge_parses_older_package_formats(scene, package):
    assert record_trace(scene, f"--package={package}") == record_trace(scene)


def test_engine_channel_encodes_time_scale():
    expected_record = bytes.fromhex("2c3451e97e4fea11b238784f4387d1f7 08000000 02000000 0000a041")
    assert expected_record in side_channels.encode_engine_config(84, 84, 5, 20.0)


def test_step_terminates_each_seat_independently():
    with make_batch("unity", 2, env_id="StandInBasic", player_args=["--arenas=2"]) as game:
        assert game.spec.seats == ("Basic_t0_0", "Basic_t0_1")
        assert game.spec.action_space == Discrete(3)
        step, terminations = game.reset(), []
        for step_index in range(1, 8):
            step = game.step([[LEFT, RIGHT], [RIGHT, 0]])
            terminations += [(step_index, *seat) for seat in np.argwhere(step.terminated).tolist()]
        assert terminations == [(3, 0, 0), (7, 0, 1), (7, 1, 0)]
        assert step.game_over.tolist() == [True, False]
        assert step.scores[0] == pytest.approx([0.07, 0.93])
        assert step.final_observations[0, 1].argmax() == 17
        assert step.observations[0].argmax(axis=1).tolist() == [10, 10]
        assert step.acting.tolist() == [[True, True], [False, True]]


def test_scene_is_reproducible_and_truncates_at_time_limits():
    with make_batch("unity", env_id="StandInGlide") as game:
        assert game.spec.action_space == Box(-1, 1, (2,))
        offsets = [game.reset(seed=seed).observations.copy() for seed in (1, 2, 1)]
        assert offsets[0].tolist() == offsets[2].tolist() != offsets[1].tolist()
        with pytest.raises(InputError, match="finite"):
            game.step([[[np.nan, 0]]])
        assert game.step(offsets[0]).observations == pytest.approx(offsets[0] / 2)
        truncations = [game.step([[[0, 0]]]).truncated.item() for _ in range(9)]
        assert truncations == [False] * 8 + [True]
    with make_batch("unity", **BASIC_CONFIG, max_steps=2, parameters={"start": 12}) as game:
        game.reset(), game.step([[RIGHT]])
        step = game.step([[RIGHT]])
        assert (step.truncated.item(), step.final_observations.argmax()) == (True, 14)


def test_step_handles_turns_masks_and_group_rewards():
    with make_batch("unity", env_id="StandInTug") as game:
        assert (game.spec.teams, game.spec.action_space) == ((0, 0, 1, 1), MultiDiscrete([3, 3]))
        step, turns = game.reset(), []
        while not step.game_over[0]:
            turns.append(step.acting[0].tolist())
            grips, is_max_effort_legal = (
                step.observations[0, :, 2:].argmax(axis=1),
                step.masks[0, :, 2],
            )
            if not is_max_effort_legal[step.acting[0]].all():
                with pytest.raises(InputError, match="not legal now"):
                    game.step(np.full((1, 4, 2), 2))
                turns[-1].append("masked")
            efforts = np.array([0, 0, 1, 1]) * (1 + is_max_effort_legal)
            step = game.step([np.column_stack([efforts, grips])])
        first, second = [True, True, False, False], [False, False, True, True]
        assert turns == [first, second, first, [*second, "masked"]] * 2
        assert step.rewards.tolist() == step.scores.tolist() == [[-1, -1, 1, 1]]
        assert step.ranks.tolist() == [[1, 1, 0, 0]]


def test_spaces_pad_and_identify_different_behaviors():
    with make_batch("unity", env_id="StandInChase") as game:
        assert game.spec.seats == ("Hider_t1_0", "Seeker_t4_0")
        step = game.reset()
        assert step.observations.tolist() == [[[1, 0, 1, 0], [2, 3, 0, 1]]]
        assert step.masks.tolist() == [[[1, 1, 0, 0, 1, 1], [1, 1, 1, 1, 1, 0]]]
        assert game.step([[[1, 1], [3, 0]]]).ranks.tolist() == [[1, 0]]
        assert game.step([[[1, 0], [3, 0]]]).ranks.tolist() == [[0, 1]]


def test_hybrid_action_space_discretizes_continuous_actions():
    with make_batch("unity", env_id="StandInDial") as game:
        assert game.spec.action_space == MultiDiscrete([2, 9])
        goal = game.reset().observations.item()
        reward = game.step([[[int(goal > 0), 6]]]).rewards.item()
        assert reward == pytest.approx(1 - abs(0.5 - goal), abs=1e-6)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--crash-at=2", r"exited with code 3\. The end of its log:\nNullReferenceException"),
        ("--hang-at=2", "did not respond within 1 s"),
        ("--api=2.0.0", "uses version '2.0.0' of the ML-Agents API, and footsiesgym uses 1.5.0"),
        ("--scene=Tug", "has none of the behaviors Basic"),
    ],
)
def test_player_failure_is_reported_and_stops_all_players(flag, cause):
    with make_batch("unity", 2, **BASIC_CONFIG, player_args=[flag], max_steps=5) as game:

        def run_steps():
            game.reset()
            # Shorten the timeout only for the hang: startup and exit are slow on a busy machine.
            for scene in game._scenes.values() if "hang" in flag else ():
                object.__setattr__(scene.bridge._connection._config, "timeout", 1)
            for _ in range(3):
                game.step([[0], [0]])

        with pytest.raises(ServerError, match=cause):
            run_steps()
        assert find_player_processes() == []


def test_launch_reports_permission_error_and_connect_timeout(tmp_path):
    (executable := tmp_path / "game.x86_64").write_text("#!/bin/sh\nsleep 600\n")
    with pytest.raises(ServerError, match="chmod"):
        make_batch("unity", binary_path=tmp_path)
    executable.chmod(0o755)
    initial_children = psutil.Process().children(recursive=True)
    with pytest.raises(ServerError, match=r"did not connect within 0\.3 s"):
        make_batch("unity", binary_path=executable, timeout=0.3)
    assert set(psutil.Process().children(recursive=True)) <= set(initial_children)


def test_missing_player_error_gives_valid_install_path(tmp_path):
    expected_path = tmp_path / "PushBlock/PushBlock.x86_64"
    with pytest.raises(ServerError, match=f"put it at {expected_path}"):
        make_batch("unity", cache_dir=tmp_path)
    expected_path.parent.mkdir()
    write_mock_executable(expected_path, "--scene=Dial")
    assert make_batch("unity", cache_dir=tmp_path).spec.seats == ("Dial_t0_0",)
    with pytest.raises(InputError, match="plain name"):
        make_batch("unity", env_id="../PushBlock", cache_dir=tmp_path)


def test_player_command_resolves_env_id_and_args_hash(tmp_path, monkeypatch):
    monkeypatch.setenv("UNITY_CACHE_DIR", str(tmp_path))
    (tmp_path / "Build").mkdir()
    paths = tmp_path / "Mine.x86_64", tmp_path / "Build/Mine.x86_64"
    old, new = (str(write_mock_executable(path)) for path in paths)

    def get_command(**overrides):
        return build_player_command(PlayerConfig(**overrides))

    assert get_command(env_id="Mine") == [old]
    assert get_command(binary_path=str(tmp_path / "Build"), player_args=("-a",)) == [new, "-a"]
    assert get_command(env_id="Mine") == [old]  # the installed player
    assert locate_trained_player("Mine", to_dict(PlayerConfig(env_id="Mine"))) == old
    assert [check_trained_player("Mine", path) for path in (old, new)] == [False, True]
    with pytest.raises(ServerError, match="Several Unity players are named Mine"):
        check_trained_player("Mine", None)
    with pytest.raises(ServerError, match="where this agent was trained"):
        check_trained_player("Mine", str(tmp_path / "deleted/Mine.x86_64"))
    assert get_command(env_id="Mine", cache_dir=str(tmp_path)) == [old]
    (tmp_path / "Mine.x86_64").unlink()

    cached_hash, unknown_hash = (PlayerConfig(player_args=(a,)).args_hash for a in ("-a", "-b"))
    assert get_command(env_id="Mine", args_hash=cached_hash) == [new, "-a"]
    with pytest.raises(InputError, match="needs the player_args that it was trained with"):
        get_command(env_id="Mine", args_hash=unknown_hash)
    with pytest.raises(InputError, match="args_hash is computed"):
        get_command(args_hash="../programs/Mine")


def test_trust_player_holds_with_unwritable_cache(tmp_path, cache_directory):
    cache_directory.write_text("a file, so that no directory can be created")
    path = str(write_mock_executable(tmp_path / "Mine.x86_64"))
    with pytest.raises(ServerError, match="you have not chosen"):
        check_trained_player("Mine", path)
    assert check_trained_player("Mine", trust_player("Mine", path))


def test_one_seat_env_rejects_unassigned_seat():
    two_seat_config = BASIC_CONFIG | {
        "layout": [BASIC_CONFIG["layout"][0] | {"agents": 2}],
        "max_steps": 1,
    }
    env = OneSeatEnv("unity", seat="Basic_t0_1", **two_seat_config)
    with contextlib.closing(env), pytest.raises(InputError, match="no turn for Basic_t0_1"):
        env.reset()


def test_players_use_only_loopback_and_exit_when_trainer_is_killed():
    script = (
        f"import footsiesgym; game = footsiesgym.make_batch('unity', 2, **{BASIC_CONFIG});"
        "game.reset(); print(flush=True); input()"
    )
    pipe = subprocess.PIPE
    with psutil.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe) as trainer:
        trainer.stdout.readline()
        players = find_player_processes(trainer)
        sockets = [s for process in (trainer, *players) for s in process.net_connections()]
        trainer.send_signal(signal.SIGKILL)
    assert len(players) == 2
    assert all(is_loopback(socket.laddr) for socket in sockets)
    assert wait_until_exited(players)


def test_editor_connection_is_reused_after_discovery(capsys):
    port = find_free_port()
    with psutil.Popen([*STAND_IN_COMMAND, "--wait", f"--mlagents-port={port}"]) as editor:
        try:
            with make_batch("unity", editor=True, editor_port=port) as game:
                game.reset(seed=1)
                assert game.step([[RIGHT]]).observations.argmax() == 11
            assert wait_until(lambda: editor.poll() is not None, 30)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                editor.kill()
    assert capsys.readouterr().err.count("Press Play") == 1
    with create_listener("127.0.0.1", 0) as listener, pytest.raises(ServerError, match="is in use"):
        make_batch("unity", editor=True, editor_port=listener.getsockname()[1])
