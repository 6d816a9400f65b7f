"""Our game server, through plain gRPC."""

import socket
import subprocess
import sys

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import footsiesgym
from footsiesgym import server
from footsiesgym.footsies.fights import Fights
from footsiesgym.footsies.game.connection import CHANNEL_OPTIONS
from footsiesgym.footsies.game.packed import PackedFields
from footsiesgym.footsies.game.protocol import DESCRIPTOR_SET, SERVICES, get_player_field, messages
from footsiesgym.footsies.reports import PLAYER_FIELDS, view_as_words
from footsiesgym.unity import protocol as unity
from testing.support.helpers import FOOTSIES, is_loopback, run_command, run_subprocess
from testing.support.recordings import RECORDINGS

LEFT, RIGHT, ATTACK = 1, 2, 4
METHODS = {m.name: m for service in SERVICES.values() for m in service.methods}


@pytest.fixture
def call_rpc(server_port):
    def call_rpc(name, raw=None, **fields):
        method = METHODS[name]
        request = getattr(messages, method.input_type.name)(**fields).SerializeToString()
        path = f"/{method.containing_service.name}/{name}"
        reply = channel.unary_unary(path)(raw or request, timeout=60)
        return getattr(messages, method.output_type.name).FromString(reply)

    with grpc.insecure_channel(f"127.0.0.1:{server_port}", CHANNEL_OPTIONS) as channel:
        yield call_rpc


@pytest.mark.parametrize("stored", [DESCRIPTOR_SET, unity.DESCRIPTOR_SET], ids=lambda p: p.stem)
def test_descriptor_set_matches_protoc_output(stored, tmp_path):
    generated = tmp_path / "generated.binpb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{stored.parent}"]
    subprocess.run(
        [*protoc, f"--descriptor_set_out={generated}", f"{stored.stem}.proto"], check=True
    )
    assert generated.read_bytes() == stored.read_bytes(), "Run `make proto`."


BOUNDARIES = [
    sign * 2**bits + step for sign in (1, -1) for bits in range(0, 31, 7) for step in (-1, 0)
]


@given(
    arrays("i4", (3, 44, 64), elements=st.sampled_from([0, 2**31 - 1, -(2**31), *BOUNDARIES])),
    st.sampled_from([1, 64, 65, 192]),
)
def test_packed_fields_match_protobuf_serialization(words, count):
    expected = messages.BatchRawState()
    for index, field in enumerate(expected.DESCRIPTOR.fields):
        if field.type == field.TYPE_BOOL:
            words[:, index] &= 1
        is_float = field.type == field.TYPE_FLOAT
        if is_float:
            words[:, index] = (words[:, index] / 7).astype("f4").view("i4")
        values = words[:, index].flatten()[:count]
        getattr(expected, field.name).extend((values.view("f4") if is_float else values).tolist())
    content = expected.SerializeToString()
    assert PackedFields(expected, words, count).write() == content

    reader = PackedFields(expected, np.zeros_like(words), count)
    round_states = messages.BatchRawState(round_states=expected.round_states).SerializeToString()
    unknown_field = messages.BoolValue(value=True).SerializeToString()
    assert reader.read(content.removeprefix(round_states) + unknown_field + round_states)
    assert reader.write() == content
    assert not reader.read(content + round_states)
    assert not reader.read(content.removeprefix(round_states))


@given(st.integers(0, 400), st.binary(max_size=12), st.integers(0, 12))
def test_packed_fields_parse_corrupt_bytes_like_protobuf_or_reject_them(
    offset, patch, replaced_length
):
    fights = Fights(2)
    content = PackedFields(messages.BatchRawState, view_as_words(fights.reports), 2).write()
    content = content[:offset] + patch + content[offset + replaced_length :]
    if PackedFields(messages.BatchRawState, view_as_words(fights.reports), 2).read(content):
        expected = np.array(messages.BatchRawState.FromString(content).frame_counts).astype("i4")
        assert fights.report()["frame_counts"].tolist() == expected.tolist()


def test_both_services_match_recorded_frames(call_rpc):
    recorded = dict(np.load(RECORDINGS / "frames.npz"))
    inputs = recorded["inputs"][:600].tolist()
    call_rpc("StartGame")
    call_rpc("InitEnvironments", num_environments=len(inputs[0]))
    batches, singles = [call_rpc("GetBatchRawState")], [call_rpc("GetState")]
    for frame in inputs:
        p1, p2 = zip(*frame, strict=True)
        batches.append(call_rpc("BatchStep", p1_actions=p1, p2_actions=p2, n_frames=1))
        singles.append(call_rpc("StepNFrames", p1_action=p1[0], p2_action=p2[0], nFrames=1))

    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected[: len(actual)], rtol=0, atol=1e-4)

    for seat, name in np.ndindex(2, len(PLAYER_FIELDS)):
        name = list(PLAYER_FIELDS)[name]
        players = [getattr(state, f"player{seat + 1}") for state in singles]
        assert_close(
            [getattr(b, f"p{seat + 1}_{name}") for b in batches], recorded[name][..., seat]
        )
        assert_close(
            [getattr(p, get_player_field(name)) for p in players], recorded[name][:, 0, seat]
        )
    for name in ("round_state", "frame_count"):
        assert_close([getattr(batch, f"{name}s") for batch in batches], recorded[name])
        assert_close([getattr(state, name) for state in singles], recorded[name][:, 0])
    dead = recorded["is_dead"].astype(int)
    assert_close([batch.dones for batch in batches], dead.max(axis=2))
    assert_close([batch.rewards for batch in batches], dead[..., 1] - dead[..., 0])
    assert {reward for batch in batches for reward in batch.rewards} == {-1, 0, 1}
    assert call_rpc("GetBatchGameStates").game_states[0] == singles[-1]


def test_input_buffer_holds_last_180_inputs_until_round_ends(call_rpc):
    def get_input_buffers():
        return [list(s.player1.input_buffer) for s in call_rpc("GetBatchGameStates").game_states]

    def hold_inputs(p1, frames):
        return call_rpc("BatchStep", p1_actions=p1, p2_actions=[0] * 3, n_frames=frames)

    call_rpc("InitEnvironments", num_environments=3)
    hold_inputs([LEFT, LEFT, RIGHT | ATTACK], 200)
    hold_inputs([RIGHT, RIGHT, RIGHT | ATTACK], 2)
    reset = call_rpc("BatchReset", reset_mask=[False, True, False])
    assert reset.frame_counts == [201, -1, 201]
    hold_inputs([ATTACK, ATTACK, RIGHT | ATTACK], 1)
    assert get_input_buffers()[:2] == [[ATTACK, RIGHT, RIGHT] + [LEFT] * 177, [ATTACK] + [0] * 179]
    # A charged special, released at close range.
    assert hold_inputs([0, 0, 0], 30).rewards == [0, 0, 1]
    dones = hold_inputs([0, 0, 0], 0).dones
    assert dones == call_rpc("GetBatchGameStates").dones == [False, False, True]
    assert get_input_buffers()[2] == [0] * 180
    assert call_rpc("BatchResetAll").frame_counts == [-1] * 3


def test_encoded_state_has_public_and_input_features_of_both_fighters(call_rpc):
    env = footsiesgym.make({"action_delay": 0})
    env.reset()
    call_rpc("StartGame")
    for action, bits in [(2, RIGHT), (0, 0)]:
        p1, p2 = env.step({"p1": action, "p2": 3})[0].values()
        call_rpc("StepNFrames", p1_action=bits, p2_action=ATTACK, nFrames=4)
    encoded = call_rpc("GetEncodedState")
    assert encoded.player1_encoding == [*p1[:41], *p2[1:41]]
    assert encoded.player2_encoding == [*p2[:41], *p1[1:41]]
    assert encoded.player1_encoding[38:41] == [1, 0, 0]  # a forward dash is primed
    assert encoded.player1_encoding[78:] == pytest.approx([0, 0, 8 / 60])


def test_services_reject_step_before_initialization(call_rpc):
    assert (call_rpc("IsReady").value, call_rpc("IsVecReady").value) == (True, False)
    call_rpc("StartGame")
    call_rpc("ResetGame")
    for name in ["StepNFrames", *(name for name in METHODS if "Batch" in name)]:
        with pytest.raises(grpc.RpcError) as error:
            call_rpc(name)
        assert error.value.code() == grpc.StatusCode.FAILED_PRECONDITION


STEP = {"p1_actions": [1, 1], "p2_actions": [2, 2], "n_frames": 4}


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("BatchStep", STEP | {"p1_actions": [1]}, "p1_actions needs 2 values"),
        ("BatchStep", STEP | {"p2_actions": [1, 1, 1]}, "p2_actions needs"),
        *(("BatchStep", STEP | {"p2_actions": [0, bits]}, "0 to 7") for bits in (8, -1, 2**32)),
        *(("BatchStep", STEP | {"n_frames": n}, "at most 3,600") for n in (-1, 3601, 2**63 - 1)),
        ("BatchStep", {"raw": b"\xff\xff"}, "pars"),
        ("BatchReset", {"reset_mask": [True]}, "reset_mask needs"),
        ("StepNFrames", {"p1_action": 8, "nFrames": 1}, "0 to 7"),
        ("StepNFrames", {"nFrames": -4}, "at least 0"),
        *(("InitEnvironments", {"num_environments": n}, "100,000") for n in (0, -1, 2**40)),
    ],
)
def test_invalid_request_returns_status_and_changes_no_env(call_rpc, name, fields, message):
    call_rpc("StartGame")
    call_rpc("InitEnvironments", num_environments=2)
    before = call_rpc("BatchStep", **STEP), call_rpc("StepNFrames", p1_action=2, nFrames=3)
    with pytest.raises(grpc.RpcError) as error:
        call_rpc(name, **fields)
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert message in error.value.details()
    assert (call_rpc("GetBatchRawState"), call_rpc("GetState")) == before
    assert call_rpc("BatchStep", **STEP).frame_counts == [7, 7]


def test_server_command_accepts_unity_flags_and_binds_loopback_port_exclusively():
    command = [FOOTSIES, "server", "-batchmode", "--grpc", "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1]
            (listener,) = process.net_connections()
            assert is_loopback(listener.laddr)
            with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
                for name in ("", *SERVICES):
                    request = health_pb2.HealthCheckRequest(service=name)
                    reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=30)
                    assert reply.status == reply.SERVING
            with pytest.raises(OSError, match="in use"):
                socket.create_server(("127.0.0.1", listener.laddr.port), reuse_port=True)
            port = str(listener.laddr.port)
            second = run_subprocess(sys.executable, "-m", "footsiesgym.server", "--port", port)
        finally:
            process.kill()
    (line,) = second.stderr.splitlines()
    assert (second.returncode, f"Cannot listen on {address}" in line) == (2, True)


def test_server_command_rejects_out_of_range_port(capsys):
    assert run_command(server.main, "--port", 70_000) == 2
    assert "--port must be" in capsys.readouterr().err
