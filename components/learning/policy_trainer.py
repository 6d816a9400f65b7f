"""The gradient steps of one policy. Nothing here synchronizes with the host or needs Ray."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from components.config.algorithm import APPOConfig, OptimizationConfig, compute_linear_schedule
from components.cuda_graphs import Compiler, skip_compilation
from components.distributed import collectives
from components.learning.advantages import compute_gae, compute_vtrace
from components.learning.checkpoints import MAGNET, OPTIMIZER, WEIGHTS
from components.learning.losses import PPOLoss
from components.learning.minibatches import MinibatchPart
from components.learning.optimizers import STATE_FIELDS, Adam, select_prefixed
from footsiesgym.utils.threads import parallel_map
from models.networks import ActorCritic
from models.tensor_files import Tensors
from models.tensors import Columns, map_leaves

TRANSITION_COUNT = "transition_count"
RETURN_COLUMNS = ("rewards", "next_indices", "bootstrap_values")


class PolicyTrainer:
    """Owns a policy's loss, optimizer and magnet.

    The objective depends on neither the number of threads nor that of learners: statistics cover
    the whole train batch, and each part of a minibatch counts in proportion to its transitions.

    Attributes:
        magnet: a copy of the network that lags behind it (Sokota et al. 2023), or None.
    """

    def __init__(
        self, network: ActorCritic, config: OptimizationConfig, thread_count: int = 1
    ) -> None:
        self.network = network.set_policy_mode()
        self.config, self._thread_count = config, thread_count
        self.loss = PPOLoss(config, network.create_distribution).to(network.device)
        self.optimizer = Adam(dict(network.named_parameters()), config.lr)
        self.magnet: ActorCritic | None = None
        if config.magnet_kl:
            self.magnet = copy.deepcopy(network).requires_grad_(False).to(network.device)
        self._magnet_rate = torch.zeros((), device=network.device)
        self._advantage_mean, self._advantage_std = torch.ones(2, device=network.device)

    def set_schedules(self, progress: float, iteration: int) -> dict[str, float]:
        """Set the device scalars for an iteration at `progress` in [0, 1]. Return those to log."""
        config = self.config
        lr = compute_linear_schedule(config.lr, config.lr_decay_to, progress)
        entropy_coeff = compute_linear_schedule(config.entropy, config.entropy_decay_to, progress)
        is_magnet_due = (iteration + 1) % max(config.magnet_period, 1) == 0
        self.optimizer.lr.fill_(lr)
        self.loss.entropy_coeff.fill_(entropy_coeff)
        self._magnet_rate.fill_(is_magnet_due * (config.magnet_rate or 0))
        return {"lr": lr, "entropy_weight": entropy_coeff}

    def update(
        self,
        batch: Columns,
        minibatches: Iterable[Sequence[MinibatchPart]],
        compiler: Compiler = skip_compilation,
    ) -> dict[str, Tensor]:
        """Take a gradient step on each minibatch, then update the buffers and the magnet.

        Args:
            batch: the columns of this learner's fragments.
            minibatches: at least one. Every learner must pass the same number.
            compiler: wraps the function that computes a part's loss.

        Returns:
            The mean of each metric over the steps, as a scalar. TRANSITION_COUNT is among them.
        """
        compute_loss = compiler(self._compute_loss)
        compute_sums = functools.partial(self._compute_sums, compute_loss, self._prepare(batch))
        rows = []
        for parts in minibatches:
            sums, (names, *_) = zip(
                *parallel_map(compute_sums, parts, self._thread_count), strict=True
            )
            total = functools.reduce(Tensor.add_, sums)
            collectives.all_reduce_sum(total)
            weighted, count = total.tensor_split([-1])
            gradient, metrics = weighted.div_(count.clamp(min=1)).tensor_split([-len(names)])
            norm = self.optimizer.apply_gradient(gradient, self.config.max_grad_norm)
            rows.append(torch.cat([metrics, count, norm.unsqueeze(0)]))
        self._update_running_statistics(batch, parts[0].indices)
        self._update_magnet()
        means = torch.stack(rows).mean(0)
        return dict(zip([*names, TRANSITION_COUNT, "grad_norm"], means.unbind(), strict=True))

    def get_state_tensors(self) -> list[Tensor]:
        """Return the live tensors that `update` changes, and that its next call depends on."""
        networks = [self.network, *([self.magnet] if self.magnet else [])]
        states = [network.state_dict() for network in networks]
        states += [self.optimizer.get_state_tensors(field) for field in STATE_FIELDS]
        return [tensor for state in states for tensor in state.values()]

    def export_tensors(self) -> Tensors:
        """Return the weights and the optimizer's state, with the keys of a `Checkpoint`."""
        sections = {
            WEIGHTS: self.network.export_weights(),
            OPTIMIZER: self.optimizer.export_state(),
        }
        if self.magnet is not None:
            sections[MAGNET] = self.magnet.export_weights()
        return {prefix + key: part[key] for prefix, part in sections.items() for key in part}

    def import_tensors(self, tensors: Tensors) -> None:
        """Load the result of `export_tensors` in place. With weights alone, the rest restarts."""
        weights = select_prefixed(tensors, WEIGHTS)
        self.network.import_weights(weights)
        self.optimizer.import_state(select_prefixed(tensors, OPTIMIZER))
        if self.magnet is not None:
            self.magnet.import_weights(weights | select_prefixed(tensors, MAGNET))

    def _prepare(self, batch: Columns) -> Columns:
        """Set the statistics of the train batch, and return the columns that minibatches need."""
        config = self.config
        advantages, targets = compute_gae(batch, config.gamma, config.gae_lambda, config.steps + 1)
        precise = advantages.double()  # they are 0 outside the loss mask
        sums = torch.stack([batch["loss_mask"].sum().double(), precise.sum(), precise.dot(precise)])
        collectives.all_reduce_sum(sums)
        mean, mean_square = sums[1:] / sums[0].clamp(min=1)
        self._advantage_mean.copy_(mean)
        self._advantage_std.copy_((mean_square - mean * mean).clamp(min=0).sqrt() + 1e-8)
        # An advantage of GAE is also the error of the recorded value.
        self.loss.value_loss_scale.copy_(mean_square.clamp(min=1).reciprocal())
        unused = {"next_indices", "episode_starts"}
        if not isinstance(config, APPOConfig):
            batch = batch | {"advantages": self._normalize(advantages), "value_targets": targets}
            unused.update(RETURN_COLUMNS)
        return {key: column for key, column in batch.items() if key not in unused}

    def _normalize(self, advantages: Tensor) -> Tensor:
        return (advantages - self._advantage_mean) / self._advantage_std

    def _compute_loss(
        self, batch: Columns, indices: Tensor, sequence_columns: Columns
    ) -> tuple[Tensor, Tensor, tuple[str, ...]]:
        """Return a part's loss; its metrics, each times its transition count, then that count."""
        batch = map_leaves(lambda column: column.index_select(0, indices), batch) | sequence_columns
        outputs = self.network(batch)
        with torch.no_grad():
            if self.magnet is not None:  # with an LSTM, it starts from the policy's state
                batch["magnet_action_dist_inputs"] = self.magnet(batch)["action_dist_inputs"]
            if isinstance(self.config, APPOConfig):
                batch |= self._compute_vtrace_columns(self.config, batch, outputs)
        loss, metrics = self.loss.compute_loss(outputs, batch)
        with torch.no_grad():
            count = batch["loss_mask"].sum(0, keepdim=True, dtype=torch.float32)
            sums = torch.cat([torch.stack(list(metrics.values())) * count, count])
        return loss, sums, tuple(metrics)

    def _compute_sums(
        self,
        compute_loss: Callable[..., tuple[Tensor, Tensor, tuple[str, ...]]],
        batch: Columns,
        part: MinibatchPart,
    ) -> tuple[Tensor, tuple[str, ...]]:
        """Return the flat gradient times the transition count, before `_compute_loss`'s sums."""
        loss, sums, names = compute_loss(batch, *part)
        # A user's module can leave some of its parameters unused.
        parameters = self.optimizer.parameters
        gradients = torch.autograd.grad(loss, parameters, sums[-1], materialize_grads=True)
        return torch.cat([*(gradient.flatten() for gradient in gradients), sums]), names

    def _compute_vtrace_columns(
        self, config: APPOConfig, batch: Columns, outputs: Columns
    ) -> Columns:
        """V-trace uses the current values, which the loss's forward pass provides."""
        distribution = self.network.create_distribution(
            outputs["action_dist_inputs"], batch.get("action_mask")
        )
        advantages, targets = compute_vtrace(
            batch,
            outputs["vf_preds"],
            (distribution.log_prob(batch["actions"]) - batch["action_logp"]).exp(),
            config.gamma,
            config.gae_lambda,
            config.steps + 1,
            config.vtrace_rho,
            config.vtrace_c,
        )
        return {"advantages": self._normalize(advantages), "value_targets": targets}

    def _update_running_statistics(self, batch: Columns, indices: Tensor) -> None:
        """Advance the buffers of a user's module, which are constant during the gradient steps."""
        if buffers := list(self.network.trunk.buffers()):
            if len(indices) > 1:  # batch normalization refuses a single row
                inputs = map_leaves(lambda column: column.index_select(0, indices), batch["obs"])
                self.network.update_running_statistics(inputs)
            collectives.broadcast_from_rank_zero(buffers)

    def _update_magnet(self) -> None:
        if self.magnet is None:
            return
        online = self.network.state_dict()
        for name, tensor in self.magnet.state_dict().items():
            if tensor.is_floating_point():
                tensor.lerp_(online[name], self._magnet_rate)
