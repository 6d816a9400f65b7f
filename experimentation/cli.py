"""The `footsies` command, and the argument handling that all commands share.

It defers heavy imports until the arguments are parsed, so that --help is fast.
"""

import argparse
import contextlib
import importlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from experimentation.common.process import suspend_garbage_collection

COMMANDS = {
    "train": "train an agent by self-play",
    "evaluate": "play agents against each other, and rate them",
    "exploit": "train best responses, to measure an agent's exploitability",
    "compare": "train recipes on several seeds, and compare them",
    "play": "fight an agent, watch a match, or record one",
    "export": "write an agent as an ONNX model",
    "agents": "list, inspect and nickname agents",
    "serve": "serve any game over OpenEnv's websocket",
    "q-agent": "train or play the Tee arena's tabular agent",
    "server": "serve Footsies over gRPC",
    "pool": "start or stop game servers in the background",
    "benchmark": "measure the speed of the games and of training",
}
PLOT_SUFFIXES = (".png", ".pdf", ".svg")
SUFFIX_MULTIPLIERS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9}
Command = Callable[[Sequence[str]], None]


def main() -> None:
    """Dispatch `footsies COMMAND ...` to the command's module."""
    parser = argparse.ArgumentParser(
        prog="footsies",
        usage="footsies COMMAND [--help] ...",
        epilog="\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        suggest_on_error=True,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    name = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    package = "footsiesgym" if name == "server" else "experimentation"
    run(importlib.import_module(f"{package}.{name.replace('-', '_')}").main, sys.argv[2:])


def run(command: Command, arguments: Sequence[str] | None = None) -> None:
    """Run `command`, and exit with a message instead of a traceback on a user-facing error.

    The exit status is 2 for such an error, and 130 for Ctrl-C. `arguments` defaults to `sys.argv`.
    """
    try:
        command(sys.argv[1:] if arguments is None else arguments)
    except (ValueError, OSError, MemoryError) as error:
        if not _is_user_facing(error):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def _is_user_facing(error: Exception) -> bool:
    """Return whether a message suffices. An error in custom code keeps its traceback."""
    from footsiesgym.errors import InputError
    from footsiesgym.utils.plugins import is_raised_by_user

    is_system_error = isinstance(error, OSError | MemoryError) and not is_raised_by_user(error)
    return is_system_error or isinstance(error, InputError)


@contextlib.contextmanager
def initialize_command(options: argparse.Namespace) -> Iterator[None]:
    """Trust the references of --code, and suspend garbage collection for the command's imports."""
    with suspend_garbage_collection():
        from footsiesgym.utils.paths import check_not_shadowed
        from footsiesgym.utils.plugins import name_code

        check_not_shadowed()
        for reference in vars(options).pop("code", ()):
            name_code(reference)
        yield


def parse_output_path(text: str, suffixes: Sequence[str] = ()) -> Path:
    """Parse an argparse value as an output file, so that a bad path fails before any work."""
    path = Path(text)
    if suffixes and path.suffix.lower() not in suffixes:
        raise argparse.ArgumentTypeError(f"{text} must end in {' or '.join(suffixes)}")
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} must be a file in a directory that exists")
    return path


def parse_plot_path(text: str) -> Path:
    """Parse an argparse value as an output file with one of `PLOT_SUFFIXES`."""
    return parse_output_path(text, PLOT_SUFFIXES)


def parse_step_count(text: str) -> int:
    """Parse an argparse value such as 2_000, 500k or 1.5M as a positive integer."""
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)([kMG]?)", text.replace("_", ""))
    if not match or not (count := round(float(match[1]) * SUFFIX_MULTIPLIERS[match[2]])):
        raise argparse.ArgumentTypeError(f"{text} must be a count above 0, such as 500k or 20M")
    return count


def add_code_option(parser: argparse.ArgumentParser) -> None:
    """Add the repeatable --code option, which `initialize_command` consumes."""
    parser.add_argument(
        "--code",
        action="append",
        default=[],
        metavar="FILE.py:Name",
        help="a game or network that another user's agents need, and that you trust",
    )


def make_parser(name: str, examples: str) -> argparse.ArgumentParser:
    """Return the parser of the command `name`, whose --help ends with `examples`."""
    return argparse.ArgumentParser(
        prog=f"footsies {name}",
        description=f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}.",
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        suggest_on_error=True,
    )
