"""Writes each summary as TensorBoard events."""

import time
from pathlib import Path
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from callbacks.metrics import iterate_curve_points


class TensorBoardCallback(RLlibCallback):
    """Appends each summary and evaluation to an event file in `log_directory`.

    Writes are synchronous: on a full disk, the background thread of a `SummaryWriter` would print
    an unhandled traceback.
    """

    def __init__(self, log_directory: Path) -> None:
        self._path = log_directory / f"events.out.tfevents.{time.time_ns()}"

    def on_train_result(self, *, result: dict[str, Any], **kwargs: Any) -> None:
        for env_steps, values in iterate_curve_points(result):
            self._write_scalars(env_steps, values)

    def _write_scalars(self, env_steps: int, values: dict[str, float]) -> None:
        common_fields = {"step": env_steps, "wall_time": time.time()}
        scalars = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        events = [Event(summary={"value": scalars}, **common_fields)]
        if not self._path.exists():
            self._path.parent.mkdir(exist_ok=True)
            # A START event makes TensorBoard discard what an interrupted run logged after the
            # checkpoint that it resumed from.
            start_event = Event(session_log={"status": SessionLog.START}, **common_fields)
            events = [Event(file_version="brain.Event:2", **common_fields), start_event, *events]
        with self._path.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
