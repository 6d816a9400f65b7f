"""Compilation does not count as training time."""

import time

import numba
import torch
from numba.core import event

from components.cuda_graphs import GraphRunner
from components.training_clock import COMPILATION_MESSAGE, TRAINING_CLOCK, PausableClock
from experimentation import train
from footsiesgym.players import RandomPlayer
from testing.support.helpers import build_algorithm, create_small_config, run_command


def compile_new_kernel():
    """Return the seconds that the compilation took."""
    durations = []
    with event.install_timer("numba:compile", durations.append):
        numba.njit(lambda: 0)()
    return durations[0]


def test_overlapping_pauses_are_excluded_once(monkeypatch):
    now, clock = 0, PausableClock()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    now = 1
    with clock.pause():
        now = 3
        with clock.pause():
            now = 7
        assert clock.get_time() == 1
    now = 10
    clock.exclude_seconds(2)
    assert clock.get_time() == 2


def test_opponent_compilation_uses_no_training_time(monkeypatch):
    def compile_and_act(*arguments):
        monkeypatch.setattr(RandomPlayer, "act", act)
        durations.extend(compile_new_kernel() for _ in range(5))
        return act(*arguments)

    act, durations = RandomPlayer.act, []
    with build_algorithm(create_small_config()) as algorithm:
        algorithm.train()
        start_time = time.monotonic()
        initial_seconds = algorithm.checkpoint().counters.seconds
        monkeypatch.setattr(RandomPlayer, "act", compile_and_act)
        seconds = algorithm.train()["seconds"] - initial_seconds
        assert len(durations) == 5
        assert 0 < seconds < time.monotonic() - start_time - sum(durations)


def test_capturing_a_graph_uses_no_training_time():
    class Target:
        get_state_tensors, get_outputs = list, dict

        def run(self, compiler):
            times.extend(TRAINING_CLOCK.get_time() for _ in range(2))

    times = []
    runner = GraphRunner("test", Target(), torch.device("cpu"))
    runner.capture()
    runner()
    assert times[0] == times[1] < times[2] <= times[3]


def test_train_reports_compilation_once_and_only_when_it_happens(monkeypatch, capsys):
    def count_messages(name):
        assert (
            run_command(
                train.main, "--experiment-name", name, "--debug", "env=quiz", "stop.env_steps=1"
            )
            == 0
        )
        return capsys.readouterr().out.count(COMPILATION_MESSAGE)

    count_messages("first")  # which compiles if the cache is empty
    assert count_messages("warm") == 0
    act = RandomPlayer.act

    def compile_and_act(*arguments):
        monkeypatch.setattr(RandomPlayer, "act", act)
        compile_new_kernel(), compile_new_kernel()
        return act(*arguments)

    monkeypatch.setattr(RandomPlayer, "act", compile_and_act)
    assert count_messages("cold") == 1
