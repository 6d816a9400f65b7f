"""A bar chart of the benchmark's results."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from experimentation.benchmarks.timing import Rows

# Each panel's title, its rows, and the column to draw.
Panels = list[tuple[str, Rows, str]]
COLUMN_COUNT, INCHES_PER_BAR, BARS_PER_HEADING = 2, 0.19, 5
BLUE = "#1f6fc5"


def plot_speeds(panels: Panels) -> Figure:
    """Return a figure of `panels`, each added to the column that is shortest so far."""
    stacks: list[Panels] = [[] for _ in range(min(COLUMN_COUNT, len(panels)))]
    for panel in panels:
        min(stacks, key=lambda stack: sum(_get_heights(stack))).append(panel)
    height = INCHES_PER_BAR * max(sum(_get_heights(stack)) for stack in stacks)
    figure = Figure(figsize=(7 * len(stacks), height))
    columns = figure.subfigures(1, len(stacks), squeeze=False)[0]
    for column, stack in zip(columns, stacks, strict=True):
        grid = column.subplots(len(stack), squeeze=False, height_ratios=_get_heights(stack))
        for axes, panel in zip(grid[:, 0], stack, strict=True):
            _draw_bars(axes, *panel)
    return figure


def _get_heights(stack: Panels) -> list[int]:
    return [len(rows) + BARS_PER_HEADING for _, rows, _ in stack]


def _draw_bars(axes: Any, title: str, rows: Rows, column: str) -> None:
    values = [row[column] for row in rows]
    is_log_scale = max(values) > 100 * min(values)
    bars = axes.barh(range(len(rows)), values, color=BLUE, log=is_log_scale)
    labels = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values]
    axes.bar_label(bars, labels, padding=2, fontsize=8)
    axes.set_yticks(range(len(rows)), list(map(_format_label, rows)), fontsize=8)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=column + ", on a log scale" * is_log_scale)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.margins(x=0.2)
    axes.set_title(title, loc="left", fontweight="bold")


def _format_label(row: dict[str, Any]) -> str:
    name = next(iter(row.values()))
    return f"{name} × {row['games']:,}" if "games" in row else name
