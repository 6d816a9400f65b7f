"""python -m experimentation.evaluate AGENT... [--games N] [--json FILE] [--html FILE]"""

import argparse
from collections.abc import Sequence

from experimentation import cli

EXAMPLES = """\
  footsies evaluate my-run                 against each scripted opponent
  footsies evaluate my-run@2 my-run cpu    every pair of these
  footsies evaluate a@all b@every5 random --games 200 --html report.html
  footsies evaluate greedy random env=polyterra    scripted opponents of another game"""
OUTPUT_OPTIONS = {
    "--json": "all results",
    "--csv": "the ranking",
    "--matches-csv": "each pair's results",
    "--html": "a report",
}


def main(arguments: Sequence[str]) -> None:
    """Run `footsies evaluate` with the command-line `arguments`."""
    options = _parse_arguments(arguments)
    with cli.initialize_command(options):
        from experimentation.tournament.runner import evaluate_agents
    evaluate_agents(options)


def _parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = cli.make_parser("evaluate", EXAMPLES)
    parser.add_argument(
        "agents",
        nargs="+",
        metavar="AGENT",
        help="a run, run@N, run@all, run@everyK, a nickname, an agent file or a scripted name",
    )
    parser.add_argument("--games", type=int, default=1000, metavar="N", help="for each pair (1000)")
    parser.add_argument("--anchor", metavar="AGENT", help="rated 0 (random, or else the first)")
    for flag, content in OUTPUT_OPTIONS.items():
        parser.add_argument(
            flag, type=cli.parse_output_path, metavar="FILE", help=f"write {content} here"
        )
    parser.add_argument("--seed", type=int, default=0, help="of the players' random choices (0)")
    parser.add_argument("--fresh", action="store_true", help="use no stored result, and store none")
    parser.add_argument("--runners", type=int, metavar="N", help="play on this many CPUs, with Ray")
    parser.add_argument("--address", metavar="HOST:PORT", help="play on this Ray cluster, or auto")
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), default="cpu", help="cuda plays Footsies on a GPU"
    )
    cli.add_code_option(parser)
    return parser.parse_intermixed_args(arguments)


if __name__ == "__main__":
    cli.run(main)
