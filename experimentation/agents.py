"""python -m experimentation.agents list [RUN] | show AGENT | pool RUN | nickname | forget"""

from collections.abc import Sequence

from experimentation import cli

EXAMPLES = """\
  footsies agents list                     every run and nickname
  footsies agents list my-run              its snapshots
  footsies agents show my-run@3
  footsies agents nickname rusher my-run@3"""


def main(arguments: Sequence[str]) -> None:
    """Run `footsies agents` with the command-line `arguments`."""
    parser = cli.make_parser("agents", EXAMPLES)
    add_action = parser.add_subparsers(dest="action", required=True).add_parser
    list_parser = add_action("list", help="the runs and nicknames, or one run's snapshots")
    list_parser.add_argument("run", nargs="?")
    add_action("show", help="the metadata of an agent's file, as JSON").add_argument("agent")
    add_action("pool", help="a run's pool of opponents, and its payoff table").add_argument("run")
    nickname_parser = add_action("nickname", help="give a permanent name to one snapshot")
    nickname_parser.add_argument("name")
    nickname_parser.add_argument("agent")
    add_action("forget", help="remove a nickname; the agent is kept").add_argument("name")
    options = parser.parse_args(arguments)
    with cli.initialize_command(options):
        from components.module_repository import ModuleRepository
        from experimentation.interactive.agent_catalog import ACTIONS
    parameters = vars(options)
    ACTIONS[parameters.pop("action")](ModuleRepository(), **parameters)


if __name__ == "__main__":
    cli.run(main)
