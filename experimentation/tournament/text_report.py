"""Formats a tournament's results for the terminal, as JSON and as CSV."""

from typing import Any

from components.evaluation.tournament import AgentResult, TournamentResults
from experimentation.common.output_files import encode_csv
from experimentation.common.tables import print_results, print_table

MAX_PRINTED_MATCHES = 28
UNBOUNDED_NOTE = (
    "* A 100% win rate separates this agent from the anchor, so the true gap may far exceed its "
    "interval. Add agents of intermediate strength, or choose another anchor."
)


def print_tournament(results: TournamentResults) -> None:
    """Print the ranking, any cycles, and each pair's results if there are few pairs."""
    matches = [pair.match for pair in results.pair_results]
    if len(matches) <= MAX_PRINTED_MATCHES:
        print_results((match.a, match.b, match.tally) for match in matches)
    has_nash = results.ranking[0].nash_weight is not None
    headers = ["Elo", "95% interval", "win/draw/loss %", *(["Nash weight", "score"] * has_nash)]
    rows = [[agent.name, *_format_cells(agent)][: 1 + len(headers)] for agent in results.ranking]
    print_table(f"Ratings, with {results.anchor} at 0:", ["agent"], headers, rows)
    if any(result.is_unbounded for result in results.ranking):
        print(UNBOUNDED_NOTE)
    if results.cycles:
        print("The strongest cycles, with each winner's win rate:")
        print(*(f"  {results.describe_cycle(cycle)}" for cycle in results.cycles), sep="\n")


def _format_cells(result: AgentResult) -> list[str]:
    elo, low, high = map(round, result.rating)
    nash = (f"{fraction or 0:.1%}" for fraction in (result.nash_weight, result.nash_score))
    return [
        str(elo),
        f"{low} to {high}{'*' * result.is_unbounded}",
        result.outcome_counts.format_percentages(),
        *nash,
    ]


def build_json(results: TournamentResults) -> dict[str, Any]:
    """Return the matches, ratings, Nash average, cycles and agents for --json."""
    ranking = results.ranking
    return {
        "matches": _build_match_rows(results),
        "anchor": results.anchor,
        "ratings": {agent.name: agent.rating._asdict() for agent in ranking},
        "nash": {
            agent.name: {"weight": agent.nash_weight, "score": agent.nash_score}
            for agent in ranking
            if agent.nash_weight is not None
        },
        "cycles": [
            {"agents": [results.names[index] for index in cycle.agents], "scores": cycle.scores}
            for cycle in results.cycles
        ],
        "agents": {agent.name: _get_metadata(agent) | {"moves": agent.moves} for agent in ranking},
    }


def encode_ranking_csv(results: TournamentResults) -> bytes:
    """Return a CSV file with one row per agent, in ranking order."""
    return encode_csv(
        {
            "agent": agent.name,
            **agent.rating._asdict(),
            **agent.outcome_counts._asdict(),
            "nash_weight": agent.nash_weight,
            "nash_score": agent.nash_score,
            **_get_metadata(agent),
            **{f"mean_{name}": mean for name, mean in agent.moves.items()},
        }
        for agent in results.ranking
    )


def encode_matches_csv(results: TournamentResults) -> bytes:
    """Return a CSV file with one row per pair."""
    return encode_csv(_build_match_rows(results))


def _get_metadata(result: AgentResult) -> dict[str, Any]:
    keys = "identity", "run", "env_steps", "is_unbounded", "round_steps"
    return {key: getattr(result, key) for key in keys}


def _build_match_rows(results: TournamentResults) -> list[dict[str, Any]]:
    return [
        {
            "a": match.a,
            "b": match.b,
            **match.tally._asdict(),
            "a_identity": match.a_identity,
            "b_identity": match.b_identity,
        }
        for _, _, match, _ in results.pair_results
    ]
