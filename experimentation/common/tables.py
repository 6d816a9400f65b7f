"""Prints tables in the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from components.evaluation.confidence_intervals import compute_score_interval
from components.results import ScoreStatistics

MIN_TEXT_WIDTH = 20  # in characters; longer text may be folded to this width


def print_table(
    title: str,
    text_headers: Sequence[str],
    number_headers: Sequence[str],
    rows: Iterable[Sequence[str]],
) -> None:
    """Print `rows`, whose left-aligned text columns precede their right-aligned number columns."""
    columns = [Column(header, overflow="fold") for header in text_headers]
    columns += [Column(header, justify="right", no_wrap=True) for header in number_headers]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(Text, row))  # Text keeps a name such as "[red]" from being markup
    print(title)
    console = Console()
    # Let a wide table overflow the terminal. Rich would drop text columns and truncate numbers.
    full_width = console.measure(table, options=console.options.update_width(10_000)).maximum
    text_columns = columns[: len(text_headers)]
    foldable_width = sum(max(0, _get_width(column) - MIN_TEXT_WIDTH) for column in text_columns)
    console.width = max(console.width, full_width - foldable_width)
    console.print(table)


def _get_width(column: Column) -> int:
    return max(len(str(cell)) for cell in (column.header, *column.cells))


def print_results(results: Iterable[tuple[str, str, Sequence[int]]]) -> None:
    """Print match results, each given as (agent name, opponent name, (wins, draws, losses))."""
    rows = [
        [agent, opponent, *(f"{count} ({count / sum(outcomes):6.1%})" for count in outcomes)]
        for agent, opponent, outcomes in results
    ]
    title = "Under the standard rules, equally from each seat:"
    print_table(title, ["agent", "opponent"], ["wins", "draws", "losses"], rows)


def print_scores(scores: Iterable[tuple[str, ScoreStatistics]]) -> None:
    """Print each agent's mean score with its standard error and confidence interval."""
    rows = []
    for agent, score in scores:
        _, low, high = compute_score_interval(score)
        interval = "" if low is None else f"{low:.4g} to {high:.4g}"
        rows.append([agent, str(score.games), format_score(score), interval])
    number_headers = ["games", "score", "95% interval"]
    print_table("Mean score ± its standard error:", ["agent"], number_headers, rows)


def format_score(score: ScoreStatistics) -> str:
    """Return the mean, followed by the standard error if there were several episodes."""
    return f"{score.mean:.4g}" + (f" ± {score.standard_error:.2g}" if score.games > 1 else "")
