"""python -m experimentation.play [P1 P2] [--record FILE] [--replay FILE] [--port P]"""

from collections.abc import Sequence
from pathlib import Path

from experimentation import cli

RECORDING_SUFFIXES = (".gif", ".replay")
EXAMPLES = """\
  footsies play                            you against the champion
  footsies play human human
  footsies play my-run cpu --hitboxes
  footsies play my-run champion --record match.gif --record match.replay
  footsies play --replay match.replay
  footsies play env=crossy_road
  footsies play human greedy env=polyterra env.num_players=3

keys: shown in the window. P pauses, and . advances one frame."""


def main(arguments: Sequence[str]) -> None:
    """Run `footsies play` with the command-line `arguments`."""
    parser = cli.make_parser("play", EXAMPLES)
    parser.add_argument(
        "players",
        nargs="*",
        metavar="PLAYER",
        help="human, or any agent, for each seat. With no trained agent, env=GAME chooses the game",
    )
    parser.add_argument(
        "--record",
        type=_parse_recording_path,
        action="append",
        default=[],
        metavar="FILE",
        help="write a .gif or a .replay. Unless a human plays, no window opens",
    )
    parser.add_argument("--replay", type=Path, metavar="FILE", help="play a .replay back")
    parser.add_argument("--hitboxes", action="store_true", help="draw hitboxes and frame counts")
    parser.add_argument("--wins", type=int, metavar="N", help="round wins needed for the match (3)")
    parser.add_argument(
        "--round-frames", type=int, metavar="N", help="frames until a round is a draw (16000)"
    )
    parser.add_argument("--seed", type=int, help="seed of the map and the agents (random)")
    parser.add_argument("--port", type=int, help="play on the game server at this port")
    parser.add_argument("--host", help="host of the game server (localhost)")
    cli.add_code_option(parser)
    options = parser.parse_intermixed_args(arguments)
    with cli.initialize_command(options):
        from experimentation.interactive.live_match import play_match
    play_match(options)


def _parse_recording_path(text: str) -> Path:
    return cli.parse_output_path(text, RECORDING_SUFFIXES)


if __name__ == "__main__":
    cli.run(main)
