"""python -m experimentation.pool start TRAIN EVAL | stop"""

import argparse
import shlex
from collections.abc import Sequence
from typing import Annotated

from experimentation import cli

EXAMPLES = """\
  footsies pool start 4 1                   four servers to train on, and one to evaluate on
  footsies pool start 4 1 --backend unity   the original game's, downloaded on first use
  footsies pool stop"""
MAX_SERVERS = 512


def main(arguments: Sequence[str]) -> None:
    """Start or stop a background pool of game servers, as `arguments` specify."""
    parser = cli.make_parser("pool", EXAMPLES)
    actions = parser.add_subparsers(required=True)
    start = actions.add_parser("start", help="start servers, and print how to train on them")
    start.add_argument("training", type=int, metavar="TRAIN", help="servers from port 50051 up")
    start.add_argument("evaluation", type=int, metavar="EVAL", help="servers from port 40051 up")
    start.add_argument("--backend", choices=["server", "unity"], default="server", help="(server)")
    start.add_argument("--platform", choices=["linux", "mac"], help="for unity (this machine's)")
    start.add_argument("--binary-path", metavar="PATH", help="a local Unity build")
    start.set_defaults(action=_start_pool)
    actions.add_parser("stop", help="stop all pools").set_defaults(action=_stop_pools)
    options = parser.parse_args(arguments)
    with cli.initialize_command(options):  # both actions return quickly
        options.action(options)


def _start_pool(options: argparse.Namespace) -> None:
    from footsiesgym.footsies.game.supervisor import start_pool
    from footsiesgym.footsies.server_config import ServerConfig
    from footsiesgym.utils.validation import Range, validate_value

    training = validate_value(Annotated[int, Range(1, MAX_SERVERS)], options.training, "TRAIN")
    evaluation = validate_value(Annotated[int, Range(0, MAX_SERVERS)], options.evaluation, "EVAL")
    config = ServerConfig(
        backend=options.backend, platform=options.platform, binary_path=options.binary_path
    )
    ports, evaluation_ports = start_pool(config, training, evaluation)
    command = [
        *("footsies", "train", "--experiment-name", "my-run"),
        *(f"env.backend={options.backend}", "env.launch_binaries=false"),
        *_format_overrides(ports, evaluation_ports),
    ]
    print(f"{training} training and {evaluation} evaluation servers are ready. To use them:\n")
    print(f"  {shlex.join(command)}\n\nTo stop them: footsies pool stop")


def _format_overrides(ports: list[int], evaluation_ports: list[int]) -> list[str]:
    """Return the config overrides for these servers. The trainer uses a single one directly."""

    def format_list(values: list[int]) -> str:
        return str(values).replace(" ", "")

    overrides = [
        f"env.ports={format_list(ports)}",
        f"resources.runners={len(ports) * (len(ports) > 1)}",
    ]
    if not evaluation_ports:
        return [*overrides, "logging.evaluation_games=0", "logging.final_games=0"]
    overrides.append(f"env.evaluation_ports={format_list(evaluation_ports)}")
    if len(evaluation_ports) > 1:
        overrides.append(f"resources.evaluation_runners={len(evaluation_ports)}")
    return overrides


def _stop_pools(options: argparse.Namespace) -> None:
    from footsiesgym.footsies.game.supervisor import stop_pools

    ports = ", ".join(map(str, stop_pools()))
    print(f"Stopped the servers on ports {ports}." if ports else "No pool is running.")


if __name__ == "__main__":
    cli.run(main)
