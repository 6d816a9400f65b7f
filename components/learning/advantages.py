"""Advantages and value targets, as pure functions of a `RolloutFragment`'s columns."""

from typing import NamedTuple

import torch
from torch import Tensor

from models.tensors import Columns


class AdvantagesAndTargets(NamedTuple):
    """Both are [transition]. Where "loss_mask" is False, they are 0 and the value itself."""

    advantages: Tensor
    value_targets: Tensor


def compute_gae(
    batch: Columns, gamma: float, gae_lambda: float, max_length: int
) -> AdvantagesAndTargets:
    """Generalized advantage estimation (Schulman et al. 2016), which is on-policy V-trace.

    Args:
        batch: has "vf_preds" and the columns that `compute_vtrace` reads.
    """
    values = batch["vf_preds"]
    return compute_vtrace(batch, values, torch.ones_like(values), gamma, gae_lambda, max_length)


def compute_vtrace(
    batch: Columns,
    values: Tensor,
    ratios: Tensor,
    gamma: float,
    trace_lambda: float,
    max_length: int,
    max_rho: float = 1.0,
    max_c: float = 1.0,
) -> AdvantagesAndTargets:
    """V-trace (Espeholt et al. 2018), for actions that an older policy sampled.

    Args:
        batch: has "rewards", "next_indices", "bootstrap_values" and "loss_mask", [transition].
        values: [transition].
        ratios: [transition], each action's probability now over its probability when sampled. An
            advantage is not weighted by its own ratio, since PPO's surrogate loss does that.
        gamma: the discount for each transition.
        trace_lambda: GAE's λ.
        max_length: an upper bound on the transitions that are trained on in one chain of links.
        max_rho: the limit on the ratio that weights a TD error.
        max_c: the limit on the ratio that weights the later TD errors.
    """
    has_next, next_indices = batch["next_indices"] >= 0, batch["next_indices"].clamp(min=0)
    next_values = values.index_select(0, next_indices).where(has_next, batch["bootstrap_values"])
    td_errors = (batch["rewards"].add(next_values, alpha=gamma) - values) * batch["loss_mask"]
    discounts = (has_next & batch["loss_mask"]) * (gamma * trace_lambda)
    corrections = _sum_along_links(
        ratios.clamp(max=max_rho) * td_errors,
        ratios.clamp(max=max_c) * discounts,
        next_indices,
        max_length,
    )
    advantages = td_errors.addcmul(discounts, corrections.index_select(0, next_indices))
    return AdvantagesAndTargets(advantages, values + corrections)


def _sum_along_links(terms: Tensor, factors: Tensor, links: Tensor, max_length: int) -> Tensor:
    """Solve x = terms + factors × x[links], where each chain ends with a factor of 0.

    Each round doubles the number of terms that a sum covers (pointer jumping). So it takes
    log2(max_length) rounds of whole-tensor operations, whatever the lengths of the chains.
    """
    for rounds_left in reversed(range((max_length - 1).bit_length())):
        terms = terms.addcmul(factors, terms.index_select(0, links))
        if rounds_left:
            factors, links = factors * factors.index_select(0, links), links.index_select(0, links)
    return terms
