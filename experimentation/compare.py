"""python -m experimentation.compare [RECIPE ...] [--seeds N] [--steps N] [key=value ...]"""

from collections.abc import Sequence
from pathlib import Path

from experimentation import cli

EXAMPLES = """\
  footsies compare                             the built-in recipes
  footsies compare default mine.yaml --seeds 5 --steps 50M
  footsies compare a.yaml b.yaml --minutes 2 env=my_game.py:Game --experiment-name mine"""


def main(arguments: Sequence[str]) -> None:
    """Run `footsies compare` with the command-line `arguments`."""
    parser = cli.make_parser("compare", EXAMPLES)
    parser.add_argument(
        "recipes",
        nargs="*",
        metavar="RECIPE",
        help="default, an experiment or a YAML file; or key=value, for every recipe",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings for every recipe")
    parser.add_argument(
        "--experiment-name",
        default="comparison",
        metavar="NAME",
        help="of the directory (comparison)",
    )
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="for each recipe (3)")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument(
        "--steps", type=cli.parse_step_count, metavar="N", help="for each run (50M)"
    )
    budget.add_argument("--minutes", type=float, metavar="N", help="for each run, instead")
    parser.add_argument(
        "--attempts", type=int, default=2, metavar="N", help="best responses to each run, or 0 (2)"
    )
    parser.add_argument(
        "--response-steps", type=cli.parse_step_count, metavar="N", help="for each attempt (20M)"
    )
    parser.add_argument("--games", type=int, default=1000, metavar="N", help="for each pair (1000)")
    cli.add_code_option(parser)
    options = parser.parse_intermixed_args(arguments)
    with cli.initialize_command(options):
        from experimentation.analysis.comparison import compare_recipes
    compare_recipes(options)


if __name__ == "__main__":
    cli.run(main)
