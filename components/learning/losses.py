"""The loss of PPO (Schulman et al. 2017), which APPO shares."""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from components.config.algorithm import OptimizationConfig
from models.distributions import DistributionFactory
from models.tensors import Columns


class PPOLoss(nn.Module):
    """The clipped surrogate, the value loss, the entropy bonus and any KL regularizers.

    The learner sets the two buffers before each batch. As device scalars, they change without a
    new compilation or CUDA graph.

    Attributes:
        entropy_coeff: the scheduled weight of the entropy bonus.
        value_loss_scale: 1 over the batch's mean squared value error, if that is above 1. The
            policy and the value share an encoder, which large returns would otherwise dominate.
    """

    entropy_coeff: Tensor
    value_loss_scale: Tensor

    def __init__(
        self, config: OptimizationConfig, create_distribution: DistributionFactory
    ) -> None:
        super().__init__()
        self.config, self.create_distribution = config, create_distribution
        self.register_buffer("entropy_coeff", torch.tensor(config.entropy), persistent=False)
        self.register_buffer("value_loss_scale", torch.tensor(1.0), persistent=False)

    def compute_loss(self, outputs: Columns, batch: Columns) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss and its metrics, each a scalar mean over the rows in "loss_mask".

        Threads and learners each pass a part of a minibatch, and their results are averaged.

        Args:
            outputs: those of `ActorCritic.forward`.
            batch: the columns of a `RolloutFragment`, with normalized "advantages" and
                "value_targets". With a magnet, also "magnet_action_dist_inputs".
        """
        config, action_mask = self.config, batch.get("action_mask")
        distribution = self.create_distribution(outputs["action_dist_inputs"], action_mask)
        log_ratios = distribution.log_prob(batch["actions"]) - batch["action_logp"]
        ratios = log_ratios.exp()
        terms = {
            "policy_loss": -compute_surrogate(ratios, batch["advantages"], config.clip),
            # Never clipped, since that would stop the critic where rewards are large.
            "value_loss": mse_loss(outputs["vf_preds"], batch["value_targets"], reduction="none")
            / 2,
            "entropy": distribution.entropy(),
            "kl": (ratios - 1 - log_ratios).detach(),  # an unbiased estimate of KL(old ‖ new)
        }
        if config.proximal_kl:  # an unbiased estimate of KL(new ‖ old)
            terms["proximal_kl"] = ratios * (log_ratios - 1) + 1
        if config.magnet_kl:
            magnet = self.create_distribution(batch["magnet_action_dist_inputs"], action_mask)
            terms["magnet_kl"] = distribution.kl(magnet)
        means = compute_masked_means(terms, batch["loss_mask"])
        loss = (
            means["policy_loss"]
            + config.value_weight * self.value_loss_scale * means["value_loss"]
            - self.entropy_coeff * means["entropy"]
        )
        for key in ("proximal_kl", "magnet_kl"):
            if key in means:
                loss = loss + getattr(config, key) * means[key]
        return loss, means


def compute_surrogate(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Return min(r × A, clamp(r, 1 − clip, 1 + clip) × A), [batch], in fewer operations."""
    return (ratios * advantages).clamp(max=advantages.add(advantages.abs(), alpha=clip))


def compute_masked_means(terms: dict[str, Tensor], loss_mask: Tensor) -> dict[str, Tensor]:
    """Return the mean of each term [batch] where `loss_mask` is True, or 0 if it never is."""
    weights = loss_mask.float()
    means = torch.stack(list(terms.values())).mv(weights / weights.sum().clamp(min=1))
    return dict(zip(terms, means.unbind(), strict=True))
