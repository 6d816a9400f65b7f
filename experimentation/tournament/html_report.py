"""Renders a tournament's results as one self-contained HTML page without scripts."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from components.evaluation.metagame import compute_win_margins
from components.evaluation.tournament import AgentResult, TournamentResults
from components.results import OutcomeCounts
from experimentation.interactive.players import PlayerAssignment
from experimentation.tournament.text_report import UNBOUNDED_NOTE
from footsiesgym.registry import find_game
from footsiesgym.screen.live import record_gif
from models.agent import Agent

TEMPLATE_PATH = Path(__file__).with_name("report_template.html")
MAX_HEAT_MAP_AGENTS = 120
MAX_ANNOTATED_AGENTS = 24  # a larger heat map has no numbers in its cells
MAX_LEGEND_ENTRIES = 20
REPLAY_SECONDS = 40
# SVG text is not converted to paths, and a $ in a name starts no formula.
PLOT_STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": "tournament"}


def render_html(
    results: TournamentResults,
    agents: Sequence[Agent],
    game: dict[str, Any],
    episode_count: int,
    seed: int,
) -> bytes:
    """Return the page as UTF-8.

    Args:
        agents: indexed by `AgentResult.index`.
        game: the game's `name`, `rules_version` and `settings`.
        episode_count: per pair.
    """
    ranking = results.ranking
    low, high = min(r.rating.low for r in ranking), max(r.rating.high for r in ranking)
    shown = np.unique(np.linspace(0, len(ranking) - 1, MAX_HEAT_MAP_AGENTS).round().astype(int))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(TEMPLATE_PATH.read_text("utf-8")).render(
        results=results,
        unbounded=UNBOUNDED_NOTE if any(agent.is_unbounded for agent in ranking) else None,
        game=game,
        episode_count=episode_count,
        seed=seed,
        to_percent=lambda elo: round(100 * (elo - low) / (high - low or 1), 2),
        heat_map=_build_heat_map(results, shown.tolist()),
        has_numbers=len(shown) <= MAX_ANNOTATED_AGENTS,
        curves=_plot_elo_curves(ranking),
        replay=_record_replay(results, agents, seed),
        max_moves={name: max(r.moves[name] for r in ranking) or 1 for name in ranking[0].moves},
    )
    return page.encode(errors="backslashreplace")


def _record_replay(
    results: TournamentResults, agents: Sequence[Agent], seed: int
) -> dict[str, Any] | None:
    """Record the top agent against its best-ranked opponent, if the game can be rendered."""
    first, *indices = (result.index for result in results.ranking)
    table = results.table
    second = next(i for i in indices if table[first, i].any() or table[i, first].any())
    spec = agents[first].spec
    if find_game(spec.name).live_match is None:
        return None
    seated = [agents[second if team else first] for team in spec.teams]
    assignment = PlayerAssignment(spec, [agent.name for agent in seated], dict(enumerate(seated)))
    match = assignment.start({}, {}, seed)
    gif = record_gif(match, assignment.create_input_source(match, seed), seconds=REPLAY_SECONDS)
    return {
        "summary": match.format_summary(),
        "seconds": REPLAY_SECONDS,
        "gif": base64.b64encode(gif).decode(),
    }


def _build_heat_map(results: TournamentResults, ranks: list[int]) -> list[dict[str, Any]]:
    """Return the payoff table of the agents at `ranks`, in ranking order."""
    shown = [results.ranking[rank] for rank in ranks]
    win_rates = (1 + compute_win_margins(results.table)) / 2
    colormap = matplotlib.colormaps["RdBu"]

    def build_cell(row: AgentResult, column: AgentResult) -> dict[str, Any] | None:
        outcomes = OutcomeCounts(*results.table[row.index, column.index].tolist())
        win_rate = win_rates[row.index, column.index]
        color = matplotlib.colors.to_hex(colormap(win_rate))
        cell = {"name": column.name, "outcomes": outcomes, "win_rate": win_rate, "color": color}
        return cell if outcomes.games else None

    return [
        {"rank": rank + 1, "name": row.name, "cells": [build_cell(row, column) for column in shown]}
        for rank, row in zip(ranks, shown, strict=True)
    ]


def _plot_elo_curves(ranking: list[AgentResult]) -> Markup | None:
    """Return an SVG of Elo against env steps, or None if no agent records its env steps."""
    runs: dict[str, list[AgentResult]] = defaultdict(list)
    for result in sorted(ranking, key=lambda result: result.env_steps or 0):
        if result.env_steps is not None:
            runs[str(result.run)].append(result)
    if not runs:
        return None
    with matplotlib.rc_context(PLOT_STYLE):
        figure = Figure(figsize=(9, 4), layout="constrained")
        _draw_curves(figure.subplots(), runs, [r for r in ranking if r.env_steps is None])
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator"]))
    svg = text.getvalue()
    return Markup(svg[svg.index("<svg") :])  # Matplotlib has escaped the names


def _draw_curves(
    axes: Any, runs: dict[str, list[AgentResult]], baselines: list[AgentResult]
) -> None:
    lines = []
    for snapshots in runs.values():
        millions = [(snapshot.env_steps or 0) / 1e6 for snapshot in snapshots]
        elo, low, high = zip(*(snapshot.rating for snapshot in snapshots), strict=True)
        (line,) = axes.plot(millions, elo, marker="o", markersize=3)
        axes.vlines(millions, low, high, color=line.get_color(), alpha=0.5)
        lines.append(line)
    for index, baseline in enumerate(baselines[:MAX_LEGEND_ENTRIES]):
        axes.axhline(baseline.rating.elo, color="gray", linestyle=":", linewidth=1)
        style = {"xycoords": axes.get_yaxis_transform(), "color": "gray", "va": "bottom"}
        x_fraction = 0.4 + 0.15 * (index % 4)  # so that nearby labels do not overlap
        axes.annotate(baseline.name, (x_fraction, baseline.rating.elo), **style)
    names = [name if len(name) <= 32 else f"{name[:31]}…" for name in runs][:MAX_LEGEND_ENTRIES]
    axes.figure.legend(lines[: len(names)], names, loc="outside right upper", frameon=False)
    axes.set(xlabel="env steps, in millions", ylabel="Elo", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
