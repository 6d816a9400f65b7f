"""Training on our server pools, compared with training on the embedded game."""

import argparse
import statistics
from functools import partial

from experimentation.benchmarks.baselines.builders import get_overrides, get_timing, open_trainer
from experimentation.benchmarks.interleaving import Builder, run_interleaved_benchmark
from experimentation.benchmarks.timing import Rows, compute_median_ratio
from experimentation.config import load_settings

TITLE = "The quick recipe through our servers, in env steps"


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each runner count."""
    rows = []
    for runner_count in [0] if options.quick else [0, 2]:
        shared = [*get_overrides(options), f"resources.runners={runner_count}", "stop.minutes=1000"]
        builders: dict[str, Builder] = {
            backend: partial(open_trainer, load_settings([*shared, f"env.backend={backend}"]))
            for backend in ("embedded", "server")
        }
        embedded, served = run_interleaved_benchmark(builders, *get_timing(options)).values()
        rows.append(
            {
                "layout": f"{runner_count} runners" if runner_count else "one process",
                "embedded, steps/s": statistics.median(embedded),
                "served, steps/s": statistics.median(served),
                "ratio": compute_median_ratio(served, embedded),
            }
        )
    return rows
