"""python -m experimentation.q_agent train|play FILE.json [--episodes N] [--url URL]"""

import argparse
from collections.abc import Sequence

from experimentation import cli

EXAMPLES = """\
  footsies q-agent train table.json          train a new Q-table, or continue this one
  footsies q-agent play table.json           compare its mean return with random tool calls
  footsies q-agent play table.json --url http://127.0.0.1:8000"""
DEFAULT_EPISODES = {"train": 10_000, "play": 2000}


def main(arguments: Sequence[str]) -> None:
    """Run `footsies q-agent` with the command-line `arguments`."""
    options = _parse_arguments(arguments)
    with cli.initialize_command(options):
        from experimentation.q_learning.training import run_q_agent
    run_q_agent(options)


def _parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = cli.make_parser("q-agent", EXAMPLES)
    parser.add_argument("action", choices=DEFAULT_EPISODES)
    parser.add_argument("file", type=cli.parse_output_path, metavar="FILE.json", help="the Q-table")
    parser.add_argument("settings", nargs="*", metavar="env.KEY=VALUE", help="the arena's settings")
    parser.add_argument("--episodes", type=int, metavar="N", help="10000 to train, 2000 to play")
    parser.add_argument("--opponent", metavar="AGENT", help="agent in the other seats (bot)")
    parser.add_argument("--url", help="play on the `footsies serve tee_arena` at this URL")
    parser.add_argument("--seed", type=int, default=0, help="seed of the envs and the policy (0)")
    parser.add_argument("--json", type=cli.parse_output_path, metavar="FILE", help="play's results")
    options = parser.parse_intermixed_args(arguments)
    if options.json and (
        options.action == "train" or options.json.resolve() == options.file.resolve()
    ):
        parser.error("--json applies only to play, and must differ from the Q-table's path")
    if options.episodes is None:
        options.episodes = DEFAULT_EPISODES[options.action]
    return options


if __name__ == "__main__":
    cli.run(main)
