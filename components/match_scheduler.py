"""Schedules queued episodes on one reusable batch of environments.

When an environment finishes its episode, it starts the next one in the queue.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from footsiesgym.batch import BatchGame, GameSpec, Seed, Step
from footsiesgym.driver import NO_PLAYER, EnvDriver
from footsiesgym.errors import ServerError
from footsiesgym.registry import find_game, make_batch
from models.agent import Agent

MAX_BATCH_SIZE = 4096
MAX_UNVECTORIZED_BATCH_SIZE = 64  # for games with one, possibly large, object per environment
BATCH_GROWTH_FACTOR = 16  # a cached batch is replaced if the new one is larger by this factor


class EnvCache:
    """Keeps the last batch of environments for reuse, since a game server is slow to start.

    Args:
        server_config: the game settings that select a server. By default, games run in this
            process.
    """

    def __init__(self, server_config: Mapping[str, Any] | None = None) -> None:
        self._server_config = server_config or {}
        self._game: BatchGame | None = None

    @classmethod
    def ensure_env_cache(
        cls, env_cache: EnvCache | None
    ) -> contextlib.AbstractContextManager[EnvCache]:
        """Return a context that provides `env_cache`, or a temporary cache if that is None."""
        return contextlib.closing(cls()) if env_cache is None else contextlib.nullcontext(env_cache)

    def get_batch(self, spec: GameSpec, episode_count: int, seed: Seed = None) -> BatchGame:
        """Return a batch for `episode_count` episodes of `spec`, under the standard rules.

        The caller must reset it. `seed` is used only if a new batch is created.
        """
        entry, game = find_game(spec.name), self._game
        default_size = MAX_BATCH_SIZE if entry.is_vectorized else MAX_UNVECTORIZED_BATCH_SIZE
        batch_size = min(episode_count, entry.max_evaluation_envs or default_size)
        if game is None or game.spec != spec or game.num_games * BATCH_GROWTH_FACTOR < batch_size:
            self.close()
            game = self._game = make_batch(
                spec.name, batch_size, seed, **spec.settings, **self._server_config
            )
        return game

    def close(self) -> None:
        """Close the cached batch, if there is one."""
        if self._game is not None:
            self._game.close()
            self._game = None


MAX_ABORTS = 10  # per episode


class EpisodeQueue(NamedTuple):
    """The episodes to play, in groups whose results are reported together."""

    agents: Sequence[Agent]
    player_indices: Iterable[np.ndarray]  # per group, int [episode, seat]: indices into `agents`
    episode_count: int  # over all groups


@dataclasses.dataclass
class EpisodeResults:
    """The results of one group. `steps` is [episode], and the other arrays are [episode, seat]."""

    ranks: np.ndarray
    scores: np.ndarray
    events: dict[str, np.ndarray]
    steps: np.ndarray

    @classmethod
    def allocate_zeros(cls, episode_count: int, step: Step) -> EpisodeResults:
        """Allocate results for `episode_count` episodes, with the dtypes and events of `step`."""

        def allocate(array: np.ndarray) -> np.ndarray:
            return np.zeros((episode_count, *array.shape[1:]), array.dtype)

        events = {name: allocate(counts) for name, counts in step.events.items()}
        return cls(
            allocate(step.ranks), allocate(step.scores), events, np.zeros(episode_count, int)
        )

    def record_episodes(
        self, episode_indices: np.ndarray, step: Step, env_indices: np.ndarray, steps: np.ndarray
    ) -> None:
        """Copy the rows `env_indices` of `step`, and the lengths `steps`, to `episode_indices`."""
        self.ranks[episode_indices] = step.ranks[env_indices]
        self.scores[episode_indices] = step.scores[env_indices]
        self.steps[episode_indices] = steps
        for name, counts in self.events.items():
            counts[episode_indices] = step.events[name][env_indices]


def play_episodes(
    queue: EpisodeQueue, seeds: np.random.SeedSequence, env_cache: EnvCache | None
) -> Iterator[tuple[int, EpisodeResults]]:
    """Yield (group index, results) as each group completes. Aborted episodes are replayed.

    Raises:
        ServerError: one episode was aborted more than `MAX_ABORTS` times.
    """
    with EnvCache.ensure_env_cache(env_cache) as env_cache:
        (game_seed,) = seeds.spawn(1)
        game = env_cache.get_batch(queue.agents[0].spec, queue.episode_count, game_seed)
        player_indices = np.full((game.num_games, len(game.spec.seats)), NO_PLAYER)
        table = EnvDriver(game, [None] * len(queue.agents), player_indices)  # type: ignore[list-item]
        table.reset(game_seed)
        yield from _EpisodeScheduler(table, queue, seeds).play_episodes()


class _EpisodeScheduler:
    def __init__(
        self, table: EnvDriver, queue: EpisodeQueue, seeds: np.random.SeedSequence
    ) -> None:
        self._table, self._agents, self._seeds = table, queue.agents, seeds
        self._players: Any = table.players  # None for an agent that is not currently playing
        self._remaining_groups = enumerate(queue.player_indices)
        # The player indices of the current group's episodes that have not started.
        self._pending = np.zeros((0, 0), int)
        self._results: dict[int, EpisodeResults] = {}
        self._unfinished_counts: dict[int, int] = {}
        self._step_count = 0
        env_count = table.game.num_games
        self._is_idle = np.ones(env_count, bool)
        self._group_indices, self._episode_indices, self._start_steps, self._abort_counts = (
            np.zeros((4, env_count), int)
        )

    def play_episodes(self) -> Iterator[tuple[int, EpisodeResults]]:
        """Step the batch until the queue is empty, yielding each group as it completes."""
        self._start_episodes(np.arange(len(self._is_idle)))
        while self._unfinished_counts:
            step = self._table.step(self._is_idle)
            self._step_count += 1
            (ended,) = (step.game_over & ~self._is_idle).nonzero()
            if len(ended):
                finished = self._restart_aborted(ended, step)
                yield from self._record_results(finished, step)
                self._start_episodes(finished)

    def _restart_aborted(self, ended: np.ndarray, step: Step) -> np.ndarray:
        if not len(aborted := ended[step.aborted[ended]]):
            return ended
        self._abort_counts[aborted] += 1
        self._start_steps[aborted] = self._step_count
        if (abort_count := self._abort_counts.max()) > MAX_ABORTS:
            raise ServerError(
                f"One episode was aborted {abort_count} times by game server failures."
            )
        return np.setdiff1d(ended, aborted)

    def _record_results(
        self, env_indices: np.ndarray, step: Step
    ) -> Iterator[tuple[int, EpisodeResults]]:
        groups = self._group_indices[env_indices]
        self._is_idle[env_indices], self._table.player_indices[env_indices] = True, NO_PLAYER
        for group in np.unique(groups).tolist():
            group_envs = env_indices[groups == group]
            steps = self._step_count - self._start_steps[group_envs]
            self._results[group].record_episodes(
                self._episode_indices[group_envs], step, group_envs, steps
            )
            self._unfinished_counts[group] -= len(group_envs)
            if not self._unfinished_counts[group]:
                del self._unfinished_counts[group]
                yield group, self._results.pop(group)

    def _start_episodes(self, idle_envs: np.ndarray) -> None:
        while len(idle_envs) and (len(self._pending) or self._open_next_group()):
            count = min(len(idle_envs), len(self._pending))
            env_indices, idle_envs = idle_envs[:count], idle_envs[count:]
            first_episode = len(self._results[self._current_group].steps) - len(self._pending)
            self._table.player_indices[env_indices], self._pending = np.split(
                self._pending, [count]
            )
            self._group_indices[env_indices] = self._current_group
            self._episode_indices[env_indices] = first_episode + np.arange(count)
            self._is_idle[env_indices] = False
            self._start_steps[env_indices] = self._step_count
            self._abort_counts[env_indices] = 0

    def _open_next_group(self) -> bool:
        if (entry := next(self._remaining_groups, None)) is None:
            return False
        self._current_group, self._pending = entry
        self._results[self._current_group] = EpisodeResults.allocate_zeros(
            len(self._pending), self._table.latest
        )
        self._unfinished_counts[self._current_group] = len(self._pending)
        self._create_players(set(np.unique(self._pending).tolist()))
        return True

    def _create_players(self, new_agent_indices: set[int]) -> None:
        """Keep players only for active agents, since their recurrent state grows with the batch."""
        active_indices = new_agent_indices | set(np.unique(self._table.player_indices).tolist())
        for index, agent in enumerate(self._agents):
            if index not in active_indices:
                self._players[index] = None
            elif self._players[index] is None:
                self._players[index] = agent.fork(*self._seeds.spawn(1))
