"""The Unity build's download and cache, on loopback, with our server as the executable."""

import dataclasses
import hashlib
import http.server
import io
import os
import shlex
import subprocess
import sys
import threading
import time
import types
import zipfile

import numpy as np
import psutil
import pytest

from experimentation import train
from footsiesgym import InputError, make, make_batch
from footsiesgym.footsies.game import unity_builds
from footsiesgym.footsies.game.pool import build_server_command
from footsiesgym.footsies.game.unity_builds import BUILDS, build_unity_command
from footsiesgym.footsies.server_config import ServerConfig
from footsiesgym.utils.validation import validate_config
from testing.support.helpers import (
    find_server_ports,
    run_command,
    sample_random_actions,
    wait_until_exited,
)

pytestmark = pytest.mark.fixed_ports

# Without `exec`, so that the server is a grandchild.
MOCK_EXECUTABLE = f'#!/bin/sh\n{shlex.quote(sys.executable)} -m footsiesgym.server "$@"\nexit\n'
LINUX = ("linux", True)


def create_zip(entries):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in entries.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return content.getvalue()


class ArchiveHandler(http.server.BaseHTTPRequestHandler):
    """Serves the archive. The first component of the path selects a failure mode."""

    def do_GET(self):
        mode, body = self.path.split("/")[1], self.server.archive
        self.server.requests.append(mode)
        time.sleep(0.5 * (mode == "slow"))
        self.send_response(404 if mode == "missing" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write({"truncated": body[:100], "corrupt": body[::-1]}.get(mode, body))

    def log_message(self, *_):
        pass


@pytest.fixture
def serve_archive(monkeypatch):
    """Yield a function that serves an archive from `sources`, and returns the request log."""

    def serve_archive(*sources, entries=None, build=LINUX):
        """"""
        http_server.archive = create_zip(
            entries or {f"build/{BUILDS[build].executable}": MOCK_EXECUTABLE}
        )
        sha256 = hashlib.sha256(http_server.archive).hexdigest()
        monkeypatch.setitem(BUILDS, build, dataclasses.replace(BUILDS[build], sha256=sha256))
        urls = [f"http://127.0.0.1:{http_server.server_port}/{source}/" for source in sources]
        monkeypatch.setattr(unity_builds, "SOURCES", urls)
        return http_server.requests

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ArchiveHandler) as http_server:
        http_server.requests = []
        threading.Thread(target=http_server.serve_forever, args=[0.01]).start()
        yield serve_archive
        http_server.shutdown()


def list_files(directory):
    return [p.name for p in directory.rglob("*") if p.is_file() and p.suffix != ".lock"]


def test_unity_build_is_downloaded_once_and_matches_embedded_game(
    serve_archive, cache_directory, capsys
):
    requests = serve_archive("missing", "good")
    for env_count in (1, 3):
        embedded = make_batch("footsies", env_count)
        with make_batch("footsies", env_count, backend="unity") as unity:
            (server,) = find_server_ports(psutil.Process()).values()
            # Without --host, the real build binds 0.0.0.0.
            arguments = f"--host 127.0.0.1 -batchmode --grpc --port {unity.server.port}"
            assert server.cmdline()[-6:] == arguments.split()
            unity.reset(), embedded.reset()
            for actions in sample_random_actions(100, env_count):
                actual, expected = unity.step(actions), embedded.step(actions)
                np.testing.assert_array_equal(actual.observations, expected.observations)
        assert wait_until_exited([server])
    assert (requests, list_files(cache_directory)) == (["missing", "good"], ["footsies.x86_64"])
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "cause"),
    [("corrupt", "SHA256 hash"), ("truncated", "IncompleteRead"), ("missing", "404")],
)
def test_failed_download_reports_cause_and_leaves_no_files(
    serve_archive, cache_directory, source, cause
):
    serve_archive(source, source)
    with pytest.raises(InputError, match=f"(?s)Cannot download.*{cause}.*{cause}"):
        build_unity_command(*LINUX, None)
    assert [path for path in (cache_directory / "unity").iterdir() if path.suffix != ".lock"] == []
    serve_archive(source, "good")
    assert os.access(build_unity_command(*LINUX, None)[0], os.X_OK)


def test_concurrent_processes_download_once(serve_archive):
    requests = serve_archive("slow")
    program = f"""
import sys
from footsiesgym.footsies.game.unity_builds import *
from footsiesgym.footsies.game import unity_builds
unity_builds.SOURCES, BUILDS[{LINUX}] = {unity_builds.SOURCES}, {BUILDS[LINUX]}
print(flush=True), sys.stdin.read()
print(Path(build_unity_command(*{LINUX}, None)[0]).read_text(), end="")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(3)]
    assert [process.stdout.readline() for process in processes] == ["\n"] * 3
    for process in processes:
        process.stdin.close()
    for process in processes:
        with process:
            assert process.stdout.read() == MOCK_EXECUTABLE
    assert requests == ["slow"]


def test_unpacking_writes_nothing_outside_target_directory(
    serve_archive, cache_directory, tmp_path
):
    unsafe_names = ["../../../../escaped", f"{tmp_path}/absolute", "__MACOSX/metadata"]
    serve_archive("good", entries=dict.fromkeys([*unsafe_names, "build/footsies.x86_64"], "text"))
    build_unity_command(*LINUX, None)
    assert list_files(tmp_path) == ["footsies.x86_64"]

    serve_archive("good", entries={"build/readme": ""}, build=("linux", False))
    with pytest.raises(InputError, match=r"has no directory that contains footsies\.x86_64"):
        build_unity_command("linux", False, None)
    assert list_files(cache_directory) == ["footsies.x86_64"]


@pytest.mark.parametrize(("headless", "signed"), [(True, "FOOTSIES"), (False, "build")])
def test_mac_build_is_signed_and_emulated(serve_archive, tmp_path, monkeypatch, headless, signed):
    serve_archive("good", build=("mac", headless))
    monkeypatch.setattr(unity_builds, "sys", types.SimpleNamespace(platform="darwin"))
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "codesign").write_text('#!/bin/sh\necho "$@" > "$0.log"\n')
    (tmp_path / "codesign").chmod(0o755)
    command = build_server_command(
        validate_config(ServerConfig, {"backend": "unity", "headless": headless})
    )
    *emulation, executable = command[:3]
    assert command[3:5] == ["--host", "127.0.0.1"]
    assert (emulation, "-batchmode" in command) == (["arch", "-x86_64"], headless)
    assert executable.endswith(BUILDS["mac", headless].executable)
    *flags, target = (tmp_path / "codesign.log").read_text().split()
    assert (flags[-2:], target.split("/")[-1]) == (["--sign", "-"], signed)


@pytest.mark.parametrize(
    ("system", "settings", "message"),
    [
        ("darwin", {"platform": "linux"}, "linux build does not run on darwin.*Leave platform"),
        ("win32", {}, "no Unity build for win32.*backend=server"),
    ],
)
def test_make_rejects_build_for_another_system(monkeypatch, system, settings, message):
    monkeypatch.setattr(unity_builds, "sys", types.SimpleNamespace(platform=system))
    with pytest.raises(InputError, match=message):
        make({"backend": "unity"}, **settings)


def test_train_uses_binary_path_only_when_given_on_command_line(tmp_path, cache_directory, capsys):
    def train_run(*overrides):
        return run_command(train.main, "--experiment-name", "own", "--debug", *overrides)

    overrides = "env.backend=unity", f"env.binary_path={tmp_path}", "logging.final_games=0"
    assert train_run(*overrides) == 2
    assert "the unpacked directory that contains footsies.x86_64" in capsys.readouterr().err
    (tmp_path / "footsies.x86_64").write_text(MOCK_EXECUTABLE)
    assert train_run(*overrides) == 2
    assert "chmod +x" in capsys.readouterr().err
    (tmp_path / "footsies.x86_64").chmod(0o755)
    assert train_run(*overrides) == 0
    assert not cache_directory.exists()
    assert train_run("stop.env_steps=9999") == 2
    assert "give env.binary_path again" in capsys.readouterr().err
