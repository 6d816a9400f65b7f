"""Implements `footsies agents`, with one function per action."""

import json
from collections.abc import Callable

from components.league.opponent_pool import PayoffTable
from components.learning.checkpoints import load_latest_checkpoint
from components.module_repository import Location, ModuleRepository
from experimentation.common.tables import print_table
from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.utils.validation import to_dict
from models.agent_file import read_agent_file

SHORT_HASH_LENGTH = 12


def list_agents(repository: ModuleRepository, run: str | None) -> None:
    """Print the snapshots of `run`, or all runs and nicknames if it is None."""
    if run is not None:
        rows = [
            [location.name, *_format_snapshot(location)]
            for location in repository.list_snapshots(run)
        ]
        print_table(f"The snapshots of {run}:", ["agent", "hash", "parent"], ["env steps"], rows)
        return
    rows = [_format_run(repository, name) for name in repository.list_run_names()]
    print_table(f"Runs in {repository.root}:", ["run", "latest"], ["env steps", "snapshots"], rows)
    if nicknames := repository.aliases.list_names():
        rows = [[name, _describe_alias(repository, name)] for name in nicknames]
        print_table("Nicknames:", ["nickname", "agent"], [], rows)


def _format_run(repository: ModuleRepository, name: str) -> list[str]:
    try:
        snapshots = repository.list_snapshots(name)
    except InputError, OSError:
        return [name, "", "", "0"]
    identity, _, env_steps = _format_snapshot(snapshots[-1])
    return [name, identity, env_steps, str(len(snapshots))]


def _format_snapshot(location: Location) -> list[str]:
    """Return the cells for the hash, the parent and the env steps, even for an unreadable file."""
    try:
        metadata, _ = read_agent_file(location.path)
    except InputError, OSError:
        return ["unreadable", "", ""]
    parent, env_steps = metadata.origin.get("parent"), metadata.origin.get("env_steps")
    return [
        metadata.identity[:SHORT_HASH_LENGTH],
        str(parent.get("name")) if isinstance(parent, dict) else "",
        f"{env_steps:,}" if isinstance(env_steps, int) else "",
    ]


def _describe_alias(repository: ModuleRepository, name: str) -> str:
    try:
        return repository.describe_alias(name)
    except InputError, OSError:
        return "unreadable"


def show_agent(repository: ModuleRepository, agent: str) -> None:
    """Print the metadata of the file of `agent` as JSON."""
    path, name = repository.locate_agent(agent)
    metadata, weights = read_agent_file(path)
    parameter_count = sum(tensor.numel() for tensor in weights.values())
    header = {"name": name, "file": str(path), "weights": parameter_count}
    print(json.dumps(header | to_dict(metadata), indent=2))


def show_pool(repository: ModuleRepository, run: str) -> None:
    """Print the opponent pool and the payoff table of the latest checkpoint of `run`."""
    checkpoint = load_latest_checkpoint(repository.get_run_directory(run))
    if checkpoint is None or checkpoint.league is None or not checkpoint.league.pool:
        raise InputError(f"{run} has no pool. Runs get one with self_play=history, pfsp or league.")
    members, columns = checkpoint.league.members, []
    for payoffs in (PayoffTable(member.payoffs) for member in members.values()):
        results = zip(payoffs.compute_scores(), payoffs.counts.sum(axis=1), strict=True)
        columns.append(
            [f"{win_rate:.0%} of {n:.0f}" if n >= 0.5 else "" for win_rate, n in results]
        )
    rows = [
        [entry.agent.name, entry.kind if entry.weight else "lost", *cells]
        for entry, *cells in zip(checkpoint.league.pool, *columns, strict=True)
    ]
    title = "Each policy's win rate in its recent training episodes, at the last checkpoint:"
    print_table(title, ["opponent", "kind"], [name.replace("_", "\n", 1) for name in members], rows)


def add_nickname(repository: ModuleRepository, name: str, agent: str) -> None:
    """Make `name` an alias of the snapshot that `agent` currently refers to."""
    print(f"{name} now names {repository.add_alias(name, agent)}.")


def remove_nickname(repository: ModuleRepository, name: str) -> None:
    """Remove the alias `name`, and keep the agent."""
    if name not in repository.aliases:
        raise make_unknown_name_error("nickname", name, repository.aliases.list_names())
    repository.aliases.remove_alias(name)
    print(f"Removed the nickname {name}.")


ACTIONS: dict[str, Callable[..., None]] = {
    "list": list_agents,
    "show": show_agent,
    "pool": show_pool,
    "nickname": add_nickname,
    "forget": remove_nickname,
}
