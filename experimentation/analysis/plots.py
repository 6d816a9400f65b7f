"""The plots of `exploit` and `compare`."""

import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from experimentation.analysis.best_responses import BestResponseResult, get_highest_win_rate
from experimentation.analysis.comparison_results import BEST_PAYOFF, SCORE, Comparison
from experimentation.analysis.learning_curves import LearningCurve

# SVG text is not converted to paths, $ starts no formula, and PDFs embed TrueType for journals.
PLOT_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
RESPONSE_TITLE = "the response's win rate in training, %"
CurvesByLabel = dict[str, list[LearningCurve]]


def render_figure(plot: Callable[[Any], Figure | None], suffix: str, results: Any) -> bytes:
    """Return `plot(results)` in the file format of `suffix`, or empty bytes if it returns None."""
    image = io.BytesIO()
    with matplotlib.rc_context(PLOT_STYLE):
        if (figure := plot(results)) is not None:
            figure.savefig(image, format=suffix[1:])
    return image.getvalue()


def plot_attempts(attempts: Sequence[BestResponseResult]) -> Figure:
    """Plot the learning curve of each attempt, colored by kind."""
    lines: CurvesByLabel = {}
    for attempt in attempts:
        lines.setdefault(attempt.kind, []).append(attempt.curve)
    return _plot_curves({RESPONSE_TITLE: lines}, scale=100)


def _plot_table(comparison: Comparison) -> Figure:
    """Plot each recipe's mean and confidence interval, with a dot for each seed."""
    columns, recipes = comparison.columns, comparison.runs_by_recipe
    figure = Figure(figsize=(2 + 1.7 * len(columns), 1 + 0.4 * len(recipes)))
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, column in zip(panels, columns, strict=True):
        axes.set(title=column, xlim=None if column in (SCORE, BEST_PAYOFF) else (-4, 104))
        for index, (recipe, runs) in enumerate(recipes.items()):
            if (interval := comparison.table[recipe].get(column)) is None:
                continue
            values, color = [run.compute_metrics()[column] for run in runs], f"C{index}"
            axes.plot(values, [index] * len(values), ".", color=color, alpha=0.6)
            axes.plot(interval.mean, index, "|", color=color, markersize=14)
            if interval.low is not None:
                axes.hlines(index, interval.low, interval.high, color=color, alpha=0.4)
    panels[0].set_yticks(range(len(recipes)), list(recipes))
    panels[0].set_ylim(len(recipes) - 0.5, -0.5)
    return figure


def _plot_cross_play(comparison: Comparison) -> Figure | None:
    names = list(comparison.runs_by_recipe)
    rows = [[comparison.compute_cross_play(a, b) for b in names] for a in names]
    win_rates = 100 * np.array(rows, float)
    if np.isnan(win_rates).all():
        return None
    figure = Figure(figsize=(3.5 + 0.6 * len(names), 2.5 + 0.6 * len(names)))
    axes = figure.subplots()
    axes.imshow(win_rates, cmap="RdBu", vmin=-25, vmax=125)  # light enough for black text
    for row, column in np.argwhere(~np.isnan(win_rates)):
        axes.text(column, row, f"{win_rates[row, column]:.0f}", ha="center", va="center")
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set_title("the row's win rate against the column, %")
    return figure


def _plot_training(comparison: Comparison) -> Figure:
    def get_curves(tag: str) -> CurvesByLabel:
        recipes = comparison.runs_by_recipe.items()
        return {name: [run.curves.get(tag, {}) for run in runs] for name, runs in recipes}

    if comparison.is_single_team:
        return _plot_curves({"score": get_curves("evaluation/mean_score")}, scale=1)
    opponents = comparison.runs[0].scripted_outcomes
    panels = {
        f"wins against {name}, %": get_curves(f"evaluation/{name}/win_rate") for name in opponents
    }
    return _plot_curves(panels or {"no scripted opponent": get_curves("")}, scale=100)


def _plot_responses(comparison: Comparison) -> Figure | None:
    if not comparison.runs[0].responses:
        return None
    lines = {
        recipe: [get_highest_win_rate(run.responses).curve for run in runs]
        for recipe, runs in comparison.runs_by_recipe.items()
    }
    return _plot_curves({RESPONSE_TITLE: lines}, scale=100)


def _plot_curves(panels: dict[str, CurvesByLabel], scale: float) -> Figure:
    """Plot one panel per title in `panels`. All panels must have the same labels."""
    figure = Figure(figsize=(4 + 3 * len(panels), 3.5))
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, lines) in zip(all_axes, panels.items(), strict=True):
        handles = [
            _draw_curves(axes, curves, f"C{n}", scale) for n, curves in enumerate(lines.values())
        ]
        axes.set(title=title, xlabel="env steps, in millions", xlim=(0, None))
    figure.legend(handles, list(lines), loc="outside right upper")
    return figure


def _draw_curves(axes: Any, curves: Iterable[LearningCurve], color: str, scale: float) -> Any:
    """Draw `curves` in one color, and return a handle for the legend."""
    for curve in curves:
        millions, values = np.array(list(curve)) / 1e6, scale * np.array(list(curve.values()))
        (line,) = axes.plot(millions, values, ".-", color=color, linewidth=1, markersize=2)
    return line


COMPARISON_PLOTS: dict[str, Callable[[Comparison], Figure | None]] = {
    "table": _plot_table,
    "cross-play": _plot_cross_play,
    "training": _plot_training,
    "best-responses": _plot_responses,
}
