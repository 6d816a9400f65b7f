"""Action distributions, against stock torch.distributions and known probabilities."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch.distributions import kl_divergence

from footsiesgym import InputError
from models.distributions import DistributionFactory
from models.tensors import seed_torch
from testing.support.reference_distributions import create_torch_distributions

EXTREME_UNIFORMS = torch.tensor([0, 1 - 2**-24])  # the minimum and maximum of torch.rand


def sample_uniforms(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "space", [Discrete(6), MultiDiscrete([3, 3]), Box(-1, 1, (3,)), Box(-1, 1, (1, 3))], ids=str
)
def test_log_prob_entropy_and_kl_and_their_gradients_match_torch(space):
    factory, row_count = DistributionFactory(space), 50
    with seed_torch(0):
        inputs, other_inputs = (2.5 * torch.randn(row_count, 6) for _ in range(2))
        mask = torch.rand(row_count, 6) < torch.tensor([1, 0.6, 0.6] * 2)
    distribution = factory(inputs.requires_grad_(), mask)
    actions = distribution.sample(sample_uniforms(factory.component_count, row_count)).detach()
    assert actions.shape == (row_count, *space.shape)
    branches, other_branches = (
        create_torch_distributions(space, part, mask) for part in (inputs, other_inputs)
    )
    pairs = zip(branches, actions.reshape(row_count, -1).T, strict=True)
    for actual, expected in [
        (distribution.log_prob(actions), sum(branch.log_prob(part) for branch, part in pairs)),
        (distribution.entropy(), sum(branch.entropy() for branch in branches)),
        (
            distribution.kl(factory(other_inputs, mask)),
            sum(map(kl_divergence, branches, other_branches, strict=True)),
        ),
    ]:
        torch.testing.assert_close(actual, expected)
        gradients = (
            torch.autograd.grad(part.sum(), inputs, retain_graph=True)
            for part in (actual, expected)
        )
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_categorical_samples_follow_the_probabilities_and_the_mask():
    row_count = 40_000
    logits = torch.tensor([50.0, 1, 3, 50, 1, 4]).log().expand(row_count, -1)
    mask = torch.tensor([False, True, True, False, True, True]).expand(row_count, -1)
    distribution = DistributionFactory(MultiDiscrete([4, 2]))(logits, mask)
    actions = distribution.sample(sample_uniforms(2, row_count))

    probabilities = np.outer([0, 0.25, 0.75, 0], [0.2, 0.8])
    frequencies = np.bincount(2 * actions[:, 0] + actions[:, 1], minlength=8) / row_count
    assert set(actions[:, 0].tolist()) == {1, 2}
    assert frequencies == pytest.approx(probabilities.ravel(), abs=0.01)
    expected = np.log(probabilities[*actions.numpy().T])
    np.testing.assert_allclose(distribution.log_prob(actions), expected, rtol=1e-5)
    entropy = -sum(p * math.log(p) for p in (0.25, 0.75, 0.2, 0.8))
    np.testing.assert_allclose(distribution.entropy(), entropy, rtol=1e-5)


@pytest.mark.parametrize("uniform", EXTREME_UNIFORMS)
def test_extreme_uniforms_sample_only_legal_and_finite_actions(uniform):
    inputs, uniforms = 8 * sample_uniforms(2000, 8), uniform.expand(4, 2000)
    mask = torch.tensor([False, *[True] * 6, False]).expand(2000, -1)
    actions = DistributionFactory(Discrete(8))(inputs, mask).sample(uniforms)
    assert 1 <= actions.min() <= actions.max() <= 6
    assert DistributionFactory(Box(-1, 1, (4,)))(inputs).sample(uniforms).isfinite().all()


def test_categorical_kl_is_finite_when_a_probability_underflows():
    factory = DistributionFactory(Discrete(2))
    kl = factory(torch.zeros(1, 2)).kl(factory(torch.tensor([[0.0, -200]])))
    assert kl.item() == pytest.approx(100 - math.log(2))


@pytest.mark.parametrize(
    ("mask", "message"),
    [([[0, 0, 0, 0]], "allows no action"), ([[1, 1, 0, 0]], "allows no action"), ([[1]], "shape")],
)
def test_check_mask_rejects_a_wrong_shape_or_a_branch_with_no_legal_action(mask, message):
    with pytest.raises(InputError, match=message):
        DistributionFactory(MultiDiscrete([2, 2])).check_mask(np.array(mask, bool), 1)


def test_gaussian_samples_are_normal_and_clipped_only_for_env():
    factory, row_count = DistributionFactory(Box(-1, 1, (2,))), 20_000
    distribution = factory(torch.tensor([0.5, -3, -1, 0.5]).expand(row_count, -1))
    actions = distribution.sample(sample_uniforms(2, row_count)).numpy()
    np.testing.assert_allclose(actions.mean(0), [0.5, -3], atol=0.04)
    np.testing.assert_allclose(actions.std(0), np.exp([-1, 0.5]), rtol=0.03)
    assert np.abs(factory.clip_actions(actions)).max() == 1
