"""Writes a comparison to the terminal and as CSV, LaTeX, JSON and plots."""

from collections import Counter
from pathlib import Path
from typing import Any

from components.evaluation.confidence_intervals import ConfidenceInterval
from experimentation.analysis import plots
from experimentation.analysis.comparison_results import (
    BEST_PAYOFF,
    BEST_RESPONSE,
    CROSS_PLAY,
    SCORE,
    Comparison,
    RunResult,
)
from experimentation.common.output_files import encode_csv, write_file, write_json
from experimentation.common.tables import print_table

FORMAT_VERSION = 1
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "*": "{*}", "\n": " ", "\r": " "}  # \\ would parse [ and * as its arguments
)


def write_report(comparison: Comparison, output_directory: Path) -> None:
    """Print the table of `comparison`, and write all report files to `output_directory`."""
    _print_comparison(comparison)
    output_directory.mkdir(exist_ok=True)
    write_file(output_directory / "table.csv", _encode_table_csv(comparison))
    write_file(output_directory / "runs.csv", _encode_runs_csv(comparison))
    write_file(output_directory / "table.tex", _encode_latex(comparison))
    write_json(output_directory / "results.json", _build_json(comparison))
    for name, plot in plots.COMPARISON_PLOTS.items():
        for suffix in (".png", ".pdf"):
            path = output_directory / f"{name}{suffix}"
            if image := plots.render_figure(plot, suffix, comparison):
                write_file(path, image)
            else:
                path.unlink(missing_ok=True)  # a plot from an earlier report would be stale
    print(f"The table, each run's metrics and the plots are in {output_directory}")


def _print_comparison(comparison: Comparison) -> None:
    # Headers and cells take two lines each, so that the table fits a terminal.
    headers = [column.replace(" ", "\n") for column in comparison.columns]
    rows = [
        [recipe, *(cell.replace(" ±", "\n±") for cell in cells)]
        for recipe, *cells in _format_rows(comparison)
    ]
    print_table(f"\n{_format_caption(comparison)}", ["recipe"], headers, rows)
    warnings = Counter((run.recipe, run.warning) for run in comparison.runs if run.warning)
    for (recipe, warning), count in warnings.items():
        print(
            f"On {count} of {recipe}'s seeds, the best response {warning}. Raise --response-steps."
        )


def _format_caption(comparison: Comparison) -> str:
    seed_count, is_single_team = comparison.seed_count, comparison.is_single_team
    sentences = [
        f"Means over {seed_count} seeds ± their 95% intervals" if seed_count > 1 else "One seed",
        "Score per episode" if is_single_team else "Against each scripted opponent: wins, in %",
    ]
    if CROSS_PLAY in comparison.columns:
        sentences.append("Cross-play: the win rate against the other recipes, with a draw as half")
    if BEST_RESPONSE in comparison.columns:
        sentences.append("Best response: the highest win rate, a lower bound; lower is better")
    return ". ".join(sentences) + "."


def _format_rows(comparison: Comparison) -> list[list[str]]:
    def format_cell(interval: ConfidenceInterval | None, column: str) -> str:
        if interval is None:
            return ""
        spec = ".4g" if column in (SCORE, BEST_PAYOFF) else ".1f"
        margin = "" if interval.high is None else f" ± {interval.high - interval.mean:{spec}}"
        return f"{interval.mean:{spec}}{margin}"

    return [
        [recipe, *(format_cell(row.get(column), column) for column in comparison.columns)]
        for recipe, row in comparison.table.items()
    ]


def _encode_latex(comparison: Comparison) -> bytes:
    header, *rows = (
        " & ".join(cell.translate(LATEX_ESCAPES) for cell in row) + r" \\"
        for row in [["recipe", *comparison.columns], *_format_rows(comparison)]
    )
    begin = rf"\begin{{tabular}}{{l{'r' * len(comparison.columns)}}}"
    lines = [f"% {_format_caption(comparison)}", begin, r"\hline", header, r"\hline", *rows]
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""]).encode(errors="backslashreplace")


def _encode_table_csv(comparison: Comparison) -> bytes:
    rows = []
    for recipe, intervals in comparison.table.items():
        row: dict[str, Any] = {"recipe": recipe, "seeds": comparison.seed_count}
        for column in comparison.columns:
            headers = column, f"{column} low", f"{column} high"
            row.update(zip(headers, intervals.get(column, [None] * 3), strict=True))
        rows.append(row)
    return encode_csv(rows)


def _encode_runs_csv(comparison: Comparison) -> bytes:
    empty_metrics = dict.fromkeys(comparison.columns)
    return encode_csv(
        _get_run_metadata(run) | empty_metrics | run.compute_metrics() | {"doubt": run.warning}
        for run in comparison.runs
    )


def _build_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "games": comparison.episode_count,
        "table": {
            recipe: {column: interval._asdict() for column, interval in row.items()}
            for recipe, row in comparison.table.items()
        },
        "runs": [_get_run_metadata(run) | _get_run_results(run) for run in comparison.runs],
    }


def _get_run_metadata(run: RunResult) -> dict[str, Any]:
    metadata = {"recipe": run.recipe, "seed": run.seed, "env_steps": run.agent.origin["env_steps"]}
    return metadata | {"agent": run.agent.name, "identity": run.agent.identity}


def _get_run_results(run: RunResult) -> dict[str, Any]:
    return {
        "figures": run.compute_metrics(),
        "scripted": {name: outcomes._asdict() for name, outcomes in run.scripted_outcomes.items()},
        "rivals": [
            {"recipe": recipe, "seed": seed, **outcomes._asdict()}
            for (recipe, seed), outcomes in run.cross_play_outcomes.items()
        ],
        "responses": [response.to_json() for response in run.responses],
    }
