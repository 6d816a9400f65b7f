"""Builders of the benchmarked trainers. Each runs, and imports, in a process of its own."""

import argparse
import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ray
import torch

from components.config.run import RunConfig
from components.distributed.cluster import find_hardware
from components.distributed.resources import plan_resources
from experimentation.benchmarks.interleaving import Builder, run_interleaved_benchmark
from experimentation.benchmarks.timing import Iterate
from experimentation.config import load_settings
from models.architecture import PREPROCESSOR_KEYS

QUICK_RECIPE = "experiment=footsies_quick"


def get_overrides(options: argparse.Namespace) -> list[str]:
    """Return overrides of the quick recipe: like the baselines, it has one network, no magnet."""
    return [
        QUICK_RECIPE,
        f"model.hidden=[{options.hidden},{options.hidden}]",
        f"resources.threads={options.threads or 'null'}",
        "resources.device=cpu",
        "resources.runners=0",
        *(["algorithm.games=16", "algorithm.minibatch=256"] if options.quick else []),
    ]


def load_pure_self_play(options: argparse.Namespace, *overrides: str) -> RunConfig:
    """Load a config with no scripted opponents, which would save our trainer alone some work."""
    shared = ["self_play.scripted_share=0", "stop.minutes=1000", "model.precision=fp32"]
    shared += [f"model.{key}=false" for key in PREPROCESSOR_KEYS]  # the baselines have none
    return load_settings([*get_overrides(options), *shared, *overrides])


def get_timing(options: argparse.Namespace) -> tuple[int, float]:
    """Return the number of repeats for each case, and the minimum seconds of each."""
    return (1, 0.0) if options.quick else (9, 3.0)


@contextlib.contextmanager
def open_algorithm(run: RunConfig) -> Iterator[Any]:
    """Yield the algorithm with metrics and TensorBoard callbacks, as `footsies train` runs it."""
    from callbacks.metrics import MetricsCallback
    from callbacks.tensorboard_log import TensorBoardCallback
    from components.algorithm import SelfPlay, SelfPlayConfig

    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        cleanup.callback(ray.shutdown)
        callbacks: list[Callable[[], Any]] = [
            MetricsCallback,
            partial(TensorBoardCallback, Path(directory)),
        ]
        algorithm = SelfPlay(SelfPlayConfig().for_run(run, callbacks))
        cleanup.callback(algorithm.stop)
        yield algorithm


@contextlib.contextmanager
def open_trainer(run: RunConfig) -> Iterator[Iterate]:
    """Yield a function that trains our algorithm for one iteration, and returns the env steps."""
    with open_algorithm(run) as algorithm:
        yield lambda: int(algorithm.train()["env_runners"]["num_env_steps_sampled"])


@contextlib.contextmanager
def open_plain_loop(run: RunConfig) -> Iterator[Iterate]:
    """Yield a function that runs one iteration of `PlainLoop`, and returns the env steps."""
    from experimentation.benchmarks.baselines.plain_loop import PlainLoop

    _match_thread_count(run)
    yield PlainLoop(run).iterate


def select_fastest_stock(run: RunConfig, layouts: Sequence[tuple[int, ...]]) -> tuple[str, Builder]:
    """Return the name and builder of stock RLlib with the fastest of `layouts`.

    A layout is (runner count, envs per runner[, remote learner count]).
    """

    def measure_speed(layout: tuple[int, ...]) -> float:
        builders: dict[str, Builder] = {"stock": partial(_open_stock, run, *layout)}
        return max(run_interleaved_benchmark(builders, 3, 3.0)["stock"])

    best = layouts[0] if len(layouts) == 1 else max(layouts, key=measure_speed)
    runners, envs, *learners = best
    name = f"stock RLlib, {runners} × {envs} envs{', remote learner' * any(learners)}"
    return name, partial(_open_stock, run, *best)


@contextlib.contextmanager
def _open_stock(run: RunConfig, *layout: int) -> Iterator[Iterate]:
    from experimentation.benchmarks.baselines.stock_rllib import build_stock_algorithm

    _match_thread_count(run)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(ray.shutdown)
        algorithm = build_stock_algorithm(run, *layout)
        cleanup.callback(algorithm.stop)
        yield algorithm.iterate


def _match_thread_count(run: RunConfig) -> None:
    torch.set_num_threads(plan_resources(run, find_hardware(None)).threads)
