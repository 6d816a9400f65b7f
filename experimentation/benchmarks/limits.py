"""A cluster's bottlenecks: the throughput of one runner and one learner, and fragment size."""

import argparse
import contextlib
import dataclasses
import pickle
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from components.config.run import RunConfig
from components.rollout.buffer import RolloutFragment
from experimentation.benchmarks.baselines.builders import (
    get_timing,
    load_pure_self_play,
    open_algorithm,
)
from experimentation.benchmarks.interleaving import Builder, run_interleaved_benchmark
from experimentation.benchmarks.timing import Iterate, Rows, compute_median_ratio

TITLE = "APPO's limits, in env steps: a runner on one thread, and a learner that never waits"


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for the MLP and one for the LSTM."""
    rows = []
    for model in ("mlp", "lstm"):
        run = load_pure_self_play(options, "algorithm=appo", f"model={model}")
        builders: dict[str, Builder] = {
            "runner": partial(_open_runner, run),
            "learner": partial(_open_learner, run),
        }
        speeds = run_interleaved_benchmark(builders, *get_timing(options))
        with open_algorithm(run) as algorithm:
            fragment = _sample_typical_fragment(algorithm)
        bytes_per_step = len(pickle.dumps(fragment, pickle.HIGHEST_PROTOCOL)) / fragment.env_steps()
        rows.append(
            {
                "net": model,
                "runner, steps/s": statistics.median(speeds["runner"]),
                "learner, steps/s": statistics.median(speeds["learner"]),
                "runners to fill it": compute_median_ratio(speeds["learner"], speeds["runner"]),
                "bytes a step": bytes_per_step,
            }
        )
    return rows


@contextlib.contextmanager
def _open_runner(run: RunConfig) -> Iterator[Iterate]:
    one_thread = dataclasses.replace(run.resources, threads=1)
    with open_algorithm(dataclasses.replace(run, resources=one_thread)) as algorithm:
        yield lambda: algorithm.env_runner.sample()[0].env_steps()


@contextlib.contextmanager
def _open_learner(run: RunConfig) -> Iterator[Iterate]:
    with open_algorithm(run) as algorithm:
        fragment = _sample_typical_fragment(algorithm)
        initial_tensors = algorithm.learners.export_tensors()

        def learn() -> int:
            # Repeated updates on one fragment would overfit, and produce slow denormal floats.
            algorithm.learners.import_tensors(initial_tensors)
            algorithm.learners.update([fragment], progress=0, iteration=0)
            return fragment.env_steps()

        yield learn


def _sample_typical_fragment(algorithm: Any) -> RolloutFragment:
    """Return the third fragment: in the first, all episodes start together."""
    return [algorithm.env_runner.sample()[0] for _ in range(3)][-1]
