"""Collects rollouts from a game on the host. It needs no Ray."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from components.config.algorithm import OptimizationConfig
from components.league.matchmaking import Matchmaker, Matchup, MatchupKey
from components.results import OutcomeCounts
from components.rollout.buffer import RolloutBuffer, RolloutFragment
from components.rollout.episode_statistics import (
    STEP_FIELDS,
    Counts,
    compute_episode_statistics,
    summarize_episodes,
)
from components.rollout.inference import BatchedInference, RolloutPolicy
from footsiesgym.batch import BatchGame, Step
from footsiesgym.driver import EnvDriver
from models.agent import NetworkAgent
from models.networks import ActorCritic
from models.tensors import CPU, Columns, map_leaves, to_tensors


class RolloutCollector:
    """Steps a batch of envs, and records the transitions of the policies that learn.

    Args:
        game: the envs.
        networks: by policy id, the focal policy's first. Inference runs on their device.
        matchups: the first ones.
        config: provides the rollout length and the penalties.
        seeds: for the game, the matchmaking and the actions.
        thread_count: for inference on a CPU.
    """

    def __init__(
        self,
        game: BatchGame,
        networks: Mapping[str, ActorCritic],
        matchups: Sequence[Matchup],
        config: OptimizationConfig,
        seeds: np.random.SeedSequence,
        thread_count: int = 1,
    ) -> None:
        self._step_count = config.steps
        self._network = next(iter(networks.values()))
        self.driver = EnvDriver(game, [], np.zeros((game.num_games, len(game.spec.seats)), int))
        step = self.driver.reset(*seeds.spawn(1))
        row_count, (action_seed,) = step.acting.size, seeds.spawn(1)
        self._inference = BatchedInference(
            self._network.device, row_count, action_seed, thread_count
        )
        self._buffers = [
            RolloutBuffer(
                network,
                game.spec.action_space,
                has_masks=step.masks is not None,
                row_count=row_count,
                step_count=config.steps,
                timeout_cost=config.timeout_cost,
                step_cost=config.step_cost,
            )
            for network in networks.values()
        ]
        pairs = zip(networks.values(), self._buffers, strict=True)
        self._learning = [self._inference.create_policy(*pair) for pair in pairs]
        self._frozen: dict[Any, RolloutPolicy] = {}  # by the matchmaker's player
        policies: Any = dict(zip(networks, self._learning, strict=True))
        self.matchmaker = Matchmaker(game.spec, game.num_games, policies, matchups, seeds)
        self.driver.player_indices = self.matchmaker.player_indices
        self._update_players()
        self._elapsed_steps = self._matchups_set_at = 0
        self._episode_start_steps = np.zeros(game.num_games, int)
        self._finished_episodes: list[Columns] = []

    def sample(self) -> list[RolloutFragment]:
        """Collect one rollout. Each policy's fragment is valid until the next call."""
        for buffer in self._buffers:
            buffer.start_fragment()
        for _ in range(self._step_count):
            step = self._step_envs()
            self._elapsed_steps += 1
            for policy in self._learning:
                self._inference.add_rewards(policy, step)
            (ended,) = step.game_over.nonzero()
            if len(ended):
                self._record_episodes(step, ended[~step.aborted[ended]])
                self._episode_start_steps[ended] = self._elapsed_steps
                self.matchmaker.assign_envs(ended)
        self._inference.flush()
        env_steps = self._step_count * self.driver.game.num_games
        return [buffer.get_fragment(env_steps) for buffer in self._buffers]

    def set_matchups(self, matchups: Sequence[Matchup]) -> None:
        """Use these matchups for the episodes that start from now on."""
        self.matchmaker.set_matchups(matchups)
        self._update_players()
        self._matchups_set_at = self._elapsed_steps

    def needs_matchups(self) -> bool:
        """Return whether the league should sample new matchups for this collector."""
        return self.matchmaker.needs_matchups(self._elapsed_steps - self._matchups_set_at)

    def pop_episode_metrics(self) -> tuple[Counts, dict[MatchupKey, OutcomeCounts]]:
        """Summarize the episodes since the last call. Call this before `set_matchups`."""
        finished, self._finished_episodes = self._finished_episodes, []
        if not finished:
            return {}, {}
        episodes = to_tensors(map_leaves(lambda *parts: np.concatenate(parts), *finished))
        matchups, seats = zip(*self.matchmaker.assignments, strict=True)
        indices = episodes["assignment_indices"]
        policy_seats = torch.from_numpy(np.array(seats))[indices]
        statistics = compute_episode_statistics(episodes, episodes["lengths"], policy_seats)
        totals = statistics.new_zeros(len(matchups), statistics.shape[1])
        totals.index_add_(0, indices, statistics)
        return summarize_episodes(matchups, totals.numpy(), episodes["events"])

    def _step_envs(self) -> Step:
        driver, network_turns = self.driver, []
        for player, rows in driver.get_turns():
            if isinstance(player, RolloutPolicy):
                network_turns.append((player, rows))
            else:
                driver.request_actions(player, rows)
        self._inference.act(
            network_turns, driver.latest, driver.episode_starts, driver.actions_by_row
        )
        return driver.play_actions()

    def _update_players(self) -> None:
        """Replace each frozen agent by a policy, so that it is batched with the others."""
        players = self.matchmaker.players
        self._frozen = {
            agent: self._frozen.get(agent) or self._create_frozen_policy(agent.network)
            for agent in players
            if isinstance(agent, NetworkAgent)
        }
        self.driver.players = [self._frozen.get(player, player) for player in players]  # type: ignore[misc]

    def _create_frozen_policy(self, network: ActorCritic) -> RolloutPolicy:
        device, use_bf16 = self._network.device, self._network.use_bf16
        if device != CPU or use_bf16:
            precision: Any = "bf16" if use_bf16 else "fp32"
            network = copy.deepcopy(network).set_device_and_precision(device, precision)
        return self._inference.create_policy(network)

    def _record_episodes(self, step: Step, env_indices: np.ndarray) -> None:
        """Copy the final steps of `env_indices`. Statistics are computed once per rollout."""
        arrays = {field: getattr(step, field) for field in STEP_FIELDS} | {
            "events": dict(step.events),
            "assignment_indices": self.matchmaker.assignment_indices,
            "lengths": self._elapsed_steps - self._episode_start_steps,
        }
        self._finished_episodes.append(map_leaves(lambda array: array[env_indices], arrays))
