"""The client: equivalence with the embedded engine, and the handling of server failures."""

import contextlib
import dataclasses
import math
import os
import pickle
import socket

import gymnasium
import numpy as np
import psutil
import pytest

import footsiesgym
from components.match_scheduler import EnvCache
from components.matches import play_matches
from components.module_repository import ModuleRepository
from footsiesgym import InputError, ResetNeededError, ServerError, make_batch
from footsiesgym.footsies.fights import Fights
from footsiesgym.footsies.game import pool
from footsiesgym.footsies.game.constants import EnvActions
from footsiesgym.footsies.game.protocol import messages
from footsiesgym.footsies.game.services import FootsiesGameService, VectorizedFootsiesService
from footsiesgym.server import run_server
from testing.support import mock_unity_footsies
from testing.support.helpers import find_server_ports, sample_random_actions, wait_until_exited

pytestmark = pytest.mark.fixed_ports

SHAPED_REWARDS = {
    "guard_break_reward": 0.2,
    "use_reward_budget": True,
    "use_special_charge_action": True,
}


def connect_batch(port, env_count, **config):
    return make_batch("footsies", env_count, port=port, launch_binaries=False, **config)


def assert_steps_equal(served, embedded):
    np.testing.assert_equal(dataclasses.asdict(served), dataclasses.asdict(embedded))


@pytest.mark.parametrize("env_count", [1, 70])
@pytest.mark.parametrize(
    "config", [{}, SHAPED_REWARDS | {"action_slots": 9, "frame_skip": 7, "action_delay": 0}]
)
def test_served_steps_match_embedded_steps(server_port, env_count, config):
    config, rng, endings = config | {"max_t": 40}, np.random.default_rng(0), np.zeros(2, int)
    embedded = make_batch("footsies", env_count, **config)
    with connect_batch(server_port, env_count, **config) as served:
        assert_steps_equal(served.reset(), embedded.reset())
        is_at_start = np.ones(env_count, bool)
        for actions in sample_random_actions(500, env_count, embedded.config.num_actions):
            idle = is_at_start & (rng.random(env_count) < 0.5)
            assert_steps_equal(step := served.step(actions, idle), embedded.step(actions, idle))
            endings += step.terminated.any(), step.truncated.any()
            is_at_start = step.game_over | idle
            if rng.random() < 0.02:
                reset_mask = rng.random(env_count) < 0.5
                assert_steps_equal(served.reset(reset_mask), embedded.reset(reset_mask))
    assert endings.all()


@pytest.mark.parametrize(
    ("headless", "frame_skip", "mock_attributes"),
    [
        (True, 4, {}),
        (False, 4, {}),  # a headless build that the config calls windowed
        (False, 4, {"is_headless": False, "scene_load_calls": 3}),
        (False, 30, {"is_headless": False, "delta_time": 1 / 3}),
    ],
)
def test_single_unity_game_reports_every_ko(monkeypatch, headless, frame_skip, mock_attributes):
    service = mock_unity_footsies.FootsiesGameService
    monkeypatch.setattr("footsiesgym.server.FootsiesGameService", service)
    for name, value in mock_attributes.items():
        monkeypatch.setattr(service, name, value)
    config = {"frame_skip": frame_skip, "action_delay": 0, "use_special_charge_action": True}
    embedded = make_batch("footsies", 1, **config)
    # The mock's fighters begin on frame 1 of STAND, as those of the build's single game do.
    compared = [headless or "frame" not in name for name in embedded.spec.feature_names]

    with run_server("127.0.0.1", 0) as (_, address):
        port = int(address.split(":")[1])
        with connect_batch(port, 1, backend="unity", headless=headless, **config) as unity:
            unity.reset(), embedded.reset()
            knockout_frames = set()
            # p1 charges a special. Its distance decides on which frame of a step it lands.
            for walk_frames in (8, 12, 16):
                script = [EnvActions.SPECIAL_CHARGE] + [EnvActions.NONE] * (60 // frame_skip)
                script += [EnvActions.FORWARD] * math.ceil(walk_frames / frame_skip)
                for action in script + [EnvActions.SPECIAL_CHARGE] + [EnvActions.NONE] * 5:
                    step, expected = (game.step([[action, 0]]) for game in (unity, embedded))
                    assert step.terminated.tolist() == expected.terminated.tolist()
                    assert step.rewards.tolist() == expected.rewards.tolist()
                    if step.game_over[0]:
                        break
                assert step.rewards.tolist() == [[1, -1]]
                np.testing.assert_array_equal(
                    step.final_observations[..., compared],
                    expected.final_observations[..., compared],
                )
                knockout_frames.add(int(unity._remote.reports["frame_counts"][0, 0]) % frame_skip)
    assert frame_skip != 4 or knockout_frames >= {0, 3}  # a step's first and last frames


def test_every_interface_matches_embedded_game_on_server(server_port):
    settings = {"port": server_port, "launch_binaries": False}
    for make in (
        lambda overrides: footsiesgym.make({"return_fight_state_in_infos": True, **overrides}),
        lambda overrides: footsiesgym.make({"num_envs": 3, **overrides}),
        lambda overrides: gymnasium.make("Footsies-v0", **overrides),
    ):
        histories = []
        for env in (make({}), make(settings)):
            forward = np.full(3, 2) if getattr(env, "num_envs", 1) == 3 else 2
            action = 2 if isinstance(env, gymnasium.Env) else {"p1": forward, "p2": forward}
            with contextlib.closing(env):
                histories.append([env.reset(seed=0), *(env.step(action) for _ in range(5))])
        np.testing.assert_equal(*histories)


def test_play_matches_gives_same_results_on_server(server_port):
    pairings = [(ModuleRepository().get("cpu"), ModuleRepository().get("random"))]
    with contextlib.closing(EnvCache({"port": server_port, "launch_binaries": False})) as env_cache:
        for seed in (0, 1):
            assert play_matches(pairings, 50, seed, env_cache) == play_matches(pairings, 50, seed)


def test_client_waits_for_slow_loading_server(monkeypatch):
    call_counts = {"IsReady": 0, "IsVecReady": 0}

    def make_slow_handler(method):
        def handle_request(self, request):
            call_counts[method] += 1
            return messages.BoolValue(value=call_counts[method] > 5).SerializeToString()

        return handle_request

    monkeypatch.setattr(FootsiesGameService, "IsReady", make_slow_handler("IsReady"))
    monkeypatch.setattr(VectorizedFootsiesService, "IsVecReady", make_slow_handler("IsVecReady"))
    with run_server("127.0.0.1", 0) as (_, address):
        connect_batch(int(address.split(":")[1]), 2).close()
        assert call_counts == {"IsReady": 6, "IsVecReady": 6}

        call_counts["IsReady"] = -(10**9)
        monkeypatch.setattr(pool, "START_SECONDS", 0.1)
        with pytest.raises(ServerError, match="still returned false from IsReady"):
            connect_batch(int(address.split(":")[1]), 2)


@pytest.mark.parametrize(("env_count", "failure"), [(3, "kill"), (1, "kill"), (3, "suspend")])
def test_lost_server_is_replaced_and_its_rounds_are_aborted(env_count, failure, caplog):
    embedded, (actions,) = make_batch("footsies", env_count), sample_random_actions(1, env_count)
    idle = np.arange(env_count) == 2
    with make_batch("footsies", env_count, backend="server", server_timeout=1.5) as game:
        game.reset()
        last_observations = game.step(actions, idle).observations.copy()
        process = psutil.Process(game.server.process.pid)
        getattr(process, failure)()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)  # all its threads

        step = game.step(actions, idle)
        assert step.aborted.tolist() == step.game_over.tolist() == (~idle).tolist()
        assert step.truncated.all(axis=1).tolist() == (~idle).tolist()
        assert (step.terminated.any(), step.rewards.any()) == (False, False)
        np.testing.assert_array_equal(step.final_observations, last_observations)
        np.testing.assert_array_equal(step.observations, embedded.reset().observations)
        assert wait_until_exited([process])
        assert "A game server was lost" in caplog.text
        for _ in range(4):
            actual, expected = game.step(actions), embedded.step(actions)
            np.testing.assert_array_equal(actual.observations, expected.observations)
            assert not actual.aborted.any()
    assert not find_server_ports(psutil.Process())
    with pytest.raises(ResetNeededError, match="closed"):
        game.reset()


def test_client_raises_after_three_consecutive_lost_servers(server_port, monkeypatch):
    def raise_reset_needed(*_):
        raise ResetNeededError("There are no envs.")

    monkeypatch.setattr(Fights, "advance", raise_reset_needed)
    with connect_batch(server_port, 2) as game:
        game.reset()
        assert [game.step([[0, 0]] * 2).aborted.all() for _ in range(2)] == [True, True]
        with pytest.raises(ServerError, match="Lost 3 consecutive servers"):
            game.step([[0, 0]] * 2)


def test_windowed_game_detects_step_of_another_client(server_port):
    with connect_batch(server_port, 1, backend="unity", headless=False) as game:
        game.reset()
        game.server.connection.call(
            "StepNFrames", messages.StepInput(nFrames=1).SerializeToString()
        )
        with pytest.raises(ServerError, match="no other client"):
            game.step([[0, 0]])
        game.reset()
        assert not game.step([[0, 0]]).game_over.any()


def test_batch_detects_step_of_another_client(server_port):
    with connect_batch(server_port, 2) as game:
        game.reset()
        request = messages.BatchStepInput(p1_actions=[0, 0], p2_actions=[0, 0], n_frames=4)
        game.server.connection.call("BatchStep", request.SerializeToString())
        with pytest.raises(ServerError, match="no other client"):
            game.step([[0, 0]] * 2)
        resize = messages.InitEnvironmentsRequest(num_environments=5)
        game.server.connection.call("InitEnvironments", resize.SerializeToString())
        game.reset()
        assert not game.step([[0, 0]] * 2).game_over.any()


@pytest.mark.parametrize(
    ("field", "value"), [("current_action_id", 3), ("current_action_id", -1), ("guard_health", 999)]
)
def test_client_rejects_out_of_range_report(server_port, monkeypatch, field, value):
    advance = Fights.advance

    def advance_and_corrupt(self, *arguments):
        advance(self, *arguments)
        self.reports["p2"][field] = value

    monkeypatch.setattr(Fights, "advance", advance_and_corrupt)
    with connect_batch(server_port, 2) as game:
        game.reset()
        with pytest.raises(ServerError, match="invalid move or guard health"):
            game.step([[0, 0]] * 2)


def test_served_batch_rejects_unsupported_calls_and_changes_nothing(server_port):
    embedded, forward = make_batch("footsies", 2), [[2, 2]] * 2
    with connect_batch(server_port, 2) as game:
        for batch in (game, embedded):
            batch.reset()
            batch.step(forward)
        for call, message in [
            (lambda: game.step([[0, 0], [6, 0]]), "env 1 are outside"),
            (lambda: game.step(forward, idle=[True, False]), "middle of a round"),
            (lambda: pickle.dumps(game), "cannot be pickled"),
            (game.get_state, "cannot save"),
        ]:
            with pytest.raises(InputError, match=message):
                call()
        for _ in range(3):
            assert_steps_equal(game.step(forward), embedded.step(forward))


def test_running_server_has_one_owner_at_a_time(server_port, monkeypatch):
    monkeypatch.setattr(pool, "CONNECT_SECONDS", 0.1)
    monkeypatch.setattr(pool, "RELEASE_SECONDS", 0.1)
    with socket.socket() as unused_socket, connect_batch(server_port, 2):
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(
            ServerError, match=rf"Too few game servers.*port {server_port} already had an owner"
        ):
            connect_batch(server_port, 2)
        unused_port = unused_socket.getsockname()[1]
        with pytest.raises(ServerError, match=f"none responds at 127.0.0.1:{unused_port}"):
            footsiesgym.FootsiesEnv({"ports": [server_port, unused_port]})
    footsiesgym.FootsiesEnv({"ports": [unused_port, server_port], "evaluation": True}).close()
    with pytest.raises(ServerError, match=f"No port is free.*{server_port}.*launch_binaries=false"):
        footsiesgym.make({"port": server_port})
    footsiesgym.FootsiesEnv({"port": server_port}).close()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"backend": "embedded", "port": 5}, "port has no effect on the embedded game"),
        ({"launch_binaries": False}, "launch_binaries has no effect"),
        ({"backend": "unit"}, "backend must be"),
        ({"TOLERATED": ["port"]}, "key.*TOLERATED"),
        ({"port": 0}, "port must be at least 1"),
        ({"port": 5, "ports": [6]}, "not both"),
        ({"ports": [6, 6]}, "no duplicates"),
        ({"backend": "server", "host": "elsewhere.invalid"}, "set launch_binaries=false"),
        ({"backend": "server", "binary_path": "game"}, "for backend=unity"),
        ({"backend": "server", "num_games": 100_001}, "at most 100,000"),
    ],
)
def test_server_config_names_invalid_setting(config, message):
    with pytest.raises(InputError, match=message):
        make_batch("footsies", **config)
