"""Measure speed: python -m experimentation.benchmark [PART ...]"""

import argparse
from collections.abc import Sequence

from experimentation import cli

EXAMPLES = """\
  footsies benchmark                         every CPU part, in about an hour
  footsies benchmark games                   the engine and each env interface
  footsies benchmark gpu                     the device env and training on a GPU
  footsies benchmark training --hidden 128
  footsies benchmark launch --set stop.minutes=30 --set algorithm=appo"""
PARTS = (
    *("games", "other_games", "training", "growth", "servers", "openenv", "unity", "commands"),
    *("strength", "threads", "remote", "limits", "pools", "league", "play", "launch", "gpu"),
)


def main(arguments: Sequence[str]) -> None:
    """Run the benchmark parts that `arguments` name, by default all that need no GPU."""
    options = _parse_arguments(arguments)
    with cli.initialize_command(options):
        from experimentation.benchmarks.report import run_parts
        from footsiesgym.errors import make_unknown_name_error
    for part in options.parts:
        if part not in PARTS:
            raise make_unknown_name_error("benchmark", part, PARTS)
    run_parts(options.parts or [part for part in PARTS if part != "gpu"], options)


def _parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = cli.make_parser("benchmark", EXAMPLES)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--hidden", type=int, default=256, help="width of both hidden layers (256)")
    parser.add_argument("--threads", type=int, help="training threads (all cores, up to 4)")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="key=value",
        help="a config override for `launch` and `strength`",
    )
    parser.add_argument(
        "--peer", metavar="PYTHON", help="a Python with footsies-gym: a baseline for `servers`"
    )
    parser.add_argument(
        "--mlagents", metavar="PYTHON", help="a Python with mlagents-envs: a baseline for `unity`"
    )
    parser.add_argument(
        "--precision", choices=("fp32", "bf16"), help="for `training` (each that the CPU supports)"
    )
    parser.add_argument("--quick", action="store_true", help="a smoke test with noisy timings")
    parser.add_argument(
        "--json", type=cli.parse_output_path, metavar="FILE", help="also write the results as JSON"
    )
    parser.add_argument("--plot", type=cli.parse_plot_path, metavar="FILE", help="also plot them")
    return parser.parse_intermixed_args(arguments)


if __name__ == "__main__":
    cli.run(main)
