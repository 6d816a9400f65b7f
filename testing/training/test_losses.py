"""The PPO loss and the trainer's objective, against direct formulas and torch's own Adam."""

import dataclasses
import math

import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch.distributions import kl_divergence

from components.learning.losses import PPOLoss, compute_surrogate
from components.learning.minibatches import MinibatchPart
from components.learning.optimizers import Adam
from components.learning.policy_trainer import PolicyTrainer
from components.rollout.buffer import EPISODE_END, PENDING
from footsiesgym import describe_game
from models.distributions import DistributionFactory
from models.networks import ActorCritic
from models.tensors import seed_torch
from testing.support.helpers import SMALL_MLP, create_small_config
from testing.support.reference_distributions import create_torch_distributions

ROW_COUNT = 200
CONFIG = create_small_config().algorithm


def compute_two_action_loss(loss_mask, old_log_probs):
    """Return the loss and metrics of two rows, which take actions of probability 0.9 and 0.1."""
    logits = torch.tensor([[0.9, 0.1]] * 2).log().requires_grad_()
    batch = {
        "actions": torch.arange(2),
        "action_logp": torch.tensor(old_log_probs),
        "advantages": torch.tensor([-1.0, -1.0]),
        "value_targets": torch.ones(2),
        "loss_mask": torch.tensor(loss_mask),
    }
    loss_module = PPOLoss(CONFIG, DistributionFactory(Discrete(2)))
    outputs = {"action_dist_inputs": logits, "vf_preds": torch.zeros(2)}
    loss, metrics = loss_module.compute_loss(outputs, batch)
    return loss, metrics, torch.autograd.grad(loss, logits)[0]


def test_surrogate_has_no_gradient_beyond_the_clip_unless_it_moves_the_ratio_back():
    log_ratios = torch.tensor([1.5, 1.5, 0.5, 0.5]).log().requires_grad_()
    surrogate = compute_surrogate(log_ratios.exp(), torch.tensor([1.0, -1, 1, -1]), 0.2)
    surrogate.sum().backward()
    assert surrogate.tolist() == pytest.approx([1.2, -1.5, 0.5, -0.8])
    assert log_ratios.grad.tolist() == pytest.approx([0, -1.5, 0.5, 0])


def test_kl_metric_is_exact_when_averaged_over_all_actions():
    _, metrics, _ = compute_two_action_loss([True, True], [math.log(0.5)] * 2)
    expected = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    assert metrics["kl"].item() == pytest.approx(expected)


def test_loss_ignores_masked_rows():
    _, metrics, gradient = compute_two_action_loss([True, False], [math.log(0.9), -3])
    assert metrics["policy_loss"].item() == pytest.approx(1)
    assert gradient[0].all()
    assert not gradient[1].any()
    loss, _, gradient = compute_two_action_loss([False, False], [-3.0] * 2)
    assert loss == 0
    assert not gradient.any()


@pytest.mark.parametrize("reward_scale", [0.1, 30])
@pytest.mark.parametrize("space", [Discrete(6), MultiDiscrete([3, 3]), Box(-1, 1, (3,))], ids=str)
def test_trainer_metrics_and_gradient_match_the_direct_formula(space, reward_scale):
    spec = dataclasses.replace(describe_game("aim"), action_space=space)
    network, magnet = (ActorCritic.create(SMALL_MLP, spec, seed) for seed in range(2))
    indices, zeros = torch.arange(ROW_COUNT), torch.zeros(ROW_COUNT)
    loss_mask = indices % 9 > 0
    with seed_torch(0):
        network.head.weight.data[:-1].normal_(0, 0.4)
        magnet.head.weight.data.normal_(0, 0.2)
        batch = {"obs": torch.randn(ROW_COUNT, 2), "rewards": reward_scale * torch.randn(ROW_COUNT)}
        if not isinstance(space, Box):
            batch["action_mask"] = torch.rand(ROW_COUNT, 6) < torch.tensor([1, 0.6, 0.6] * 2)
        outputs, action_mask = network(batch), batch.get("action_mask")
        branches, magnet_branches = (
            create_torch_distributions(space, part["action_dist_inputs"], action_mask)
            for part in (outputs, magnet(batch))
        )
        actions = [branch.sample() for branch in branches]
        log_probs = sum(b.log_prob(action) for b, action in zip(branches, actions, strict=True))
        batch |= {
            "actions": torch.stack(actions, 1).view(ROW_COUNT, *space.shape),
            "action_logp": log_probs.detach() + 0.3 * torch.randn(ROW_COUNT),
            "vf_preds": 0.2 * torch.randn(ROW_COUNT),
            "next_indices": torch.where(loss_mask, EPISODE_END, PENDING),
            "bootstrap_values": zeros,
            "loss_mask": loss_mask,
        }

    ratios = (log_probs - batch["action_logp"]).exp()[loss_mask]
    returns = batch["rewards"][loss_mask]
    errors = returns - batch["vf_preds"][loss_mask]
    advantages = (errors - errors.mean()) / errors.std(correction=0)
    expected = {
        "policy_loss": -torch.minimum(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages),
        "value_loss": (outputs["vf_preds"][loss_mask] - returns).square() / 2,
        "entropy": sum(branch.entropy() for branch in branches)[loss_mask],
        "magnet_kl": sum(map(kl_divergence, branches, magnet_branches, strict=True))[loss_mask],
        "kl": ratios - 1 - ratios.log(),
    }
    loss = (
        expected["policy_loss"]
        + 0.7 * expected["value_loss"] / max(1, errors.square().mean())
        - 0.1 * expected["entropy"]
        + 0.3 * (ratios * ratios.log() - ratios + 1)
        + 0.4 * expected["magnet_kl"]
    )
    expected_gradients = torch.autograd.grad(loss.mean(), list(network.parameters()))

    weights = {"value_weight": 0.7, "entropy": 0.1, "proximal_kl": 0.3, "magnet_kl": 0.4}
    config = dataclasses.replace(CONFIG, clip=0.2, max_grad_norm=1e6, **weights)
    trainer = PolicyTrainer(network, config)
    trainer.magnet.import_weights(magnet.export_weights())
    metrics = trainer.update(batch, [[MinibatchPart(indices, {})]])
    for key, terms in expected.items():
        torch.testing.assert_close(metrics[key], terms.mean(), rtol=1e-4, atol=1e-6, msg=key)
    gradients = [parameter.grad for parameter in network.parameters()]
    torch.testing.assert_close(gradients, list(expected_gradients), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("max_norm", [100, 0.5])
def test_adam_on_a_flat_gradient_matches_torch_with_clipping(max_norm):
    # Transposed, as a channels_last weight is.
    actual, expected = (torch.ones(3, 2).T.requires_grad_() for _ in range(2))
    unused, frozen = torch.ones(1, requires_grad=True), torch.ones(4)
    optimizer = Adam({"actual": actual, "frozen": frozen, "unused": unused}, lr=0.1)
    reference = torch.optim.Adam([expected], lr=0.1, eps=1e-5)
    for gradient in torch.randn(4, 2, 3, generator=torch.Generator().manual_seed(0)):
        norm = optimizer.apply_gradient(torch.cat([gradient.flatten(), torch.zeros(1)]), max_norm)
        expected.grad = gradient.clone()
        torch.testing.assert_close(norm, torch.nn.utils.clip_grad_norm_(expected, max_norm))
        reference.step()
        torch.testing.assert_close((actual, actual.grad), (expected, expected.grad))
    assert unused == 1
