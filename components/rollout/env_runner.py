"""An RLlib `EnvRunner` that samples tensors from a `BatchGame`, with no object for each episode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from components.config.run import RunConfig
from components.config.self_play import FOCAL_POLICY
from components.distributed.resources import ResourcePlan
from components.league.matchmaking import Matchup, add_scripted_matchups
from components.ray_internals import resolve_reference
from components.rollout.buffer import RolloutFragment
from components.rollout.collector import RolloutCollector
from components.rollout.episode_statistics import Counts, RolloutMetrics
from components.training_clock import TRAINING_CLOCK, measure_pauses, report_compilation
from footsiesgym.batch import BatchGame
from footsiesgym.registry import WorkerContext, make_batch
from models.networks import ActorCritic
from models.tensors import CPU, to_tensors


class SampleRequest(NamedTuple):
    """All the state that a rollout depends on, so that a restarted runner is never stale."""

    weights: dict[str, dict[str, np.ndarray]]  # by policy id
    iteration: int


class BatchEnvRunner(EnvRunner, Checkpointable):
    """Runner 0 lives in the driver. It samples only when there are no remote runners."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self._run: RunConfig = config.run
        self._plan: ResourcePlan = config.plan
        self.module: Any = None
        self.game: BatchGame | None = None
        self.collector: RolloutCollector | None = None
        self._matchups_id: int | None = None
        # A remote runner waits for its first request, which can report what went wrong.
        if not self.worker_index:
            self._build_module()
        if not self._plan.runners and not self._plan.use_device_env:
            self.make_env()

    @TRAINING_CLOCK.pause()  # a game server may have to start, and compile its own kernels
    def make_env(self) -> None:
        run, plan, index = self._run, self._plan, self.worker_index
        if index:
            torch.set_num_threads(1)
            self._build_module()
        device = CPU if index or plan.learners else plan.device
        for network in self._networks.values():
            network.set_device_and_precision(device, run.model.precision)
        worker = WorkerContext(
            evaluation=False, index=max(index - 1, 0), count=max(plan.runners, 1)
        )
        env_count = len(range(worker.index, run.algorithm.games, worker.count))
        config = run.game_config | run.get_server_config(worker)
        self.game = make_batch(
            run.game_name, env_count, run.get_seed_sequence("game", 0, index), **config
        )

    def sample(self, **kwargs: Any) -> list[RolloutFragment]:
        """Return a fragment for each policy, which is valid until the next rollout.

        Until `sample_with` provides matchups, the only opponents are scripted ones and the policy.
        """
        if self.collector is None:
            self.collector = self._create_collector(
                0, add_scripted_matchups(self._run.self_play, self._run.get_game_spec())
            )
        return self.collector.sample()

    def sample_with(
        self, request: SampleRequest, matchups_id: int, matchups: list[Any]
    ) -> tuple[Any, ...]:
        """Collect a rollout, and return its `RolloutMetrics`, then each policy's fragment.

        Args:
            matchups: the matchups or their object reference, in a list of one, which keeps Ray from
                fetching the opponents' weights. They are read only if `matchups_id` is new.
        """
        if self.game is None:
            self.make_env()
        for policy_id, arrays in request.weights.items():
            network = self._networks[policy_id]
            network.import_weights(to_tensors(arrays, network.device))
        if self.collector is None:
            self.collector = self._create_collector(
                request.iteration, resolve_reference(matchups[0])
            )
        elif matchups_id != self._matchups_id:
            self.collector.set_matchups(resolve_reference(matchups[0]))
        self._matchups_id, fragments = matchups_id, self.collector.sample()
        metrics = RolloutMetrics(
            self.worker_index,
            request.iteration,
            fragments[0].env_steps(),
            *self.collector.pop_episode_metrics(),
            matchups_id if self.collector.needs_matchups() else None,
        )
        return metrics, *fragments

    def sample_remotely(self, *arguments: Any) -> tuple[Any, ...]:
        """Call `sample_with`, and pair its metrics with the seconds for which the clock paused."""
        with report_compilation():
            (metrics, *fragments), paused_seconds = measure_pauses(self.sample_with, *arguments)
        return (metrics, paused_seconds), *fragments

    def get_metrics(self) -> Counts:
        return {}  # `sample_with` returns them

    def get_spaces(self) -> dict[str, Any]:
        policy_ids = self._run.self_play.policy_ids
        spaces = self.config.observation_space, self.config.action_space
        return dict.fromkeys((INPUT_ENV_SPACES, INPUT_ENV_SINGLE_SPACES, *policy_ids), spaces)

    def assert_healthy(self) -> None:
        assert self.worker_index or FOCAL_POLICY in self.module

    def get_state(self, components: Any = None, *, not_components: Any = None, **_: Any) -> Any:
        if not self._check_component(COMPONENT_RL_MODULE, components, not_components):
            return {}
        return {COMPONENT_RL_MODULE: self.module.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        weights = state.get(COMPONENT_RL_MODULE)
        if weights is not None and self.module is not None:
            self.module.set_state(resolve_reference(weights))

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}

    def stop(self) -> None:
        if self.game is not None:
            self.game.close()

    def _build_module(self) -> None:
        self.config.imports.install()
        self.module = self.config.get_multi_rl_module_spec(spaces=self.get_spaces()).build()
        self._networks: dict[str, ActorCritic] = {
            policy_id: self.module[policy_id].network.set_policy_mode()
            for policy_id in self._run.self_play.policy_ids
        }

    def _create_collector(self, iteration: int, matchups: Sequence[Matchup]) -> RolloutCollector:
        """Seeded by the iteration, so that a resumed or replaced runner repeats no stream."""
        if self.game is None:
            self.make_env()
        assert self.game is not None
        return RolloutCollector(
            self.game,
            self._networks,
            matchups,
            self._run.algorithm,
            self._run.get_seed_sequence("play", iteration, self.worker_index),
            self._plan.sampling_threads,
        )
