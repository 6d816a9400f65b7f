"""Implements `footsies evaluate`: loads the agents, plays their matches and writes the results."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Any

import torch
from rich.console import Console
from rich.progress import Progress

from components.evaluation.confidence_intervals import compute_score_interval
from components.evaluation.match_store import MatchStore
from components.evaluation.tournament import PlayFunction, RoundRobin, TournamentResults
from components.matches import MatchLength, check_same_contract, play_for_score, play_match_requests
from components.module_repository import ModuleRepository
from experimentation.common.game_selection import (
    BINARY_PATH_KEY,
    choose_game,
    get_required_spec,
    parse_env_overrides,
    select_executable,
    split_overrides,
)
from experimentation.common.output_files import encode_csv, write_file, write_json
from experimentation.common.tables import print_scores
from experimentation.tournament import text_report
from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.registry import find_game, has_device_version, list_scripted_names
from footsiesgym.utils.validation import Range, SeedInteger, validate_value
from models.agent import Agent, scripted_agents

FORMAT_VERSION = 1
MAX_AGENTS = 1000
DEFAULT_ANCHOR = "random"


def evaluate_agents(options: argparse.Namespace) -> None:
    """Run `footsies evaluate` with its parsed command-line `options`."""
    validate_value(SeedInteger, options.seed, "--seed")
    validate_value(MatchLength, options.games, "--games")
    validate_value(Annotated[int, Range(0, 10_000)], options.runners or 0, "--runners")
    torch.set_num_threads(1)  # more threads gain little here, and thrash on a loaded machine
    repository = ModuleRepository()
    agents = _load_agents(repository, options.agents)
    check_same_contract(agents)
    spec, is_single_agent = agents[0].spec, len(agents) == 1
    if options.device == "cuda":
        _check_device_matches(spec, options)
    if is_single_agent:
        agents += [other for other in scripted_agents(spec) if other.identity != agents[0].identity]
    player_path = next(filter(None, (agent.player_path for agent in agents)), None)
    for agent in agents:  # scripted agents have no Unity player of their own
        agent.player_path = player_path
    if spec.num_teams == 1:
        _evaluate_single_team(agents, options)
    elif len(agents) == 1:
        raise InputError(f"{spec.name} has no scripted opponent to play. Name a second agent.")
    else:
        pairs = [(0, other) for other in range(1, len(agents))] if is_single_agent else None
        _write_reports(_play_tournament(repository, agents, pairs, options), agents, options)


def _check_device_matches(spec: GameSpec, options: argparse.Namespace) -> None:
    if options.runners or options.address:
        raise InputError("--runners and --address play on CPUs. Leave them out, or --device cuda.")
    if not has_device_version(spec.name, **spec.settings):
        raise InputError(f"{spec.name} has no version for a GPU. Leave out --device cuda.")


def _load_agents(repository: ModuleRepository, arguments: Sequence[str]) -> list[Agent]:
    """Load each distinct agent once, since a duplicate would count its episodes twice."""
    references, overrides = split_overrides(arguments)
    path_overrides = [text for text in overrides if text.startswith(f"{BINARY_PATH_KEY}=")]
    if not list_scripted_names().issuperset(references):  # a trained agent determines the game
        overrides = [text for text in overrides if text not in path_overrides]
    spec = choose_game(references, overrides)
    agents: dict[str, Agent] = {}
    for reference in references or find_game(spec.name).opponents:
        for agent in repository.get_all(reference, get_required_spec(reference, spec)):
            if (first := agents.setdefault(agent.identity, agent)).name != agent.name:
                print(f"{agent.name} is the same agent as {first.name}, and plays under that name.")
            if len(agents) > MAX_AGENTS:
                raise InputError(f"The limit is {MAX_AGENTS:,} agents. Try run@every10.")
    if path_overrides:
        select_executable(agents.values(), parse_env_overrides(path_overrides)["binary_path"])
    return list(agents.values())


def _play_tournament(
    repository: ModuleRepository,
    agents: list[Agent],
    pairs: list[tuple[int, int]] | None,
    options: argparse.Namespace,
) -> TournamentResults:
    anchor = _find_anchor(repository, agents, options.anchor)
    with MatchStore.open(None if options.fresh else repository.root, options.seed) as store:
        tournament = RoundRobin(agents, options.games, store, pairs)
        missing_count, total_count = tournament.missing_games, tournament.total_games
        stored = f"{total_count - missing_count:,} were stored."
        print(f"Playing {missing_count:,} of {total_count:,} games. {stored}", flush=True)
        if missing_count:
            console = Console(stderr=True)
            progress = Progress(console=console, transient=True, disable=not console.is_terminal)
            with _open_play_function(options) as play, progress:
                task = progress.add_task("", total=missing_count)
                for episode_count in tournament.play_missing_games(options.seed, play):
                    progress.advance(task, episode_count)
        return TournamentResults.from_pair_results(agents, tournament.get_pair_results(), anchor)


def _find_anchor(repository: ModuleRepository, agents: list[Agent], requested: str | None) -> int:
    names, identities = [a.name for a in agents], [a.identity for a in agents]
    if requested is None:
        return names.index(DEFAULT_ANCHOR) if DEFAULT_ANCHOR in names else 0
    with contextlib.suppress(ValueError):  # which includes InputError
        return identities.index(repository.get(requested, agents[0].spec).identity)
    raise make_unknown_name_error(
        "anchor, which must be in the tournament:", requested, names, max_suggestions=3
    )


@contextlib.contextmanager
def _open_play_function(options: argparse.Namespace) -> Iterator[PlayFunction]:
    """Yield a function that plays matches: on Ray with --runners or --address, else locally."""
    runners, address = options.runners, options.address
    if not runners and address is None:
        yield partial(play_match_requests, device=options.device)
        return
    from components.distributed.cluster import find_hardware, preserve_ray_state
    from components.evaluation.remote import play_match_requests_remotely
    from components.ray_internals import start_ray

    with preserve_ray_state():
        cluster = find_hardware(address).cluster
        if cluster is not None and not cluster.cpus:
            raise InputError(f"The cluster at {address} has no CPUs. Add a node with CPUs.")
        start_ray(num_cpus=runners)
        yield partial(play_match_requests_remotely, runners or (cluster.cpus if cluster else 1))


def _write_reports(
    results: TournamentResults, agents: list[Agent], options: argparse.Namespace
) -> None:
    text_report.print_tournament(results)
    _write_json(text_report.build_json(results), agents[0], options)
    if options.csv:
        write_file(options.csv, text_report.encode_ranking_csv(results))
    if options.matches_csv:
        write_file(options.matches_csv, text_report.encode_matches_csv(results))
    if options.html:
        from experimentation.tournament import html_report  # Matplotlib is slow to import

        game = _describe_game(agents[0])
        page = html_report.render_html(results, agents, game, options.games, options.seed)
        write_file(options.html, page)


def _evaluate_single_team(agents: list[Agent], options: argparse.Namespace) -> None:
    for option in ("anchor", "matches_csv", "html", "runners", "address"):
        if getattr(options, option):
            raise InputError(
                f"{agents[0].spec.name} has one team, so there is no tournament. Leave out "
                f"--{option.replace('_', '-')}."
            )
    scores = [(agent, play_for_score(agent, options.games, options.seed)) for agent in agents]
    print_scores((agent.name, score) for agent, score in scores)
    rows = [
        {
            "agent": agent.name,
            **score._asdict(),
            **compute_score_interval(score)._asdict(),
            "identity": agent.identity,
        }
        for agent, score in scores
    ]
    _write_json({"scores": rows}, agents[0], options)
    if options.csv:
        write_file(options.csv, encode_csv(rows))


def _write_json(results: dict[str, Any], agent: Agent, options: argparse.Namespace) -> None:
    if options.json:
        game = _describe_game(agent)
        header = {"format_version": FORMAT_VERSION, "game": game, "seed": options.seed}
        write_json(options.json, header | results)


def _describe_game(agent: Agent) -> dict[str, Any]:
    game, version = agent.contract.game, agent.contract.rules_version
    return {"name": game, "rules_version": version, "settings": agent.contract.settings}
