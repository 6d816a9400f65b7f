"""Keeps a pool of servers running in the background, for other processes to connect to.

A supervisor process owns the servers, and restarts any that exits. It runs for as long as its pool
file exists, so stopping it needs no signal and cannot affect an unrelated process.
"""

import contextlib
import dataclasses
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any

import filelock

from footsiesgym.errors import InputError, ServerError
from footsiesgym.footsies.game.pool import Server, build_server_command, launch_servers
from footsiesgym.footsies.game.ports import is_free
from footsiesgym.footsies.server_config import ServerConfig
from footsiesgym.utils.paths import ROOT, get_cache_directory

POLL_SECONDS = 0.25
RELAUNCH_SECONDS = 5  # the minimum interval between two launches of one server
STOP_SECONDS = 30


def start_pool(config: ServerConfig, training_count: int, evaluation_count: int) -> list[list[int]]:
    """Start a supervisor, and return [training ports, evaluation ports] once all are ready."""
    arguments = json.dumps(
        [dataclasses.asdict(config), training_count, evaluation_count, str(_get_pool_directory())]
    )
    supervisor = subprocess.Popen(
        [sys.executable, "-m", __name__, arguments],
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert supervisor.stdout is not None
    with contextlib.ExitStack() as on_failure, supervisor.stdout:
        on_failure.callback(supervisor.kill)
        reply = json.loads(supervisor.stdout.read() or '{"error": "The pool did not start."}')
        if "error" in reply:
            raise ServerError(reply["error"])
        on_failure.pop_all()
    return reply["ports"]


def stop_pools() -> list[int]:
    """Stop this user's pools on this machine, and return their ports once all have exited."""
    stopped = []
    for pool_file in _get_pool_directory().glob("*.json"):
        lock = filelock.FileLock(pool_file.with_suffix(".lock"), timeout=STOP_SECONDS)
        try:
            lock.acquire(blocking=False)  # succeeds only if the supervisor has exited
        except filelock.Timeout:
            stopped += json.loads(pool_file.read_bytes())
        pool_file.unlink(missing_ok=True)
        with lock:
            Path(lock.lock_file).unlink(missing_ok=True)
    return sorted(stopped)


def _get_pool_directory() -> Path:
    # One for each host name, since machines may share a home directory.
    return get_cache_directory() / "pools" / socket.gethostname()


def _supervise_servers(
    config: ServerConfig, training_count: int, evaluation_count: int, directory: Path
) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    pool_file = directory / f"{uuid.uuid4().hex}.json"
    groups = [
        launch_servers(config, training_count),
        launch_servers(dataclasses.replace(config, evaluation=True), evaluation_count),
    ]
    servers = [server for group in groups for server in group]
    for server in servers:
        server.start_game()
        server.release()
    with filelock.FileLock(pool_file.with_suffix(".lock")):
        pool_file.write_text(json.dumps([server.port for server in servers]))
        _send_reply(ports=[sorted(server.port for server in group) for group in groups])
        _restart_dead_servers(servers, build_server_command(config), pool_file)
        for server in servers:
            server.close()


def _restart_dead_servers(servers: list[Server], command: list[str], pool_file: Path) -> None:
    next_launch = dict.fromkeys(servers, 0.0)
    while pool_file.exists():
        time.sleep(POLL_SECONDS)
        for server in servers:
            is_dead = server.process is not None and server.process.get_exit_status() is not None
            if is_dead and time.monotonic() >= next_launch[server] and is_free(server.port):
                next_launch[server] = time.monotonic() + RELAUNCH_SECONDS
                server.launch(command)


def _send_reply(**values: Any) -> None:
    """Print `values` as JSON, then detach both streams, so that their readers reach EOF."""
    print(json.dumps(values), flush=True)
    with Path(os.devnull).open("w") as null_file:
        for stream in (sys.stderr, sys.stdout):
            os.dup2(null_file.fileno(), stream.fileno())


if __name__ == "__main__":
    _settings, _training, _evaluation, _directory = json.loads(sys.argv[1])
    try:
        _supervise_servers(ServerConfig(**_settings), _training, _evaluation, Path(_directory))
    except (InputError, OSError) as _error:
        _send_reply(error=str(_error))
