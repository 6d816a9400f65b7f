"""`footsies serve`, through OpenEnv's own clients and through a raw websocket."""

import contextlib
import functools
import http.client
import json
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from unittest import mock

import numpy as np
import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from experimentation import q_agent, serve
from experimentation.interactive.openenv_services import select_service
from footsiesgym import OneSeatEnv
from footsiesgym.adapters.openenv import sessions
from footsiesgym.polyterra.greedy import GreedyPlayer
from footsiesgym.tee_arena.tools import TOOL_NAMES, ToolGame
from footsiesgym.utils.processes import wait_until
from footsiesgym.utils.sockets import create_listener, find_free_port
from testing.support.helpers import FOOTSIES, run_command
from testing.support.openenv_server import run_server

from openenv import GenericEnvClient  # isort: skip - after its telemetry is disabled
from openenv.core import MCPToolClient  # isort: skip


@pytest.fixture(scope="module")
def tools_url():
    with run_server("tee_arena") as url:
        yield url


def open_websocket(url, path="/ws"):
    return connect(url.replace("http", "ws") + path, proxy=None, max_size=None)


def send_request(socket, message):
    socket.send(json.dumps(message) if isinstance(message, dict) else message)
    return json.loads(socket.recv(30))


def open_connection(url):
    return contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=30))


def send_post(url, path, body, **headers):
    """Return the status and the body of the response, on a new connection."""
    with open_connection(url) as connection:
        connection.request("POST", path, body, {"Content-Type": "application/json"} | headers)
        response = connection.getresponse()
        return response.status, response.read()


def call_mcp(connection, method, **params):
    """Return the JSON-RPC result, or None after an error."""
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    connection.request("POST", "/mcp", json.dumps(request))
    return json.load(connection.getresponse()).get("result")


def call_mcp_once(url, method, **params):
    with open_connection(url) as connection:
        return call_mcp(connection, method, **params)


def call_tool(socket, name, **arguments):
    data = {"type": "call_tool", "tool_name": name, "arguments": arguments}
    return send_request(socket, {"type": "step", "data": data})["data"]


def assert_observation_equal(result, expected):
    if isinstance(expected, dict):  # Polyterra, whose empty slots are not sent
        expected = expected | {"slots": expected["slots"][expected["slots"].any(axis=1)].tolist()}
    np.testing.assert_equal(result.observation["observation"], expected)


@pytest.mark.parametrize(
    ("game", "arguments", "config", "action"),
    [
        ("footsies", ["--opponent", "cpu", "--seat", "p2"], {"opponent": "cpu", "seat": "p2"}, 2),
        ("crossy_road", ["env.max_steps=3"], {"max_steps": 3}, 4),
        ("polyterra", ["env.max_turns=2"], {"opponent": "greedy", "max_turns": 2}, 0),
        ("tee_arena", ["--arrays"], {"opponent": "bot"}, [2, 0, 0, 1, 0, 0]),
    ],
)
def test_openenv_client_matches_local_env(game, arguments, config, action):
    env = OneSeatEnv(game, **config)
    with run_server(game, *arguments) as url, GenericEnvClient(base_url=url).sync() as client:
        expected, _ = env.reset(seed=3)
        result, step_count = client.reset(seed=3, episode_id="mine"), 0
        assert_observation_equal(result, expected)
        while not result.done:
            result, step_count = client.step({"action": action}), step_count + 1
            expected, reward, terminated, truncated, _ = env.step(action)
            assert_observation_equal(result, expected)
            assert (result.reward, result.done) == (reward, terminated or truncated)
        assert result.observation["truncated"] == truncated
        state = client.state()
        assert (state["episode_id"], state["step_count"]) == ("mine", step_count)


def test_invalid_message_returns_error_and_preserves_episode():
    def make_step(data):
        return {"type": "step", "data": data}

    invalid_messages = [
        *("{", "[]", "3", "null", b"{}", "[" * 5000, "1" * 5000, " " * 1_000_001 + "{}"),
        *('{"type": "\\ud800"}', '{"type": "step", "data": {"action": NaN}}', {"type": []}),
        *({}, {"type": "dance"}, {"type": "step"}),
        *(make_step({}), make_step({"action": 0, "extra": 1})),
        *(make_step({"action": a}) for a in (512, -1, 511, 0.5, "0", None, [0], True, 10**30)),
        *({"type": "reset", "data": d} for d in ({"seed": -1}, {"sede": 1}, {"episode_id": 3})),
    ]
    with run_server("polyterra", "env.num_players=2") as url, open_websocket(url) as socket:
        assert "reset" in send_request(socket, make_step({"action": 0}))["data"]["message"]
        send_request(socket, {"type": "reset", "data": {"seed": 0}})
        expected = [send_request(socket, make_step({"action": 0})) for _ in range(2)]
        send_request(socket, {"type": "reset", "data": {"seed": 0}})
        assert send_request(socket, make_step({"action": 0})) == expected[0]
        assert [m for m in invalid_messages if send_request(socket, m)["type"] != "error"] == []
        assert send_request(socket, make_step({"action": 0})) == expected[1]


def test_websocket_tool_calls_match_local_tool_game(tools_url):
    game, rewards, kills = ToolGame(), [], []
    with open_websocket(tools_url) as socket:
        tool_list = send_request(socket, {"type": "step", "data": {"type": "list_tools"}})["data"]
        schemas = {tool["name"]: tool["input_schema"] for tool in tool_list["observation"]["tools"]}
        assert tuple(schemas) == TOOL_NAMES
        assert schemas["move"]["properties"]["direction"]["enum"] == ["left", "right", "none"]
        for seed in range(10):
            send_request(socket, {"type": "reset", "data": {"seed": seed}})
            game.reset(seed)
            while not game.done:
                for name, arguments in (("shoot", {"weapon": 4}), ("get_status", {})):
                    data, reply = call_tool(socket, name, **arguments), game.call(name, arguments)
                    text = data["observation"]["result"]["data"]
                    assert (text, data["reward"], data["done"]) == reply[:3]
                    rewards.append(data["reward"])
            kills.append(round(sum(rewards) - 0.01 * game.steps) + (5 if "STATUS" in text else -10))
            assert f"Kills: {kills[-1]}" in text
            rewards.clear()
        assert sum(kills) > 0
        for name, error_type in (("fly", "tool_not_found"), ("aim", "invalid_args")):
            observation = call_tool(socket, name)["observation"]
            assert (observation["result"], observation["error"]["error_type"]) == (None, error_type)


def test_mcp_lists_and_calls_tools(tools_url):
    def call_method(method, **params):
        return send_request(socket, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    with open_websocket(tools_url, "/mcp") as socket:
        tools = call_method("tools/list")["result"]["tools"]
        assert [tool["name"] for tool in tools if tool["inputSchema"]] == list(TOOL_NAMES)
        assert send_request(socket, "[]")["error"]["code"] == -32700
        assert "error" in call_method("tools/call", name="move", arguments={"direction": "up"})
        assert call_method("tools/call", name="jump")["result"]["content"][0]["text"] == "Jumped."
        assert call_method("tools/call", name="get_status")["result"]["data"][:7] == "Tick: 5"
    with MCPToolClient(base_url=tools_url).sync() as client:
        assert len(client.list_tools()) == 6
        assert client.call_tool("move", direction="left") == "Moving left."
        assert client.call_tool("get_status").startswith("Tick: 5")


@pytest.mark.parametrize(
    ("host", "origin", "is_accepted"),
    [
        ("127.0.0.1:8000", None, True),
        ("LOCALHOST:9", None, True),
        ("[::1]:8000", None, True),
        ("localhost:8000", "http://localhost:8000", True),
        ("localhost:8000", "http://localhost:3000", False),
        ("127.0.0.1:8000", "https://page.example", False),
        ("127.0.0.1:8000", "null", False),
        ("page.example:8000", None, False),
        ("localhost.page.example", "http://localhost.page.example", False),
    ],
)
def test_host_and_origin_are_validated(tools_url, host, origin, is_accepted):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    assert send_post(tools_url, "/mcp", "{}", **headers)[0] == (200 if is_accepted else 403)
    rejection = pytest.raises(InvalidStatus, match="403")
    for path in ("/ws", "/mcp"):
        with open_connection(tools_url) as connection:
            connection.connect()  # so that `host` is only a header, and is never resolved
            with (
                contextlib.nullcontext() if is_accepted else rejection,
                connect(f"ws://{host}{path}", sock=connection.sock, origin=origin),
            ):
                pass


def test_public_server_accepts_any_host_except_from_browsers():
    with run_server("crossy_road", "--host=0.0.0.0") as url:  # it still binds only loopback
        assert send_post(url, "/reset", "{}", Host="game:8000")[0] == 200
        assert send_post(url, "/reset", "{}", Host="game:8000", Origin="http://game:8000")[0] == 403


def test_http_body_size_is_limited(tools_url):
    body = b"{}".ljust(1_000_000)
    assert send_post(tools_url, "/reset", body)[0] == 200
    assert send_post(tools_url, "/reset", iter([body]))[0] == 200
    for path in ("/reset", "/step", "/mcp"):
        for oversized_body in (body + b" ", iter([body, b" "])):  # an iterator is sent chunked
            assert send_post(tools_url, path, oversized_body) == (413, b"Content Too Large")


@pytest.mark.parametrize(
    "value",
    [b"NaN", b"-Infinity", b"1e999", b'"\\ud800"', b'"\xff"', b"[" * 5000, b"9" * 5000],
    ids=lambda value: str(value[:10]),
)
def test_invalid_json_value_is_client_error(tools_url, value):
    assert send_post(tools_url, "/reset", b'{"seed": %s}' % value)[0] == 422
    assert send_post(tools_url, "/step", b'{"action": {"tool_name": %s}}' % value)[0] == 422
    _, reply = send_post(tools_url, "/mcp", b'{"jsonrpc": "2.0", "method": "a", "id": %s}' % value)
    assert json.loads(reply)["error"]["code"] == -32700


def test_crashed_client_loses_its_session_and_slow_clients_keep_theirs(monkeypatch):
    monkeypatch.setattr(sessions, "IDLE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(sessions, "REAP_INTERVAL_SECONDS", 0.05)

    def create_session():
        return call_mcp_once(url, "openenv/session/create")

    def has_session(session):
        return call_mcp_once(url, "tools/list", **session) is not None

    with (
        run_server("tee_arena", "--max-games=5") as url,
        open_websocket(url) as websocket,
        MCPToolClient(base_url=url).sync() as client,
        open_connection(url) as persistent_connection,
    ):
        call_tool(websocket, "jump")
        client.call_tool("jump")
        persistent_session = call_mcp(persistent_connection, "openenv/session/create")
        connectionless_session, crashed_session = create_session(), create_session()
        path = f"/ws?session_id={crashed_session['session_id']}"
        with open_websocket(url, path) as crashed_websocket:
            call_tool(crashed_websocket, "jump")
            time.sleep(0.6)
            assert has_session(connectionless_session)
            assert create_session() is None
            crashed_websocket.socket.shutdown(2)
        # Each probe counts as activity, so they are further apart than the timeout.
        assert wait_until(lambda: time.sleep(0.8) or not has_session(crashed_session), 10)
        assert create_session()

        # The server is full again, so the longest idle session without a connection is evicted.
        assert create_session()
        assert not has_session(connectionless_session)
        assert has_session(persistent_session)
        assert client.call_tool("get_status").startswith("Tick: 5")
        assert send_request(websocket, {"type": "state"})["data"]["step_count"] == 1


def test_port_refuses_connections_until_warm_up_ends(monkeypatch):
    port, events = find_free_port(), []

    def record_event(name):
        with open_connection(f"127.0.0.1:{port}") as connection:
            try:
                connection.connect()
                events.append((name, "accepted"))
            except ConnectionRefusedError:
                events.append((name, "refused"))

    monkeypatch.setitem(sys.modules, "gradio", sys.modules.get("gradio"))
    monkeypatch.setattr(
        ToolGame, "jump", functools.wraps(ToolGame.jump)(lambda _: record_event("step"))
    )
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: record_event("run"))
    assert run_command(serve.main, "tee_arena", "--port", port) == 0
    assert events == [("step", "refused"), ("run", "accepted")]


def test_warm_up_reaches_opponent_in_turn_based_game():
    with mock.patch.object(GreedyPlayer, "act", autospec=True, side_effect=GreedyPlayer.act) as act:
        select_service(serve._parse_arguments(["polyterra"]))
    assert act.called


def test_q_agent_learns_same_table_locally_and_remotely(tools_url, tmp_path):
    for name, url_option in (("local.json", []), ("remote.json", ["--url", tools_url])):
        arguments = "train", tmp_path / name, "--episodes", 5, *url_option
        assert run_command(q_agent.main, *arguments) == 0
    assert (tmp_path / "local.json").read_text() == (tmp_path / "remote.json").read_text()


def test_serve_isolates_sessions_limits_them_and_binds_loopback():
    command = [FOOTSIES, "serve", "footsies", "--port=0", "--max-games=2", "--opponent=champion"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with open_websocket(url) as first, open_websocket(url) as second:
                for socket in (first, second):
                    send_request(socket, {"type": "reset", "data": {}})
                send_request(first, {"type": "step", "data": {"action": 1}})
                states = [send_request(s, {"type": "state"})["data"] for s in (first, second)]
                assert [state["step_count"] for state in states] == [1, 0]
                with open_websocket(url) as third:
                    assert json.loads(third.recv(30))["data"]["code"] == "CAPACITY_REACHED"
                sockets = psutil.Process(process.pid).net_connections()
                addresses = {addr.ip for s in sockets for addr in (s.laddr, s.raddr) if addr}
                assert addresses == {"127.0.0.1"}
            body, headers = b'{"action": {"action": 0}}', {"Content-Type": "application/json"}
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with pytest.raises(urllib.error.HTTPError) as error_info:
                opener.open(urllib.request.Request(f"{url}/step", body, headers))
            assert b"play over /ws" in error_info.value.read()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tee-arena"], "Did you mean 'tee_arena'"),
        (["tee_arena", "--opponent", "champion"], "champion plays footsies, not tee_arena"),
        (["footsies", "--opponent", "bot"], "bot is a scripted opponent in tee_arena"),
        (["footsies", "--opponent", "champion", "env.frame_skip=2"], "frame_skip"),
        (["tee_arena", "loadout=all"], "as env.KEY=VALUE"),
        (["tee_arena", "env.lodout=all"], "Did you mean 'loadout'"),
        (["tee_arena", "--max-games", 0], "--max-games must be at least 1"),
    ],
)
def test_serve_rejects_invalid_arguments_at_startup(arguments, cause, capsys):
    assert run_command(serve.main, *arguments, "--port", 0) == 2
    assert cause in capsys.readouterr().err


def test_commands_report_port_in_use_and_missing_server(tmp_path, capsys):
    with create_listener("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        assert run_command(serve.main, "footsies", "--port", port) == 2
        listener.shutdown(2)  # the port stays bound, and refuses connections
        url = f"--url=ws://127.0.0.1:{port}"
        assert run_command(q_agent.main, "train", tmp_path / "q.json", url) == 2
    errors = capsys.readouterr().err
    assert f"Cannot listen on 127.0.0.1:{port}" in errors
    assert "It needs `footsies serve tee_arena`" in errors
