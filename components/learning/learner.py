"""The RLlib `Learner`, which runs the updates of PPO and APPO."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from components.config.run import RunConfig
from components.cuda_graphs import describe_error
from components.distributed import collectives
from components.league.matchmaking import Matchup
from components.learning.checkpoints import get_policy_tensors, get_tensor_prefix
from components.learning.device_iteration import DeviceIteration, LearnerMetrics
from components.learning.minibatches import (
    MinibatchSampler,
    SequenceSampler,
    TransitionSampler,
    concatenate_fragments,
)
from components.learning.policy_trainer import TRANSITION_COUNT, PolicyTrainer
from components.ray_internals import NoDDPMixin, resolve_reference
from components.rollout.episode_statistics import RolloutMetrics
from footsiesgym.device.verification import find_device_mismatch
from footsiesgym.registry import make_device_batch
from models.tensor_files import Tensors
from models.tensors import map_leaves, seed_torch

MIN_ROWS_PER_THREAD = 384  # with fewer, waking a thread takes longer than it saves


class SelfPlayLearner(NoDDPMixin, TorchLearner):
    """Holds a `PolicyTrainer` for each policy, and with a device env, its own share of the envs."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        config.imports.install()
        torch.set_num_threads(config.plan.torch_threads)
        super().__init__(config=config, **kwargs)
        self._run: RunConfig = config.run
        self._thread_count: int = config.plan.learner_threads
        self._compute_device: torch.device = config.plan.device
        if self._compute_device.type == "cuda" and self._run.model.precision == "fp32":
            torch.backends.cudnn.allow_tf32 = False  # the default of its convolutions and LSTMs
        self.trainers: dict[str, PolicyTrainer] = {}
        self.device_iteration: DeviceIteration | None = None

    def build(self) -> None:
        super().build()
        # RLlib adds the modules in the order of a set, which differs from process to process.
        self.trainers = {key: self.trainers[key] for key in self._run.self_play.policy_ids}
        for trainer in self.trainers.values():  # a user's module may not be initialized by our seed
            collectives.broadcast_from_rank_zero(trainer.get_state_tensors())

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        network = self.module[module_id].network
        # Moved here, because RLlib's own search for a GPU would start Ray.
        network.set_device_and_precision(self._compute_device, self._run.model.precision)
        trainer = PolicyTrainer(
            network, self._run.get_algorithm_config(module_id), self._thread_count
        )
        self.trainers[module_id], optimizer = trainer, trainer.optimizer
        self.register_optimizer(
            module_id=module_id, optimizer=optimizer, params=optimizer.parameters
        )

    def update(
        self, *, policy_id: str, fragments: Sequence[Any], progress: float, iteration: int
    ) -> dict[str, float]:
        """Train a policy on this learner's shard of `fragments`, which can be object references.

        Args:
            progress: the position in the schedules, in [0, 1].

        Returns:
            The metrics. There are none if no transition is complete, which can happen in a short
            fragment of a game with turns.
        """
        trainer, device = self.trainers[policy_id], self._compute_device
        references, shard = collectives.get_shard(fragments)
        fragments = [resolve_reference(reference) for reference in references]
        batch, config = concatenate_fragments(fragments, device), trainer.config
        if trainer.network.input_dtype is None:
            # With precision=auto, a runner can store bf16 inputs for a learner that has no bf16.
            batch["obs"] = map_leaves(
                lambda t: t.float() if t.dtype is torch.bfloat16 else t, batch["obs"]
            )
        sampler: MinibatchSampler = (
            SequenceSampler(batch, shard, fragments)
            if trainer.network.state_size or config.is_asynchronous
            else TransitionSampler(batch, shard)
        )
        # All learners must take the same number of steps, or some would wait forever.
        sizes = collectives.all_gather(
            [sampler.transition_count, sampler.max_minibatch_count], device
        )
        count = config.count_minibatches(int(sizes[:, 0].sum()), int(sizes[:, 1].min()))
        if not count:
            return {}
        part_count = sampler.transition_count // count // MIN_ROWS_PER_THREAD
        part_count = max(1, min(self._thread_count, part_count))
        stream_name = get_tensor_prefix(policy_id) + "minibatches"
        seeds = self._run.get_seed_sequence(stream_name, iteration, collectives.get_rank())
        rng, schedules = np.random.default_rng(seeds), trainer.set_schedules(progress, iteration)
        minibatches = (
            parts
            for _ in range(config.epochs)
            for parts in sampler.iterate_minibatches(count, part_count, rng)
        )
        with seed_torch(int(seeds.generate_state(1)[0]), device):  # for a user's module
            metrics = trainer.update(batch, minibatches)
        del metrics[TRANSITION_COUNT]
        return (
            dict(zip(metrics, torch.stack([*metrics.values()]).tolist(), strict=True)) | schedules
        )

    def start_device_env(self) -> str | None:
        """Build this learner's envs and graphs. Return the reason if the device env is unusable."""
        run, device = self._run, self._compute_device
        env_count = len(
            range(collectives.get_rank(), run.algorithm.games, collectives.get_world_size())
        )
        try:
            if mismatch := find_device_mismatch(run.game_name, device, **run.game_config):
                mismatch = f"it differs from the host engine. {mismatch.rstrip('.')}"
        except Exception as error:
            mismatch = describe_error(error)
        if collectives.has_any_failed(mismatch is not None, device):
            return mismatch or "it failed on another learner"
        game = make_device_batch(run.game_name, env_count, 0, device, **run.game_config)
        self.device_iteration = DeviceIteration(run, game, self.trainers)
        return None

    def run_device_iteration(
        self,
        iteration: int,
        progress: Mapping[str, float],
        matchups: Mapping[int, Sequence[Matchup]],
    ) -> tuple[RolloutMetrics, LearnerMetrics]:
        """Call `DeviceIteration.run`, with this learner's entry in `matchups`, if it has one."""
        assert self.device_iteration is not None
        return self.device_iteration.run(iteration, progress, matchups.get(collectives.get_rank()))

    def get_weight_arrays(self) -> dict[str, dict[str, np.ndarray]]:
        """Return each policy's stored weights. On a CPU they can be the live ones."""
        return {
            policy_id: {
                name: tensor.numpy(force=True)
                for name, tensor in trainer.network.export_weights().items()
            }
            for policy_id, trainer in self.trainers.items()
        }

    def export_tensors(self) -> Tensors:
        """Return copies of all policies' tensors, with the keys of a `Checkpoint`."""
        return {
            get_tensor_prefix(policy_id) + key: tensor.detach().to("cpu", copy=True).contiguous()
            for policy_id, trainer in self.trainers.items()
            for key, tensor in trainer.export_tensors().items()
        }

    def import_tensors(self, tensors: Tensors) -> None:
        """Load the result of `export_tensors`, for the policies that it has weights of."""
        for policy_id, trainer in self.trainers.items():
            if policy_tensors := get_policy_tensors(tensors, policy_id):
                trainer.import_tensors(policy_tensors)

    def compute_loss_for_module(self, **_: Any) -> Any:
        raise NotImplementedError("`update` calls `PPOLoss.compute_loss`, and never this method.")
