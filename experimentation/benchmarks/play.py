"""Live play: start-up time, frame time and recording time."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch
from PIL import Image, ImageSequence

from components.module_repository import ModuleRepository
from components.storage.reserved_names import CHAMPION
from experimentation.benchmarks.timing import Rows, time_command
from experimentation.interactive.players import PlayerAssignment
from footsiesgym.screen.live import record_gif

TITLE = "Live play of the champion against itself, with a warm Numba cache"
LONG_MATCH = {"wins": 9}
# Runs `footsies play`, prints a line for each image shown, and exits at the second.
LAUNCH_SCRIPT = """
import os
from experimentation import play
from footsiesgym.screen.window import Window

def show_and_report(window, image, show=Window.show, shown=[]):
    show(window, image)
    print(flush=True)
    shown.append(image)
    if len(shown) == 2:
        os._exit(0)

Window.show = show_and_report
play.main([])
"""


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each metric."""
    torch.set_num_threads(1)
    champion = ModuleRepository().get(CHAMPION)
    assignment = PlayerAssignment(champion.spec, [CHAMPION] * 2, dict.fromkeys((0, 1), champion))
    seconds, launch_count = (2, 1) if options.quick else (60, 5)
    _time_frames(assignment, 2)  # loads the kernels
    frame_ms = 1000 * np.array(_time_frames(assignment, seconds))
    window_seconds, match_seconds = np.median([_time_launch() for _ in range(launch_count)], axis=0)
    metrics = {
        "seconds until the window opens": window_seconds,
        "seconds until the match begins": match_seconds,
        "ms for a frame's inference, rules and drawing, median": statistics.median(frame_ms),
        "the same, 99th percentile": np.percentile(frame_ms, 99),
        "seconds to play and record a minute": _time_recording(assignment, seconds) * 60 / seconds,
    }
    if not options.quick:
        metrics |= _time_record_command()
    return [{"figure": name, "value": float(value)} for name, value in metrics.items()]


def _time_frames(assignment: PlayerAssignment, seconds: int) -> list[float]:
    """Return the seconds of each frame in which the agents act."""
    match = assignment.start(LONG_MATCH, {})
    times: list[float] = []
    source = assignment.create_input_source(match, seed=0)
    while not match.is_over and len(times) < seconds * match.frame_rate / 2:
        start, input_count = time.perf_counter(), len(match.inputs)
        match.play_frame(source)
        match.draw(overlay=True)
        times += [time.perf_counter() - start] * (len(match.inputs) - input_count)
    return times


def _time_recording(assignment: PlayerAssignment, seconds: int) -> float:
    start, match = time.perf_counter(), assignment.start(LONG_MATCH, {})
    record_gif(match, assignment.create_input_source(match, seed=0), seconds=seconds)
    if match.is_over:
        raise RuntimeError(f"The match took less than {seconds} s.")
    return time.perf_counter() - start


def _time_launch() -> list[float]:
    """Return the seconds to the first two images. Without a display, SDL renders to memory."""
    environment = ({} if "DISPLAY" in os.environ else {"SDL_VIDEODRIVER": "dummy"}) | os.environ
    start, command = time.perf_counter(), [sys.executable, "-P", "-c", LAUNCH_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout is not None
        return [time.perf_counter() - start for _ in process.stdout]


def _time_record_command() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        gif, match = f"{directory}/match.gif", (CHAMPION, CHAMPION, "--wins", "5", "--seed", "0")
        seconds = time_command(directory, "play", *match, "--record", gif)
        with Image.open(gif) as animation:
            length = sum(frame.info["duration"] for frame in ImageSequence.Iterator(animation))
    return {f"seconds for the whole command to record a match of {length / 1000:.0f} s": seconds}
