"""Implements `footsies q-agent`: trains or evaluates a Q-table through the tools."""

import argparse
import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from components.evaluation.confidence_intervals import compute_score_interval
from components.results import ScoreStatistics
from experimentation.common.game_selection import parse_env_overrides, resolve_opponent
from experimentation.common.output_files import write_json
from experimentation.common.process import interrupt_on_sigterm
from experimentation.common.tables import print_scores
from experimentation.q_learning.algorithm import Tools, evaluate_table, train_table
from experimentation.q_learning.q_table import QTable, read_q_table
from experimentation.q_learning.remote_tools import RemoteTools
from footsiesgym.errors import InputError
from footsiesgym.tee_arena.config import NAME
from footsiesgym.tee_arena.tools import ToolGame
from footsiesgym.utils.validation import Range

REPORT_COUNT = 10


def run_q_agent(options: argparse.Namespace) -> None:
    """Run the action that the command-line `options` select."""
    Range(1, 10**9).check(options.episodes, "--episodes")
    with interrupt_on_sigterm(), contextlib.ExitStack() as stack:
        (_run_training if options.action == "train" else _run_evaluation)(options, stack)


def _open_tools(options: argparse.Namespace, stack: contextlib.ExitStack) -> Tools:
    if options.url is None:
        opponent = resolve_opponent(NAME, options.opponent, parse_env_overrides(options.settings))
        return ToolGame(opponent.fork(), **opponent.config)
    if options.opponent or options.settings:
        raise InputError("A server has its own opponent and settings. Give them to `serve`.")
    return stack.enter_context(contextlib.closing(RemoteTools(options.url)))


def _run_training(options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
    path: Path = options.file
    if not path.exists() and path.suffix.lower() != ".json":
        raise InputError(f"The Q-table's path must end in .json, not {path}.")
    table = read_q_table(path) if path.exists() else QTable(q_table={})
    tools, recent, steps_before = _open_tools(options, stack), [], table.steps
    try:
        returns = train_table(table, tools, options.episodes, options.seed)
        for count, episode_return in enumerate(returns, 1):
            recent.append(episode_return)
            if len(recent) * REPORT_COUNT >= options.episodes:
                print(f"{count:,} episodes: mean return {np.mean(recent):.2f}", flush=True)
                recent.clear()
    finally:  # save the progress after Ctrl-C or a lost server too
        if table.steps > steps_before:
            write_json(path, dataclasses.asdict(table))
            print(f"Wrote {path}, with {len(table.q_table):,} states.")


def _run_evaluation(options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
    table, tools = read_q_table(options.file), _open_tools(options, stack)
    tables = {"q-agent": table, "random": QTable(q_table={}, actions=table.actions)}
    statistics = {}
    for name, table in tables.items():
        returns = evaluate_table(table, tools, options.episodes, options.seed)
        statistics[name] = ScoreStatistics.from_scores(np.array(returns))
    print_scores(statistics.items())
    if options.json:
        intervals = {name: compute_score_interval(s)._asdict() for name, s in statistics.items()}
        write_json(options.json, intervals)
