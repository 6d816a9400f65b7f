"""Round-robin tournaments: plays the games that are not stored yet, and ranks the agents."""

import dataclasses
import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from components.evaluation.match_store import MatchStore
from components.evaluation.metagame import Cycle, compute_nash_average, find_strongest_cycles
from components.matches import (
    Match,
    MatchOutcomes,
    MatchRequest,
    check_same_contract,
    play_match_requests,
)
from components.ratings import Rating, find_unbounded, fit_ratings
from components.results import LOSS, OutcomeCounts, results_table
from models.agent import Agent

# Pairs are played in TILE_SIZE × TILE_SIZE blocks, so that few networks are active at once.
TILE_SIZE = 4
PlayFunction = Callable[
    [Sequence[MatchRequest], np.random.SeedSequence], Iterator[tuple[int, MatchOutcomes]]
]


class PairResult(NamedTuple):
    """The result of the agents with indices `a` and `b`, from the perspective of `a`."""

    a: int
    b: int
    match: Match
    stored_outcomes: MatchOutcomes  # may contain more games than `match` counts


class RoundRobin:
    """A tournament whose games are cached in a `MatchStore`.

    With more than two teams, one agent plays against copies of the other, so each pair plays in
    both orders.

    Args:
        agents: the participants, which must have the same contract.
        games_per_pair: the number of games of each pair.
        store: provides the stored games and receives the new ones.
        pairs: pairs of indices into `agents`. The default is every pair.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        games_per_pair: int,
        store: MatchStore,
        pairs: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        check_same_contract(agents)
        self._agents, self._games_per_pair, self._store = agents, games_per_pair, store
        self._is_symmetric = agents[0].spec.num_teams == 2
        self._pairs = list(pairs or itertools.combinations(range(len(agents)), 2))
        if not self._is_symmetric:
            self._pairs += [(b, a) for a, b in self._pairs if a != b]
        tiled_pairs = sorted(
            self._pairs, key=lambda pair: (pair[0] // TILE_SIZE, pair[1] // TILE_SIZE)
        )
        ordered_pairs = (self._get_stored_order(*pair) for pair in tiled_pairs)
        requests = (
            MatchRequest(a, b, range(len(store.get(a, b).outcomes), games_per_pair))
            for a, b in ordered_pairs
        )
        self._missing_requests = [request for request in requests if request.games]
        self.total_games = games_per_pair * len(self._pairs)
        self.missing_games = sum(len(request.games) for request in self._missing_requests)

    def play_missing_games(
        self, seed: int, play_function: PlayFunction = play_match_requests
    ) -> Iterator[int]:
        """Play the missing games with `play_function`, and store them.

        Yields:
            The game count of each match request, when it completes.
        """
        if not self._missing_requests:
            return
        # Games that extend stored ones must not reuse their random streams.
        description = repr(
            [(a.identity, b.identity, games) for a, b, games in self._missing_requests]
        )
        seeds = np.random.SeedSequence([seed, *hashlib.sha256(description.encode()).digest()])
        for index, outcomes in play_function(self._missing_requests, seeds):
            a, b, games = self._missing_requests[index]
            self._store.add(a, b, games.start, outcomes)
            yield len(games)

    def get_pair_results(self) -> list[PairResult]:
        """Return the result of each pair, from the store."""
        return [self._get_pair_result(*pair) for pair in self._pairs]

    def _get_pair_result(self, first: int, second: int) -> PairResult:
        a, b = self._agents[first], self._agents[second]
        stored = self._store.get(*(order := self._get_stored_order(first, second)))
        if order[0] is not a:
            stored = MatchOutcomes(
                LOSS - stored.outcomes, stored.steps, stored.b_events, stored.a_events
            )
        counts = OutcomeCounts.from_outcomes(stored.outcomes[: self._games_per_pair])
        return PairResult(
            first, second, Match(a.name, b.name, a.identity, b.identity, counts), stored
        )

    def _get_stored_order(self, first: int, second: int) -> tuple[Agent, Agent]:
        a, b = self._agents[first], self._agents[second]
        return (b, a) if self._is_symmetric and b.identity < a.identity else (a, b)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentResult:
    """One agent's row in the tournament's ranking."""

    index: int  # in the tournament's list of agents
    name: str
    identity: str
    run: str | None
    env_steps: int | None
    rating: Rating
    is_unbounded: bool  # see `find_unbounded`
    outcome_counts: OutcomeCounts
    nash_weight: float | None  # both are None unless every pair played
    nash_score: float | None
    round_steps: float  # the mean episode length
    moves: dict[str, float]  # the mean count of each game event per episode


@dataclasses.dataclass(frozen=True, kw_only=True)
class TournamentResults:
    """The ratings, payoff table and cycles of a tournament."""

    ranking: list[AgentResult]  # in descending order of Elo
    names: list[str]  # by agent index
    anchor: str
    pair_results: list[PairResult]
    table: np.ndarray  # int [agent, opponent, outcome]
    cycles: list[Cycle]

    @classmethod
    def from_pair_results(
        cls, agents: Sequence[Agent], pair_results: list[PairResult], anchor: int
    ) -> Self:
        """Analyze `pair_results`, with the agent at index `anchor` rated 0."""
        table = results_table(
            len(agents), ((pair.a, pair.b, pair.match.tally) for pair in pair_results)
        )
        is_complete = np.count_nonzero(table.sum(axis=2)) == len(agents) * (len(agents) - 1)
        nash = compute_nash_average(table) if is_complete else None
        ratings = fit_ratings(table, anchor)
        episode_statistics = _compute_episode_statistics(len(agents), pair_results)
        unbounded = find_unbounded(table, anchor)
        agent_results = [
            AgentResult(
                index=index,
                name=agent.name,
                identity=agent.identity,
                run=agent.name.rpartition("@")[0] or agent.origin.get("run"),
                env_steps=agent.origin.get("env_steps"),
                rating=ratings[index],
                is_unbounded=bool(unbounded[index]),
                outcome_counts=OutcomeCounts(*table[index].sum(axis=0).tolist()),
                nash_weight=nash and float(nash.weights[index]),
                nash_score=nash and float(nash.scores[index]),
                **episode_statistics[index],
            )
            for index, agent in enumerate(agents)
        ]
        return cls(
            ranking=sorted(agent_results, key=lambda result: -result.rating.elo),
            names=[agent.name for agent in agents],
            anchor=agents[anchor].name,
            pair_results=pair_results,
            table=table,
            cycles=find_strongest_cycles(table),
        )

    def describe_cycle(self, cycle: Cycle) -> str:
        """Return text such as "a beats b (70%), which beats c (64%), which beats a (81%)"."""
        first, *others = (self.names[index] for index in cycle.agents)
        wins = zip([*others, first], cycle.scores, strict=True)
        return f"{first} " + ", which ".join(f"beats {name} ({score:.0%})" for name, score in wins)


def _compute_episode_statistics(
    agent_count: int, pair_results: list[PairResult]
) -> list[dict[str, Any]]:
    """Return each agent's mean episode length and event counts, over all its stored games."""
    events: list[Counter[str]] = [Counter() for _ in range(agent_count)]
    games, steps = [0] * agent_count, [0] * agent_count
    for a, b, _, stored in pair_results:
        for index, agent_events in ((a, stored.a_events), (b, stored.b_events)):
            events[index].update(agent_events)
            games[index] += len(stored.outcomes)
            steps[index] += stored.steps
    return [
        {
            "round_steps": step_count / game_count,
            "moves": {name: event_counts[name] / game_count for name in event_counts},
        }
        for event_counts, step_count, game_count in zip(events, steps, games, strict=True)
    ]
