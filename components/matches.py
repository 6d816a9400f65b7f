"""Plays agents against each other, in any game, under its standard rules."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import torch

from components.device_matches import play_episodes_on_device
from components.match_scheduler import EnvCache, EpisodeQueue, EpisodeResults, play_episodes
from components.results import OutcomeCounts, ScoreStatistics, compute_outcomes, get_team_seats
from footsiesgym.errors import InputError
from footsiesgym.utils.plugins import use_code
from footsiesgym.utils.validation import Range, validate_value
from models.agent import Agent

MatchLength = Annotated[int, Range(1, 1_000_000)]
Events = dict[str, int]  # one side's event counts, summed over its seats and games


@dataclass(frozen=True)
class Match:
    """The result of agent `a` against agent `b`.

    `tally` holds the outcome counts of `a`. The identities are the hashes of the weights that
    played.
    """

    a: str
    b: str
    a_identity: str
    b_identity: str
    tally: OutcomeCounts


class MatchRequest(NamedTuple):
    """The games to play with `a` in one team and `b` in all the others.

    In game n of the range `games`, the team of `a` is n % num_teams.
    """

    a: Agent
    b: Agent
    games: range


class MatchOutcomes(NamedTuple):
    """The per-game outcomes of a `MatchRequest`, with its total steps and event counts."""

    outcomes: np.ndarray  # uint8 [game]: a's WIN, DRAW or LOSS
    steps: int
    a_events: Events
    b_events: Events


def play_matches(
    pairings: Sequence[tuple[Agent, Agent]],
    games: int,
    seed: int | None = None,
    env_cache: EnvCache | None = None,
    device: str | torch.device | None = None,
) -> list[Match]:
    """Play a match for each pair of agents.

    Every game is played to its end, so short games are not over-represented.

    Args:
        pairings: pairs (a, b). `a` plays each team in turn, and `b` plays all the others.
        games: the number of games per pair.
        seed: seeds the games and the agents.
        env_cache: environments to reuse. By default, temporary ones are created.
        device: such as "cuda", to play the game's device version there.

    Returns:
        One `Match` per pair, in the order of `pairings`.
    """
    games = validate_value(MatchLength, games, "games")
    requests = [MatchRequest(a, b, range(games)) for a, b in pairings]
    results = dict(play_match_requests(requests, np.random.SeedSequence(seed), env_cache, device))
    return [
        Match(
            a.name,
            b.name,
            a.identity,
            b.identity,
            OutcomeCounts.from_outcomes(results[index].outcomes),
        )
        for index, (a, b) in enumerate(pairings)
    ]


def play_match_requests(
    requests: Sequence[MatchRequest],
    seeds: np.random.SeedSequence,
    env_cache: EnvCache | None = None,
    device: str | torch.device | None = None,
) -> Iterator[tuple[int, MatchOutcomes]]:
    """Yield (index in `requests`, outcomes) for each request, as soon as its last game ends."""
    for index, episodes, a_seats in _play_request_episodes(requests, seeds, env_cache, device):
        a_events, b_events = (
            {name: int(counts[seats].sum()) for name, counts in episodes.events.items()}
            for seats in (a_seats, ~a_seats)
        )
        outcomes = compute_outcomes(episodes.ranks, a_seats).astype(np.uint8)
        yield index, MatchOutcomes(outcomes, int(episodes.steps.sum()), a_events, b_events)


def play_for_payoff(
    a: Agent, b: Agent, games: int, seed: int | None = None, env_cache: EnvCache | None = None
) -> tuple[OutcomeCounts, ScoreStatistics]:
    """Like `play_matches` for one pair, but return the outcome counts and the payoffs of `a`.

    A payoff is the game's own score, such as chips in poker, averaged over the seats of `a`.
    """
    request = MatchRequest(a, b, range(validate_value(MatchLength, games, "games")))
    ((_, episodes, a_seats),) = _play_request_episodes(
        [request], np.random.SeedSequence(seed), env_cache
    )
    payoffs = episodes.scores.mean(axis=1, dtype=float, where=a_seats)
    outcomes = compute_outcomes(episodes.ranks, a_seats)
    return OutcomeCounts.from_outcomes(outcomes), ScoreStatistics.from_scores(payoffs)


def play_for_score(
    agent: Agent, games: int, seed: int | None = None, env_cache: EnvCache | None = None
) -> ScoreStatistics:
    """Play `games` games with `agent` in every seat, and summarize the mean score of the seats."""
    games = validate_value(MatchLength, games, "games")
    queue = EpisodeQueue([agent], [np.zeros((games, len(agent.spec.seats)), int)], games)
    with _select_game([agent], env_cache) as env_cache:
        ((_, episodes),) = play_episodes(queue, np.random.SeedSequence(seed), env_cache)
    return ScoreStatistics.from_scores(episodes.scores.mean(axis=1, dtype=float))


def check_same_contract(agents: Sequence[Agent]) -> None:
    """Raise `InputError` unless all `agents` have the same contract and the same game source."""
    for agent in agents[1:]:
        agent.contract.check_compatible(agent.name, agents[0].contract, agents[0].name)
    check_same_game_source(agents)


def check_same_game_source(agents: Sequence[Agent]) -> None:
    """Raise `InputError` if `agents` play different files or executables of the same name."""
    names = {agent.game_source: agent.name for agent in agents if agent.game_source}
    if len(names) > 1:
        first, second, *_ = (f"{name} plays {source}" for source, name in names.items())
        option = "--code" if agents[0].game_code else "env.binary_path"
        raise InputError(f"{first}, but {second}. Choose one game for both with {option}.")


def get_game_source_agent(agents: Iterable[Agent]) -> Agent:
    """Return the agent that selects the game's source: one that names it, or else a stored one."""
    return max(agents, key=lambda agent: (bool(agent.game_source), bool(agent.path)))


@contextlib.contextmanager
def _select_game(agents: Sequence[Agent], env_cache: EnvCache | None) -> Iterator[EnvCache]:
    """Select the game source of `agents`, and provide `env_cache` or else a temporary cache."""
    agent = get_game_source_agent(agents)
    with use_code(agent.game_code), contextlib.ExitStack() as stack:
        yield env_cache or stack.enter_context(
            contextlib.closing(EnvCache(agent.get_server_config()))
        )


def _play_request_episodes(
    requests: Sequence[MatchRequest],
    seeds: np.random.SeedSequence,
    env_cache: EnvCache | None,
    device: str | torch.device | None = None,
) -> Iterator[tuple[int, EpisodeResults, np.ndarray]]:
    """Yield (request index, episode results, bool [episode, seat] mask of the seats of `a`)."""
    agents = list({id(agent): agent for request in requests for agent in request[:2]}.values())
    check_same_contract(agents)
    spec = agents[0].spec
    if spec.num_teams < 2:
        raise InputError(f"{spec.name} has one team, so its agents cannot play each other.")
    agent_indices = {id(agent): index for index, agent in enumerate(agents)}

    def get_a_seats(request: MatchRequest) -> np.ndarray:
        return get_team_seats(spec.teams, np.array(request.games) % spec.num_teams)

    player_indices = (
        np.where(get_a_seats(request), agent_indices[id(request.a)], agent_indices[id(request.b)])
        for request in requests
    )
    queue = EpisodeQueue(agents, player_indices, sum(len(request.games) for request in requests))
    with _select_game(agents, env_cache) as env_cache:
        results = (
            play_episodes(queue, seeds, env_cache)
            if device is None or str(device) == "cpu"
            else play_episodes_on_device(queue, seeds, device)
        )
        for index, episodes in results:
            yield index, episodes, get_a_seats(requests[index])
