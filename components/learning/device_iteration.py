"""A whole PPO iteration on a learner's device: the rollout, the advantages and the updates.

The host sets a few scalars, replays the graphs back to back, and then waits once, for the metrics.
The rollout is a graph of its own, so that one learner can capture it again, for a new opponent
slot, without a collective operation.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from components.config.run import RunConfig
from components.config.self_play import FOCAL_POLICY, PoolConfig
from components.cuda_graphs import Compiler, GraphRunner, compute_relative_error
from components.distributed import collectives
from components.league.matchmaking import Matchup, MatchupKey, add_scripted_matchups
from components.learning.minibatches import sample_dense_minibatches
from components.learning.policy_trainer import TRANSITION_COUNT, PolicyTrainer
from components.rollout.device_collector import DevicePolicy, DeviceRolloutCollector
from components.rollout.episode_statistics import RolloutMetrics
from footsiesgym.device.game import DeviceGame
from models.agent import NetworkAgent
from models.tensors import list_leaves, map_leaves, seed_torch

LearnerMetrics = dict[str, dict[str, float]]  # by policy id
# Adam turns the rounding errors of small gradients into whole steps, so updates agree only loosely.
MAX_RELATIVE_ERRORS = {"metrics": 0.1, "weight update": 0.5}
VERIFICATION_LR = 1e-6  # so that those errors do not compound over many steps


class DeviceUpdate:
    """A `GraphTarget` that trains one policy on its fragment."""

    def __init__(self, trainer: PolicyTrainer, policy: DevicePolicy) -> None:
        self._trainer, self._fragment, config = trainer, policy.fragment, trainer.config
        # From the totals over all learners, so that each takes the same number of steps.
        row_count = policy.sides.stop * config.games
        max_count = policy.sides.stop * (config.games // collectives.get_world_size())
        max_count *= 1 if trainer.network.state_size else config.steps
        self._minibatch_count = config.count_minibatches(row_count * config.steps, max_count)
        self._initial_weights = self._flatten_weights()
        self.metrics: dict[str, Tensor] = {}

    def run(self, compiler: Compiler) -> None:
        minibatches = (
            parts
            for _ in range(self._trainer.config.epochs)
            for parts in sample_dense_minibatches(self._fragment, self._minibatch_count)
        )
        for key, value in self._trainer.update(
            self._fragment.columns, minibatches, compiler
        ).items():
            if key not in self.metrics:
                self.metrics[key] = torch.empty_like(value)
            self.metrics[key].copy_(value)

    def get_state_tensors(self) -> list[Tensor]:
        return self._trainer.get_state_tensors()

    def get_outputs(self) -> dict[str, Tensor]:
        metrics = [value for key, value in self.metrics.items() if key != TRANSITION_COUNT]
        update = self._flatten_weights() - self._initial_weights
        return {"metrics": torch.stack(metrics), "weight update": update}

    def find_mismatch(self, expected: dict[str, Tensor], actual: dict[str, Tensor]) -> str | None:
        for key, limit in MAX_RELATIVE_ERRORS.items():
            if (error := compute_relative_error(expected[key], actual[key])) > limit:
                return f"its {key} and the eager result differ by {error:.0%}"
        return None

    def _flatten_weights(self) -> Tensor:
        return torch.cat(
            [weight.detach().flatten() for weight in self._trainer.optimizer.parameters]
        )


class DeviceIteration:
    """One learner's envs and graphs. Construction compiles, captures and verifies the graphs.

    Args:
        run: the run's configuration.
        game: this learner's envs.
        trainers: by policy id, the focal policy's first.
    """

    def __init__(
        self, run: RunConfig, game: DeviceGame, trainers: Mapping[str, PolicyTrainer]
    ) -> None:
        self._run, self._trainers, self._device = run, trainers, game.device
        self._rank = collectives.get_rank()
        self._networks = {policy_id: trainer.network for policy_id, trainer in trainers.items()}
        self.collector = DeviceRolloutCollector(
            game, self._networks, run.algorithm, run.self_play.has_self_play
        )
        self.rollout = GraphRunner("rollouts", self.collector, game.device)
        self._has_started, self._elapsed_steps, self._captured_slot_count = False, 0, -1
        with seed_torch(self._rank, game.device):
            self.collector.reset(self._create_warm_up_matchups(), np.random.SeedSequence(0))
            self._capture_rollout()
            self.rollout()  # so that the updates are verified on real transitions
        self._updates: dict[str, DeviceUpdate] = {}
        self.update_runners: list[GraphRunner] = []
        for (policy_id, trainer), policy in zip(
            trainers.items(), self.collector.policies, strict=True
        ):
            trainer.optimizer.lr.fill_(VERIFICATION_LR)
            update = self._updates[policy_id] = DeviceUpdate(trainer, policy)
            runner = GraphRunner(
                f"updates of {policy_id}",
                update,
                game.device,
                functools.partial(collectives.has_any_failed, device=game.device),
                collectives.isolate,
            )
            runner.capture()
            self.update_runners.append(runner)

    def run(
        self, iteration: int, progress: Mapping[str, float], matchups: Sequence[Matchup] | None
    ) -> tuple[RolloutMetrics, LearnerMetrics]:
        """Collect a rollout, and train every policy on it.

        Args:
            iteration: seeds the random numbers, and times the magnet.
            progress: each policy's position in its schedules, in [0, 1].
            matchups: new ones. They are required at first, and then when the metrics ask for them.
        """
        seeds = self._run.get_seed_sequence("play", iteration, self._rank)
        with seed_torch(int(seeds.generate_state(1)[0]), self._device):
            if matchups is not None:
                self._set_matchups(matchups, seeds)
            schedules = {
                policy_id: trainer.set_schedules(progress[policy_id], iteration)
                for policy_id, trainer in self._trainers.items()
            }
            self.enqueue()
        summary, metrics = self._fetch_results()
        self._elapsed_steps += self._run.algorithm.steps
        episode_metrics = self.collector.read_summary(summary)
        expired_id = (
            iteration if self.collector.matchmaker.needs_matchups(self._elapsed_steps) else None
        )
        env_steps = self.collector.policies[0].fragment.env_steps()
        return RolloutMetrics(self._rank, iteration, env_steps, *episode_metrics, expired_id), {
            policy_id: values | schedules[policy_id] if values.pop(TRANSITION_COUNT) else {}
            for policy_id, values in metrics.items()
        }

    def enqueue(self) -> None:
        """Launch the rollout and the updates, without waiting for the device."""
        self.rollout()
        for runner in self.update_runners:
            runner()

    def _capture_rollout(self) -> None:
        if (slot_count := len(self.collector.matchmaker.slots)) != self._captured_slot_count:
            self.rollout.capture()
            self._captured_slot_count = slot_count

    def _set_matchups(self, matchups: Sequence[Matchup], seeds: np.random.SeedSequence) -> None:
        if self._has_started:
            self.collector.matchmaker.set_matchups(matchups)
        else:
            self.collector.reset(matchups, seeds)
            self._captured_slot_count = -1  # the warm-up's slots are gone
        self._has_started, self._elapsed_steps = True, 0
        self._capture_rollout()

    def _fetch_results(self) -> tuple[np.ndarray, LearnerMetrics]:
        """The iteration's one transfer to the host."""
        summary = self.collector.summary
        metrics = {policy_id: update.metrics for policy_id, update in self._updates.items()}
        scalars = torch.stack(list_leaves(metrics))
        values = torch.cat([summary.flatten(), scalars]).numpy(force=True)
        numbers = iter(values[summary.numel() :].tolist())
        return values[: summary.numel()].reshape(summary.shape), map_leaves(
            lambda _: next(numbers), metrics
        )

    def _create_warm_up_matchups(self) -> list[Matchup]:
        """Cover the policies, and frozen copies of them, so that they are compiled up front."""
        config, spec = self._run.self_play, self._run.get_game_spec()
        network, frozen = self._networks[FOCAL_POLICY], None
        if isinstance(config, PoolConfig) or not config.has_self_play:
            frozen = NetworkAgent(
                "warm-up", spec, network.architecture, network.export_weights(), {}
            )
        probability = 1 / len(self._trainers)
        matchups = [
            Matchup(MatchupKey(policy_id), frozen, probability) for policy_id in self._trainers
        ]
        return add_scripted_matchups(config, spec, matchups)
