"""Plays an `EpisodeQueue` on a game's device version, as CUDA graphs.

Each env keeps one seating, and plays a fixed number of episodes to their ends. So each agent acts
on a fixed set of rows, and short episodes are not over-represented.
"""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from components.cuda_graphs import Compiler, GraphRunner
from components.match_scheduler import EpisodeQueue, EpisodeResults
from footsiesgym.device.players import DevicePlayer
from footsiesgym.registry import find_game, make_device_batch
from models.agent import Agent, NetworkAgent
from models.networks import ActorCritic
from models.policy import create_policy_state, reset_policy_state, sample_actions
from models.tensors import list_leaves, map_leaves, seed_torch, to_tensors

TARGET_ENV_COUNT = 16_384
# A batch takes groups until it reaches one of these. Each agent adds kernel launches to a step.
MAX_BATCH_AGENTS, MAX_BATCH_EPISODES = 16, 1_000_000
STEPS_PER_GRAPH = 16


def play_episodes_on_device(
    queue: EpisodeQueue, seeds: np.random.SeedSequence, device: str | torch.device
) -> Iterator[tuple[int, EpisodeResults]]:
    """Like `play_episodes`, with the envs and all agents on `device`. Networks run in fp32."""
    first_group = 0
    for groups in _batch_groups(queue):
        (seed,) = seeds.spawn(1)
        batch = DeviceMatchBatch(queue.agents, np.concatenate(groups), seed, device)
        with seed_torch(int(seed.generate_state(1)[0]), batch.device):
            results = batch.play()
        bounds = itertools.accumulate(map(len, groups), initial=0)
        for index, (start, stop) in enumerate(itertools.pairwise(bounds), first_group):
            yield index, EpisodeResults(**map_leaves(lambda a, s=slice(start, stop): a[s], results))
        first_group += len(groups)


class DeviceNetworkPlayer(DevicePlayer):
    """A frozen network on a fixed number of rows."""

    def __init__(self, agent: NetworkAgent, row_count: int, device: torch.device) -> None:
        super().__init__(agent.spec, row_count, device)
        self._network: ActorCritic = copy.deepcopy(agent.network)
        self._network.set_device_and_precision(self.device, "fp32")
        self._state = create_policy_state(self._network, row_count)

    def get_state_tensors(self) -> list[Tensor]:
        return list(self._state.values())

    def _act(self, observations: Tensor, episode_starts: Tensor) -> Tensor:
        columns, next_state = sample_actions(
            [(self._network, self.row_count)],
            observations,
            reset_policy_state(self._state, episode_starts),
            torch.rand(1, self.row_count, device=self.device),
        )
        map_leaves(Tensor.copy_, self._state, next_state)
        return columns["actions"]


class DeviceMatchBatch:
    """A `GraphTarget` that plays the episodes `player_indices`, int [episode, seat]."""

    def __init__(
        self,
        agents: Sequence[Agent],
        player_indices: np.ndarray,
        seed: np.random.SeedSequence,
        device: str | torch.device,
    ) -> None:
        spec, self._episode_count = agents[0].spec, len(player_indices)
        schedule = _schedule_episodes(player_indices)
        self._game = make_device_batch(spec.name, len(schedule), seed, device, **spec.settings)
        self._step: Any = self._game.reset()
        self.device = device = self._game.device
        self._players = []  # each with its envs and seats
        for index in np.unique(player_indices):
            rows = to_tensors(list((player_indices[schedule[:, 0]] == index).nonzero()), device)
            self._players.append((_create_player(agents[index], len(rows[0]), device), *rows))
        self._schedule = to_tensors(schedule, device)
        self._cursors, self._lengths = self._schedule.new_zeros(2, len(schedule))
        self._actions = self._schedule.new_zeros(len(schedule), len(spec.seats))
        # The last row takes the writes of all envs whose episodes did not end.
        self._results = map_leaves(
            lambda tensor: tensor.new_zeros(self._episode_count + 1, *tensor.shape[1:]),
            self._get_step_results(),
        )

    def play(self) -> dict[str, Any]:
        """Play all episodes, and return the fields of `EpisodeResults`."""
        runner = GraphRunner("matches", self, self.device, use_compiler=False)
        runner.capture()
        while (self._get_current_episodes() < self._episode_count).any():
            runner()
        self._game.check_actions()
        return map_leaves(lambda tensor: tensor[:-1].numpy(force=True), self._results)

    @torch.no_grad()
    def run(self, compiler: Compiler) -> None:
        for _ in range(STEPS_PER_GRAPH):
            self._play_step()

    def get_state_tensors(self) -> list[Tensor]:
        players = [tensor for player, *_ in self._players for tensor in player.get_state_tensors()]
        counters = self._cursors, self._lengths, *list_leaves(self._results)
        return [*self._game.get_state_tensors(), *players, *counters]

    def get_outputs(self) -> dict[str, Tensor]:
        return {"observations": self._step.observations.clone(), "lengths": self._lengths.clone()}

    def find_mismatch(self, expected: dict[str, Tensor], actual: dict[str, Tensor]) -> str | None:
        different = (key for key in expected if not torch.equal(expected[key], actual[key]))
        return next((f"its {key} differ from the eager ones" for key in different), None)

    def _play_step(self) -> None:
        episodes, episode_starts = self._get_current_episodes(), self._lengths == 0
        for player, envs, seats in self._players:
            observations = self._step.observations[envs, seats]
            self._actions[envs, seats] = player.act(observations, episode_starts[envs])
        self._game.step(self._actions, episodes == self._episode_count)
        ended = self._step.game_over
        self._lengths += 1
        targets = episodes.where(ended, self._episode_count)
        map_leaves(
            lambda table, values: table.index_copy_(0, targets, values),
            self._results,
            self._get_step_results(),
        )
        self._lengths.masked_fill_(ended, 0)
        self._cursors += ended

    def _get_current_episodes(self) -> Tensor:
        return self._schedule.gather(1, self._cursors.unsqueeze(1)).squeeze(1)

    def _get_step_results(self) -> dict[str, Any]:
        step = self._step
        return {
            "ranks": step.ranks,
            "scores": step.scores,
            "events": dict(step.events),
            "steps": self._lengths,
        }


def _batch_groups(queue: EpisodeQueue) -> Iterator[list[np.ndarray]]:
    groups: list[np.ndarray] = []
    agent_indices: set[int] = set()
    episode_count = 0
    for group in queue.player_indices:
        group_agents = set(np.unique(group).tolist())
        if (
            len(agent_indices | group_agents) > MAX_BATCH_AGENTS
            or episode_count >= MAX_BATCH_EPISODES
        ):
            yield groups
            groups, agent_indices, episode_count = [], set(), 0
        groups.append(group)
        agent_indices |= group_agents
        episode_count += len(group)
    yield groups


def _schedule_episodes(player_indices: np.ndarray) -> np.ndarray:
    """Return each env's episode indices [env, turn], padded with the number of episodes."""
    episode_count = len(player_indices)
    turn_count = -(-episode_count // TARGET_ENV_COUNT)
    _, seatings, sizes = np.unique(player_indices, axis=0, return_inverse=True, return_counts=True)
    by_seating = np.split(seatings.argsort(kind="stable"), sizes.cumsum()[:-1])
    padded = [
        np.pad(e, (0, -len(e) % turn_count), constant_values=episode_count) for e in by_seating
    ]
    schedule = np.concatenate(padded).reshape(-1, turn_count)
    return np.pad(schedule, [(0, 0), (0, 1)], constant_values=episode_count)


def _create_player(agent: Agent, row_count: int, device: torch.device) -> DevicePlayer:
    if isinstance(agent, NetworkAgent):
        return DeviceNetworkPlayer(agent, row_count, device)
    return find_game(agent.spec.name).device_opponents[agent.name](agent.spec, row_count, device)
