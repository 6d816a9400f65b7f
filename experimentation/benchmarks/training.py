"""PPO in one process and two baselines, with the same game, network, batch and precision."""

import argparse
import statistics
from functools import partial

import torch

from components.distributed.cluster import count_usable_cores
from experimentation.benchmarks.baselines.builders import (
    get_timing,
    load_pure_self_play,
    open_plain_loop,
    open_trainer,
    select_fastest_stock,
)
from experimentation.benchmarks.interleaving import Builder, run_interleaved_benchmark
from experimentation.benchmarks.timing import Rows, compute_median_ratio
from models.networks import has_fast_bf16

TITLE = "Self-play PPO on the CPU, in env steps (both players act and learn)"
TRAINER_NAME = "footsiesgym"


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each trainer and precision."""
    core_count, rows = count_usable_cores(), []
    layouts = [(0, 64), (core_count, 16), (core_count, 64), (core_count, 256)]
    layouts = [(0, 4)] if options.quick else layouts
    precisions = ["fp32", "bf16"] if has_fast_bf16(torch.device("cpu")) else ["fp32"]
    for precision in [options.precision] if options.precision else precisions:
        run = load_pure_self_play(options, f"model.precision={precision}")
        builders: dict[str, Builder] = {
            TRAINER_NAME: partial(open_trainer, run),
            "plain loop": partial(open_plain_loop, run),
        }
        if precision == "fp32":  # stock RLlib has no bf16
            builders.update([select_fastest_stock(run, layouts)])
        speeds = run_interleaved_benchmark(builders, *get_timing(options))
        rows += [
            {
                "trainer": f"{name}, {precision}",
                "steps/s": statistics.median(speeds[name]),
                "our speed over it": compute_median_ratio(speeds[TRAINER_NAME], speeds[name]),
            }
            for name in builders
        ]
    return rows
