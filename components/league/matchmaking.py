"""Assigns players to the seats of a runner's environments, from the league's matchups."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from components.config.self_play import FOCAL_POLICY, MatchmakingConfig
from components.results import get_team_seats
from footsiesgym.batch import GameSpec
from footsiesgym.players import Player
from models.agent import Agent, NetworkAgent, ScriptedAgent

MATCHUP_TIMEOUT_STEPS = 256
MAX_STALE_NETWORKS = 16


class MatchupKey(NamedTuple):
    """The key under which a matchup's outcomes are counted."""

    policy_id: str  # the policy that trains on the matchup
    label: str | None = None  # the name in metric tags, or None if it is not logged
    pool_index: int | None = None  # the opponent's index, if it is in the pool


class Matchup(NamedTuple):
    """A trainable policy, its opponent, and the probability of the pairing for each episode."""

    key: MatchupKey
    opponent: Agent | None  # None is the main agent's live policy, which also trains on it
    probability: float

    @property
    def is_mirror(self) -> bool:
        """Whether one policy controls every seat, so that there is no outcome to count."""
        return self.opponent is None and self.key.policy_id == FOCAL_POLICY


def scale_probabilities(matchups: Sequence[Matchup], factor: float) -> list[Matchup]:
    """Return `matchups` with each probability multiplied by `factor`, dropping those that are 0."""
    return [
        matchup._replace(probability=matchup.probability * factor)
        for matchup in matchups
        if matchup.probability * factor
    ]


def add_scripted_matchups(
    config: MatchmakingConfig, spec: GameSpec, other_matchups: Sequence[Matchup] = ()
) -> list[Matchup]:
    """Return the main agent's matchups, with probabilities that sum to 1.

    Scripted opponents get `config.scripted_share`. The rest goes to `other_matchups`, or to the
    mirror matchup if there are none.
    """
    other_matchups = other_matchups or [Matchup(MatchupKey(FOCAL_POLICY), None, 1)]
    names = config.get_scripted_opponents(spec)
    scripted_matchups = [
        Matchup(
            MatchupKey(FOCAL_POLICY, name),
            ScriptedAgent(name, spec),
            names.count(name) / len(names),
        )
        for name in dict.fromkeys(names)
    ]
    scripted_fraction = config.scripted_share if names else 0
    return [
        *scale_probabilities(other_matchups, 1 - scripted_fraction),
        *scale_probabilities(scripted_matchups, scripted_fraction),
    ]


class SeatAssignment(NamedTuple):
    """A matchup, with the seats that its trainable policy controls."""

    matchup: Matchup
    policy_seats: np.ndarray  # bool [seat]


class Matchmaker:
    """Samples a seat assignment for each episode.

    The policy plays each team with equal probability, and its opponent plays all the others. An
    environment keeps its assignment until its episode ends, so assignments that are in use, and
    their players, outlive `set_matchups`.

    Args:
        spec: the game.
        env_count: the number of environments.
        policies: the trainable players by policy id, with the main agent first.
        matchups: the initial matchups.
        seeds: seeds the sampling and the opponents.

    Attributes:
        players: the policies, then the opponents. Updated in place.
        assignments: the stale assignments that are still in use, then the current ones.
        assignment_indices: int [env], indices into `assignments`.
        player_indices: int [env, seat], indices into `players`. Updated in place.
    """

    def __init__(
        self,
        spec: GameSpec,
        env_count: int,
        policies: Mapping[str, Player],
        matchups: Sequence[Matchup],
        seeds: np.random.SeedSequence,
    ) -> None:
        self._spec, self._policies, self._seeds = spec, policies, seeds
        self._rng = np.random.default_rng(*seeds.spawn(1))
        self._opponents: dict[str, Player] = {}  # by identity
        self.players: list[Player] = []
        self.assignments: list[SeatAssignment] = []
        self._stale_count = 0
        self.assignment_indices = np.zeros(env_count, int)
        self.player_indices = np.zeros((env_count, len(spec.seats)), int)
        self.set_matchups(matchups)
        self.assign_envs(np.arange(env_count))

    def needs_matchups(self, elapsed_steps: int) -> bool:
        """Return whether to request new matchups, `elapsed_steps` after the last `set_matchups`.

        Each stale opponent network costs a forward pass per step, so this waits for the episodes on
        stale assignments to end. After `MATCHUP_TIMEOUT_STEPS`, it tolerates up to
        `MAX_STALE_NETWORKS` of them.
        """
        stale_indices = np.unique(
            self.assignment_indices[self.assignment_indices < self._stale_count]
        )
        has_timed_out = elapsed_steps >= MATCHUP_TIMEOUT_STEPS
        opponents = {self.assignments[index].matchup.opponent for index in stale_indices}
        network_count = sum(isinstance(opponent, NetworkAgent) for opponent in opponents)
        return not len(stale_indices) or (has_timed_out and network_count <= MAX_STALE_NETWORKS)

    def set_matchups(self, matchups: Sequence[Matchup]) -> None:
        """Use `matchups` for all later episodes. Running episodes keep their assignments."""
        in_use, self.assignment_indices = np.unique(self.assignment_indices, return_inverse=True)
        stale_assignments = (
            [self.assignments[index] for index in in_use] if self.assignments else []
        )
        team_seats = get_team_seats(self._spec.teams, np.arange(self._spec.num_teams))
        new_assignments = [
            SeatAssignment(matchup, seats | matchup.is_mirror)
            for matchup in matchups
            for seats in team_seats
        ]
        self.assignments = stale_assignments + new_assignments
        self._stale_count = len(stale_assignments)
        probabilities = [
            assignment.matchup.probability / len(team_seats) for assignment in new_assignments
        ]
        self._cumulative_probabilities = np.cumsum(probabilities)[:-1]
        self._create_players()
        self.player_indices[:] = self._player_indices_by_assignment[self.assignment_indices]

    def assign_envs(self, env_indices: np.ndarray) -> None:
        """Sample new assignments for the environments `env_indices`, an int array."""
        offsets = self._cumulative_probabilities.searchsorted(
            self._rng.random(len(env_indices)), "right"
        )
        self.assignment_indices[env_indices] = indices = self._stale_count + offsets
        self.player_indices[env_indices] = self._player_indices_by_assignment[indices]

    def _create_players(self) -> None:
        agents = {
            agent.identity: agent
            for assignment in self.assignments
            if (agent := assignment.matchup.opponent) is not None
        }
        self._opponents = {
            identity: self._opponents.get(identity) or opponent.fork(*self._seeds.spawn(1))
            for identity, opponent in agents.items()
        }
        self.players[:] = *self._policies.values(), *self._opponents.values()
        indices = {key: index for index, key in enumerate([*self._policies, *self._opponents])}
        self._player_indices_by_assignment = np.array(
            [
                np.where(
                    policy_seats,
                    indices[matchup_key.policy_id],
                    indices[opponent.identity] if opponent else 0,
                )
                for (matchup_key, opponent, _), policy_seats in self.assignments
            ]
        )
