"""python -m experimentation.serve GAME [--port P] [--opponent AGENT] [env.KEY=VALUE ...]"""

import argparse
import sys
from collections.abc import Sequence

from experimentation import cli
from experimentation.common.process import suspend_garbage_collection

EXAMPLES = """\
  footsies serve footsies --opponent champion
  footsies serve tee_arena                     the six tools, against three bots
  footsies serve tee_arena --arrays --port 8001
  footsies serve polyterra env.num_players=2 env.map_size=11"""
MAX_SESSIONS = 1024


def main(arguments: Sequence[str]) -> None:
    """Run `footsies serve` with the command-line `arguments`."""
    options = _parse_arguments(arguments)
    with cli.initialize_command(options):
        from footsiesgym.utils.sockets import (
            bind_socket,
            enable_keepalive,
            format_address,
            start_listening,
        )
        from footsiesgym.utils.validation import Range
    Range(1, MAX_SESSIONS).check(options.max_games, "--max-games")
    with bind_socket(options.host, options.port) as listener:
        # Block gradio: OpenEnv takes seconds to import it, for a web UI that is not served.
        sys.modules.setdefault("gradio", None)  # type: ignore[arg-type]
        with suspend_garbage_collection():
            from experimentation.interactive.openenv_services import select_service
            from footsiesgym.adapters.openenv.server import create_server

            server = create_server(select_service(options), options.max_games, options.host)
        enable_keepalive(listener)
        start_listening(listener)
        address = format_address(*listener.getsockname()[:2])
        print(f"Serving {options.game} on http://{address}", flush=True)
        server.run([listener])  # until Ctrl-C or SIGTERM


def _parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = cli.make_parser("serve", EXAMPLES)
    parser.add_argument("game", metavar="GAME", help="a built-in game, or file.py:Name")
    parser.add_argument("settings", nargs="*", metavar="env.KEY=VALUE", help="the game's settings")
    parser.add_argument("--port", type=int, default=8000, help="0 selects a free port (8000)")
    parser.add_argument("--host", default="127.0.0.1", help="the address to bind (%(default)s)")
    parser.add_argument("--opponent", metavar="AGENT", help="the agent for the other seats")
    parser.add_argument("--seat", help="the client's seat (the first)")
    parser.add_argument("--max-games", type=int, default=64, metavar="N", help="session limit (64)")
    parser.add_argument(
        "--arrays", action="store_true", help="serve tee_arena or unity with array messages"
    )
    cli.add_code_option(parser)
    return parser.parse_intermixed_args(arguments)


if __name__ == "__main__":
    cli.run(main)
