"""Remote runners: PPO compared with one process, and APPO compared with stock RLlib's."""

import argparse
from functools import partial

from components.distributed.cluster import count_usable_cores
from experimentation.benchmarks.baselines.builders import (
    get_timing,
    load_pure_self_play,
    open_trainer,
    select_fastest_stock,
)
from experimentation.benchmarks.interleaving import Builder, run_interleaved_benchmark
from experimentation.benchmarks.timing import Rows, compare_speeds

TITLE = "Remote runners on this machine, in env steps. Each ratio is to the first row of its group"


def measure(options: argparse.Namespace) -> Rows:
    """Return two rows for PPO and two for APPO, each with its baseline first."""

    def create_builder(*overrides: str) -> Builder:
        return partial(open_trainer, load_pure_self_play(options, *overrides))

    core_count = count_usable_cores()
    # Runner counts for half of the cores, and for all but one.
    half, full = max(1, core_count // 2), max(2, core_count - 1)
    layouts = [(half, 64, 0), (full, 64, 0), (full, 256, 0), (half, 64, 1), (full, 64, 1)]
    layouts = [(1, 4, 0)] if options.quick else layouts
    appo = "algorithm=appo", f"resources.runners={half}"
    stock_name, stock = select_fastest_stock(load_pure_self_play(options, *appo), layouts)
    groups = [
        {
            "PPO, one process": create_builder(),
            "PPO, 2 runners": create_builder("resources.runners=2"),
        },
        {f"APPO, {stock_name}": stock, f"APPO, resources.runners={half}": create_builder(*appo)},
    ]
    rows = []
    for builders in groups:
        speeds = run_interleaved_benchmark(builders, *get_timing(options))
        rows += compare_speeds(speeds, "trainer", "steps/s")
    return rows
