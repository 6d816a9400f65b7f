"""Runs the benchmark's parts, and prints each one's table as soon as it is measured."""

import argparse
import importlib
import platform
from collections.abc import Sequence

import psutil

from experimentation.analysis.plots import render_figure
from experimentation.benchmarks.plot import plot_speeds
from experimentation.benchmarks.timing import Rows
from experimentation.common.output_files import write_file, write_json
from experimentation.common.tables import print_table
from footsiesgym.errors import InputError

Results = dict[str, Rows]  # each part's rows
# The parts that the plot shows, each with its heading and the column to draw.
PLOTTED_PARTS = {
    "games": ("Footsies, on one core", "steps/s"),
    "other_games": ("The other games, on one core", "steps/s"),
    "training": ("Self-play PPO", "steps/s"),
    "growth": ("Relative duration at ten times the size", "multiple"),
    "servers": ("Footsies over gRPC", "steps/s"),
    "openenv": ("Over OpenEnv", "steps/s"),
    "commands": ("Each command's smallest job", "seconds"),
}


def run_parts(parts: Sequence[str], options: argparse.Namespace) -> None:
    """Measure and print `parts`, and write the files `options.json` and `options.plot` if set."""
    if options.plot and PLOTTED_PARTS.keys().isdisjoint(parts):
        raise InputError(f"--plot needs one of the parts {', '.join(PLOTTED_PARTS)}.")
    print(f"{platform.platform()}, {psutil.cpu_count()} CPUs, Python {platform.python_version()}\n")
    results: Results = {}
    for part in parts:
        module = importlib.import_module(f"{__package__}.{part}")
        results[part] = rows = module.measure(options)
        name, *columns = rows[0]
        cells = [[row[name], *(_format_value(row[column]) for column in columns)] for row in rows]
        print_table(module.TITLE, [name], columns, cells)
        if options.json:
            write_json(options.json, results)
    if options.plot:
        write_file(options.plot, render_plot(results, options.plot.suffix))


def render_plot(results: Results, suffix: str) -> bytes:
    """Return a plot of `results`, encoded in the file format that `suffix` names."""
    panels = [
        (title, results[p], column) for p, (title, column) in PLOTTED_PARTS.items() if p in results
    ]
    return render_figure(plot_speeds, suffix, panels)


def _format_value(value: float | None) -> str:
    if value is None:
        return "never"
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.2f}"
