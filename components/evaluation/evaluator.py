"""Evaluates an agent against scripted opponents and past snapshots, or by its score."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from components.match_scheduler import EnvCache
from components.matches import play_for_score, play_matches
from components.ratings import Rating
from components.results import OutcomeCounts, ScoreStatistics
from footsiesgym.batch import GameSpec
from footsiesgym.registry import find_game
from models.agent import Agent, NetworkAgent, scripted_agents


@dataclasses.dataclass(frozen=True)
class EvaluationResult:
    """The result of one evaluation. The field names are the keys of result.json."""

    identity: str  # of the evaluated weights
    env_steps: int  # for which those weights were trained
    tallies: dict[str, OutcomeCounts]  # by scripted opponent's name, in a multi-team game
    score: ScoreStatistics | None  # in a single-team game
    # All the outcomes that the rating is fitted to, by opponent identity.
    rated_games: dict[str, OutcomeCounts] = dataclasses.field(default_factory=dict)
    rating: Rating | None = None
    anchor: str | None = None  # the name of the agent that is rated 0

    def to_json(self) -> dict[str, Any]:
        """Return all fields as JSON values."""
        return vars(self) | {
            "tallies": {opponent: counts._asdict() for opponent, counts in self.tallies.items()},
            "score": self.score and self.score._asdict(),
            "rated_games": {key: counts._asdict() for key, counts in self.rated_games.items()},
            "rating": self.rating and self.rating._asdict(),
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        """Parse a result of `to_json`, omitting the rating, which is only valid within its run."""
        tallies = {
            opponent: OutcomeCounts(**counts) for opponent, counts in values["tallies"].items()
        }
        score = ScoreStatistics(**values["score"]) if values["score"] else None
        return cls(values["identity"], values["env_steps"], tallies, score)


class Evaluator:
    """Evaluates agents under the standard rules. `server_config` is passed to the `EnvCache`."""

    def __init__(self, server_config: Mapping[str, Any]) -> None:
        self._env_cache = EnvCache(server_config)

    def prepare_envs(self, spec: GameSpec, game_count: int) -> None:
        """Create the environments for `game_count` games per scripted opponent.

        Calling this before training reports an unavailable game server early.
        """
        episode_count = game_count * (
            1 if spec.num_teams == 1 else len(find_game(spec.name).opponents)
        )
        if episode_count:
            self._env_cache.get_batch(spec, episode_count)

    def evaluate_agent(
        self, agent: NetworkAgent, past_snapshots: Sequence[Agent], game_count: int, seed: int
    ) -> EvaluationResult:
        """Play `game_count` games against each scripted opponent and each of `past_snapshots`.

        In a single-team game, `agent` plays `game_count` games alone.

        Returns:
            The outcomes or the score, without a rating.
        """
        spec, provenance = agent.spec, (agent.identity, agent.origin["env_steps"])
        if spec.num_teams == 1:
            return EvaluationResult(
                *provenance, {}, play_for_score(agent, game_count, seed, self._env_cache)
            )
        scripted = scripted_agents(spec)
        opponents = [*scripted, *past_snapshots]
        pairings: list[tuple[Agent, Agent]] = [(agent, opponent) for opponent in opponents]
        if spec.num_teams > 2:  # swap roles too: one team against several is at a disadvantage
            pairings += [(opponent, agent) for opponent in opponents]
        matches = play_matches(pairings, game_count, seed, self._env_cache) if pairings else []
        rated_games = {match.b_identity: match.tally for match in matches[: len(opponents)]}
        for match in matches[len(opponents) :]:
            combined = np.add(rated_games[match.a_identity], match.tally[::-1])
            rated_games[match.a_identity] = OutcomeCounts(*combined.tolist())
        return EvaluationResult(
            *provenance, {m.b: m.tally for m in matches[: len(scripted)]}, None, rated_games
        )

    def close(self) -> None:
        """Close the cached environments."""
        self._env_cache.close()
