"""python -m experimentation.train --experiment-name NAME [--debug | --tune] [key=value ...]"""

import os
from collections.abc import Sequence
from pathlib import Path

from experimentation import cli
from experimentation.common.process import suspend_garbage_collection

EXAMPLES = """\
  footsies train --experiment-name first
  footsies train --experiment-name wide 'model.hidden=[256,256]' stop.minutes=30 seed=1
  footsies train --experiment-name try --debug
  footsies train --experiment-name big algorithm=appo model=lstm resources.runners=8
  footsies train --experiment-name pole env=CartPole-v1
  footsies train --experiment-name rates --tune algorithm.lr=0.001,0.003 seed=0,1"""


def main(arguments: Sequence[str]) -> None:
    """Run `footsies train` with the command-line `arguments`."""
    parser = cli.make_parser("train", EXAMPLES)
    parser.add_argument(
        "--experiment-name", required=True, metavar="NAME", help="a run to start or resume"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--debug", action="store_true", help="a run of seconds, in one process")
    mode.add_argument("--tune", action="store_true", help="a sweep, with a run for each trial")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a YAML file of settings")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="see docs/training.md")
    cli.add_code_option(parser)
    options = parser.parse_intermixed_args(arguments)

    # torch's OpenMP threads, which only custom modules use, would busy-wait for milliseconds and
    # starve the working thread on a loaded machine. The variable is read when torch is imported.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    name, overrides = options.experiment_name, options.overrides
    if options.tune:
        with cli.initialize_command(options):
            from experimentation.training.sweep import run_sweep
        run_sweep(name, overrides, options.config)
        return
    with cli.initialize_command(options):
        from experimentation.training.preparation import prepare_run
    prepared = prepare_run(name, overrides, options.config, options.debug)
    with suspend_garbage_collection():  # Ray is imported last, so that a bad config fails fast
        from experimentation.training.trainer import train_run
    train_run(prepared, live=not options.debug)


if __name__ == "__main__":
    cli.run(main)
