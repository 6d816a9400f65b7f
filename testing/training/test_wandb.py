"""The Weights & Biases mirror: offline, and against a mock server on loopback."""

import http.server
import json
import socket
import struct
import sys
import threading

import pytest
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

from experimentation import train
from testing.support.helpers import FOOTSIES, run_command, run_subprocess

FILE_HEADER_BYTES, BLOCK_BYTES, CHUNK_HEADER = 7, 32768, struct.Struct("<IHB")
FULL_CHUNK, LAST_CHUNK = 1, 4


def read_records(path):
    """Yield the records of a .wandb file: a LevelDB log, split into chunks that fit its blocks."""
    data, offset, record = path.read_bytes(), FILE_HEADER_BYTES, b""
    while offset + CHUNK_HEADER.size <= len(data):
        _, size, kind = CHUNK_HEADER.unpack_from(data, offset)
        offset += CHUNK_HEADER.size + size
        record += data[offset - size : offset]
        offset += -offset % BLOCK_BYTES if -offset % BLOCK_BYTES < CHUNK_HEADER.size else 0
        if kind in (FULL_CHUNK, LAST_CHUNK):
            yield Record.FromString(record)
            record = b""


def test_wandb_mirrors_metrics_and_keeps_run_id_on_resume(results_directory, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for kind in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path))
    rejected = run_subprocess(
        FOOTSIES, "train", "--experiment-name", "run", "--debug", "logging.wandb=a/b"
    )
    assert "Weights & Biases did not start" in rejected.stderr
    for override in ("logging.wandb=fights", "stop.env_steps=9216"):
        process = run_subprocess(FOOTSIES, "train", "--experiment-name", "run", "--debug", override)
        assert process.returncode == 0, process.stderr

    wandb_records = [
        r
        for path in sorted(results_directory.glob("run/wandb/*-run-*/*.wandb"))
        for r in read_records(path)
    ]
    first, second = (record.run for record in wandb_records if record.HasField("run"))
    assert (first.project, first.display_name, first.run_id) == ("fights", "run", second.run_id)
    assert first.host != socket.gethostname()
    assert not any(
        record.HasField("stats") or record.HasField("output_raw") for record in wandb_records
    )
    rows = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in wandb_records
    ]
    events = EventAccumulator(str(results_directory / "run/tensorboard")).Reload()
    for tag in ("learner/entropy", "evaluation/cpu/win_rate"):
        mirrored = [(row["env_steps"], round(row[tag], 4)) for row in rows if tag in row]
        assert mirrored == [(point.step, round(point.value, 4)) for point in events.Scalars(tag)]


class MockWandbHandler(http.server.BaseHTTPRequestHandler):
    """The parts of W&B's API that the real client needs to start, resume and finish a run."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, reply = 200, {}
        if self.path == "/graphql":
            status, reply = self.answer_query(json.loads(body))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def answer_query(self, request):
        if "upsertBucket" not in request["query"]:
            viewer = {"id": "1", "entity": "me", "flags": "{}", "teams": {"edges": []}}
            return 200, {"data": {"viewer": viewer, "createRunFiles": {"files": []}}}
        run_id = request["variables"]["name"]
        if run_id in self.server.errors:
            status, message = self.server.errors[run_id]
            return status, {"errors": [{"message": message}]}
        self.server.run_ids.add(run_id)
        bucket = {"id": "1", "name": run_id, "project": {"name": "p", "entity": {"name": "me"}}}
        return 200, {"data": {"upsertBucket": {"bucket": bucket}}}

    def log_message(self, *_):
        pass


@pytest.fixture
def wandb_server(monkeypatch, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), MockWandbHandler) as server:
        server.run_ids, server.errors = set(), {}
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("WANDB_INIT_TIMEOUT", "3")
        for kind in ("CONFIG", "CACHE", "DATA"):
            monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path))
        yield server
        wandb.teardown()
        server.shutdown()


def test_resume_creates_new_wandb_run_only_if_previous_was_deleted(wandb_server, results_directory):
    def train_until_step(env_steps):
        overrides = "logging.wandb=p", "logging.final_games=0", f"stop.env_steps={env_steps}"
        return run_command(train.main, "--experiment-name", "run", "--debug", *overrides)

    id_file = results_directory / "run/wandb/id"
    assert train_until_step(1) == 0
    (old_id,) = wandb_server.run_ids
    wandb_server.errors[old_id] = 403, "permission denied"
    assert (train_until_step(2048), id_file.read_text()) == (2, old_id)

    # The service's reply, as quoted in https://github.com/wandb/wandb/issues/10669.
    message = f"run {old_id} was previously created and deleted; try a new run id"
    wandb_server.errors[old_id] = 409, message
    assert train_until_step(2048) == 0
    assert wandb_server.run_ids - {old_id} == {id_file.read_text()}


def test_wandb_is_off_by_default_and_missing_package_is_reported(
    results_directory, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert run_command(train.main, "--experiment-name", "on", "logging.wandb=fights") == 2
    assert "pip install wandb" in capsys.readouterr().err
    assert run_command(train.main, "--experiment-name", "off", "--debug") == 0
    assert [path.name for path in results_directory.iterdir()] == ["off"]
