"""Manages a run's opponent pool, samples matchups, and snapshots and resets exploiters.

Every self-play mode uses a `League`, most with a single trainable policy. Under `self_play=league`,
the exploiter rules follow AlphaStar (Vinyals et al. 2019). `OnlineExploiterLeague` implements
`self_play=sparring`.
"""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from components.config.run import RunConfig
from components.config.self_play import (
    FOCAL_POLICY,
    MAIN_EXPLOITER,
    SELF,
    MatchupConfig,
    PoolConfig,
    PriorityConfig,
)
from components.league.matchmaking import (
    Matchup,
    MatchupKey,
    add_scripted_matchups,
    scale_probabilities,
)
from components.league.opponent_pool import (
    LeagueState,
    MemberState,
    OpponentKind,
    PayoffTable,
    PoolEntry,
    compute_pfsp_weights,
    sample_opponents,
)
from components.league.snapshot_store import (
    ExternalOpponents,
    SnapshotReference,
    SnapshotStore,
    find_external_opponents,
)
from components.results import OutcomeCounts
from footsiesgym.errors import InputError
from models.agent import NetworkAgent
from models.tensor_files import Tensors

OPPONENTS_PER_RUNNER = 2  # pool opponents of the main agent at a time. An exploiter has one.
MAX_NAMED_OPPONENTS_PER_RUNNER = 4  # the same, under self_play=matchups
SCORE_WINDOW_GAMES = 500  # the averaging window of an exploiter's score
CURRICULUM_WIN_RATE = 0.2  # below this score, a main exploiter also plays past snapshots
LEAGUE_EXPLOITER_RESET_PROBABILITY = 0.25
MIN_GENERATION_FRACTION = 0.25  # of `exploiter_steps`. Keeps exploiters from flooding the pool.
TARGETS_LABEL = "targets"  # labels the matchups that count towards an exploiter's score
# An online exploiter is reset below this fraction of the score that a copy of the main agent would
# get. Against a stalled exploiter, the main agent would learn exploitable strategies.
RESET_SCORE_RATIO = 0.9
logger = logging.getLogger(__name__)


class PolicyProvider(Protocol):
    """Access to the weights of the trainable policies."""

    def snapshot(self, name: str, policy_id: str) -> NetworkAgent:
        """Return a frozen copy of the latest weights of `policy_id`, as an agent called `name`."""

    def restart(self, policy_id: str, weights: Tensors) -> None:
        """Load `weights` into `policy_id` and reset its optimizer state."""


class League:
    """The opponent pool, each policy's payoffs against it, and the matchmaking rules.

    Args:
        run: its `self_play` section selects the rules.
        snapshot_store: stores and loads the pool's agents.
        policies: provides and resets the trainable policies' weights.
    """

    def __init__(
        self, run: RunConfig, snapshot_store: SnapshotStore, policies: PolicyProvider
    ) -> None:
        self._run, self._snapshot_store, self._policies = run, snapshot_store, policies
        self._config: Any = run.self_play
        self._spec = run.get_game_spec()
        self.pool: list[PoolEntry] = []
        self._member_states = {policy_id: MemberState() for policy_id in run.self_play.policy_ids}
        self.payoffs = {policy_id: PayoffTable() for policy_id in self._member_states}
        self._exploiter_ids = run.self_play.policy_ids[1:]
        self.is_initialized = False

    def initialize(self, env_steps: int, external_opponents: ExternalOpponents | None) -> None:
        """Fill the pool with the initial weights and the external opponents, and reset exploiters.

        Args:
            env_steps: the run's env step count.
            external_opponents: the resolved opponents, or None to look them up in the repository.
        """
        config, self.is_initialized = self._config, True
        if self._run.start_from and not env_steps:
            identity = self._policies.snapshot("start", FOCAL_POLICY).identity
            source = SnapshotReference(name=self._run.start_from, identity=identity, file=None)
            self._member_states[FOCAL_POLICY].parent = source
        if isinstance(config, PoolConfig):
            self._end_generation(FOCAL_POLICY, env_steps)
        references = config.external_opponents
        opponents = external_opponents or find_external_opponents(references, self._spec)
        for name, entries in opponents.items():
            total_weight = (
                config.opponents[name] if isinstance(config, MatchupConfig) else len(entries)
            )
            for opponent in entries:
                reference = self._snapshot_store.import_opponent(opponent)
                self._add_to_pool(reference, "guests", total_weight / len(entries))
        for policy_id in self._exploiter_ids:
            self._reset_exploiter(policy_id)

    def get_state(self) -> LeagueState | None:
        """Return the state to save in a checkpoint, or None before `initialize`."""
        members = {
            policy_id: dataclasses.replace(member, payoffs=self.payoffs[policy_id].counts.tolist())
            for policy_id, member in self._member_states.items()
        }
        return LeagueState(pool=tuple(self.pool), members=members) if self.is_initialized else None

    def set_state(self, state: LeagueState) -> None:
        """Restore a result of `get_state`. This replaces the call to `initialize`."""
        self.pool, self.is_initialized = list(state.pool), True
        self._member_states = {
            policy_id: dataclasses.replace(state.members[policy_id])
            for policy_id in self._member_states
        }
        self.payoffs = {
            policy_id: PayoffTable(member.payoffs)
            for policy_id, member in self._member_states.items()
        }

    def store_snapshot(self, policy_id: str = FOCAL_POLICY) -> SnapshotReference:
        """Save the latest weights of `policy_id` and return their reference.

        If the previous snapshot has the same weights, it is returned and nothing is written.
        """
        state = self._member_states[policy_id]
        agent = self._policies.snapshot(self._snapshot_store.run_directory.name, policy_id)
        parent = state.parent
        if (
            parent
            and parent.identity == agent.identity
            and self._snapshot_store.contains_snapshot(parent)
        ):
            return parent
        agent.origin |= {
            "member": policy_id,
            "parent": parent and {"name": parent.name, "identity": parent.identity},
            "settings": self._run.get_immutable_settings(),
        }
        state.parent = self._snapshot_store.add(agent, is_exploiter=policy_id != FOCAL_POLICY)
        return state.parent

    def sample_matchups(self, rng: np.random.Generator) -> list[Matchup]:
        """Return the matchups for one runner's next episodes. Their probabilities sum to 1."""
        main_matchups = add_scripted_matchups(
            self._config, self._spec, self._sample_main_matchups(rng)
        )
        if not self._are_exploiters_active():
            return main_matchups
        exploiter_fraction = self._config.exploiter_share
        exploiter_matchups = [
            matchup
            for policy_id in self._exploiter_ids
            for matchup in self._sample_exploiter_matchups(policy_id, rng)
        ]
        return [
            *scale_probabilities(main_matchups, 1 - exploiter_fraction),
            *scale_probabilities(exploiter_matchups, exploiter_fraction / len(self._exploiter_ids)),
        ]

    def record_outcomes(self, outcomes: Mapping[MatchupKey, OutcomeCounts]) -> None:
        """Add each matchup's `outcomes` to the payoff tables and the exploiters' recent scores."""
        for (policy_id, label, pool_index), counts in outcomes.items():
            if pool_index is not None:
                self.payoffs[policy_id].record_outcomes(pool_index, counts)
            if policy_id != FOCAL_POLICY and label is not None:
                member = self._member_states[policy_id]
                decay = np.exp(-counts.games / SCORE_WINDOW_GAMES)
                member.points = float(member.points * decay + counts.points)
                member.games = float(member.games * decay + counts.games)

    def update_pool(self, env_steps: int, rng: np.random.Generator) -> None:
        """Snapshot the policies that are due at `env_steps`, and reset exploiters."""
        config = self._config
        if not isinstance(config, PoolConfig):
            return
        if env_steps - self._member_states[FOCAL_POLICY].frozen_at >= config.freeze_steps:
            self._end_generation(FOCAL_POLICY, env_steps)
        for policy_id in self._exploiter_ids:
            if self._is_generation_over(policy_id, env_steps):
                self._end_generation(policy_id, env_steps)
                if (
                    policy_id.startswith(MAIN_EXPLOITER)
                    or rng.random() < LEAGUE_EXPLOITER_RESET_PROBABILITY
                ):
                    self._reset_exploiter(policy_id)

    def get_generation_progress(self, policy_id: str, env_steps: int) -> float:
        """Return the elapsed fraction of the exploiter's generation. Its schedules follow this."""
        return (env_steps - self._member_states[policy_id].frozen_at) / self._config.exploiter_steps

    def _is_generation_over(self, policy_id: str, env_steps: int) -> bool:
        progress = self.get_generation_progress(policy_id, env_steps)
        return progress >= 1 or (
            progress >= MIN_GENERATION_FRACTION and self._should_end_early(policy_id)
        )

    def _should_end_early(self, policy_id: str) -> bool:
        return self._compute_recent_score(policy_id) >= self._config.exploiter_score

    def _are_exploiters_active(self) -> bool:
        return bool(self._exploiter_ids)

    def _sample_main_matchups(self, rng: np.random.Generator) -> list[Matchup]:
        config = self._config
        if isinstance(config, MatchupConfig):
            mirror_probability = config.opponents.get(SELF, 0) / sum(config.opponents.values())
            pool_matchups = self._sample_pool_matchups(
                FOCAL_POLICY, np.ones(len(self.pool)), MAX_NAMED_OPPONENTS_PER_RUNNER, rng
            )
        elif isinstance(config, PoolConfig):
            mirror_probability = config.latest_share
            pool_matchups = self._sample_pool_matchups(
                FOCAL_POLICY, self._compute_priorities(FOCAL_POLICY), OPPONENTS_PER_RUNNER, rng
            )
        else:
            return []
        if not pool_matchups:
            return []
        mirror = Matchup(MatchupKey(FOCAL_POLICY), None, 1)
        return [
            *scale_probabilities([mirror], mirror_probability),
            *scale_probabilities(pool_matchups, 1 - mirror_probability),
        ]

    def _sample_exploiter_matchups(self, policy_id: str, rng: np.random.Generator) -> list[Matchup]:
        main_agent = self._policies.snapshot("main", FOCAL_POLICY)
        main_matchups = [Matchup(MatchupKey(policy_id, TARGETS_LABEL), main_agent, 1)]
        if not policy_id.startswith(MAIN_EXPLOITER):
            priorities = self._compute_priorities(policy_id)
            return self._sample_pool_matchups(policy_id, priorities, 1, rng) or main_matchups
        if self._compute_recent_score(policy_id) >= CURRICULUM_WIN_RATE:
            return main_matchups
        is_past = np.array([entry.kind == "past" for entry in self.pool])
        scores = self.payoffs[policy_id].compute_scores()
        priorities = is_past * compute_pfsp_weights(scores, "even", 1)
        past_matchups = self._sample_pool_matchups(policy_id, priorities, 1, rng)
        return scale_probabilities(main_matchups + past_matchups, 1 / (1 + len(past_matchups)))

    def _compute_priorities(self, policy_id: str) -> np.ndarray:
        config = self._config
        if not isinstance(config, PriorityConfig):
            return np.ones(len(self.pool))
        return compute_pfsp_weights(
            self.payoffs[policy_id].compute_scores(), config.weighting, config.power
        )

    def _sample_pool_matchups(
        self, policy_id: str, priorities: np.ndarray, max_count: int, rng: np.random.Generator
    ) -> list[Matchup]:
        while True:
            weights = priorities * [entry.weight for entry in self.pool]
            probabilities = sample_opponents(weights, max_count, rng)
            agents = {index: self._load_opponent(index) for index in probabilities}
            if all(agents.values()):
                return [
                    Matchup(self._make_key(policy_id, index), agent, probabilities[index])
                    for index, agent in agents.items()
                ]

    def _make_key(self, policy_id: str, pool_index: int) -> MatchupKey:
        return MatchupKey(policy_id, self._get_label(policy_id, pool_index), pool_index)

    def _get_label(self, policy_id: str, pool_index: int) -> str | None:
        """A pool can hold thousands of agents, so only `matchups` mode logs metrics per agent."""
        if policy_id != FOCAL_POLICY:
            return None if policy_id.startswith(MAIN_EXPLOITER) else TARGETS_LABEL
        entry = self.pool[pool_index]
        return entry.agent.name if isinstance(self._config, MatchupConfig) else entry.kind

    def _load_opponent(self, pool_index: int) -> Any:
        """Return None for a corrupt or deleted snapshot, which must not abort a long run."""
        entry = self.pool[pool_index]
        try:
            return self._snapshot_store.load(entry.agent)
        except (InputError, FileNotFoundError) as error:
            if entry.kind == "guests":
                raise
            logger.warning("%s was removed from the pool. %s", entry.agent.name, error)
            self.pool[pool_index] = dataclasses.replace(entry, weight=0.0)
            return None

    def _compute_recent_score(self, policy_id: str) -> float:
        """A prior of 0.5, weighted as a tenth of the window, damps the noise of small samples."""
        member, prior_games = self._member_states[policy_id], SCORE_WINDOW_GAMES / 10
        return (member.points + prior_games / 2) / (member.games + prior_games)

    def _end_generation(self, policy_id: str, env_steps: int) -> None:
        self._snapshot_to_pool(policy_id)
        member = self._member_states[policy_id]
        member.frozen_at, member.points, member.games = env_steps, 0.0, 0.0

    def _snapshot_to_pool(self, policy_id: str) -> None:
        self._add_to_pool(
            self.store_snapshot(policy_id), "past" if policy_id == FOCAL_POLICY else "exploiters"
        )

    def _add_to_pool(
        self, agent: SnapshotReference, kind: OpponentKind, weight: float = 1.0
    ) -> None:
        self.pool.append(PoolEntry(agent=agent, kind=kind, weight=weight))
        for payoffs in self.payoffs.values():
            payoffs.resize_table(len(self.pool))

    def _reset_exploiter(self, policy_id: str) -> None:
        if (initial_snapshot := self._get_reset_snapshot()) is not None:
            self._policies.restart(policy_id, self._snapshot_store.load(initial_snapshot).weights)
            self._member_states[policy_id].parent = initial_snapshot
            self.payoffs[policy_id].counts.fill(0)

    def _get_reset_snapshot(self) -> SnapshotReference | None:
        """Return the main agent's oldest loadable snapshot, normally its initial weights."""
        for pool_index, entry in enumerate(self.pool):
            if entry.kind == "past" and entry.weight and self._load_opponent(pool_index):
                return entry.agent
        return None


class OnlineExploiterLeague(League):
    """A league whose exploiter plays the main agent's live policy, while both learn.

    Each generation of the exploiter starts from the main agent's latest weights.
    """

    def _are_exploiters_active(self) -> bool:
        """Skip the first generation, in which a new agent learns more from other opponents."""
        return bool(self._run.start_from or self._member_states[self._exploiter_ids[0]].frozen_at)

    def _sample_exploiter_matchups(self, policy_id: str, rng: np.random.Generator) -> list[Matchup]:
        return [Matchup(MatchupKey(policy_id, TARGETS_LABEL), None, 1)]

    def _should_end_early(self, policy_id: str) -> bool:
        return self._compute_recent_score(policy_id) < RESET_SCORE_RATIO / self._spec.num_teams

    def _snapshot_to_pool(self, policy_id: str) -> None:
        if policy_id == FOCAL_POLICY or self._are_exploiters_active():
            super()._snapshot_to_pool(policy_id)

    def _get_reset_snapshot(self) -> SnapshotReference:
        return self.store_snapshot()
