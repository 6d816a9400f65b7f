"""GAE and V-trace, against worked examples, a plain loop and RLlib's implementation."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.rllib.algorithms.impala.torch.vtrace_torch_v2 import vtrace_torch

from components.learning.advantages import compute_gae, compute_vtrace
from components.rollout.buffer import EPISODE_END, PENDING


def create_batch(rewards, next_indices, bootstrap_values):
    next_indices = torch.as_tensor(next_indices)
    return {
        "rewards": rewards,
        "next_indices": next_indices,
        "bootstrap_values": torch.as_tensor(bootstrap_values, dtype=rewards.dtype),
        "loss_mask": next_indices != PENDING,
    }


@pytest.mark.parametrize(
    ("last_next_index", "bootstrap_value"), [(PENDING, 0), (EPISODE_END, 0), (EPISODE_END, 16)]
)
def test_vtrace_matches_a_worked_example(last_next_index, bootstrap_value):
    rewards, values, ratios = torch.tensor([[2, 5, 3], [4, 6, 8], [0.5, 4, 0.25]])
    batch = create_batch(rewards, [1, 2, last_next_index], [0, 0, bootstrap_value])
    advantages, targets = compute_vtrace(batch, values, ratios, 0.5, 0.5, 3, max_rho=2, max_c=1)

    # The first two TD errors are 2 + 6/2 - 4 = 1 and 5 + 8/2 - 6 = 3. Gamma × lambda is 1/4.
    third = 0 if last_next_index == PENDING else 0.25 * (3 + bootstrap_value / 2 - 8)
    second = 2 * 3 + 1 * third / 4  # its ratio of 4 is clipped to rho = 2 and c = 1
    first = 0.5 * 1 + 0.5 * second / 4
    assert targets[:2].tolist() == [4 + first, 6 + second]
    assert advantages[:2].tolist() == [1 + second / 4, 3 + third / 4]


def test_vtrace_matches_rllib():
    rewards, values, log_ratios = torch.randn(3, 21, generator=torch.Generator().manual_seed(0))
    batch, ratios = create_batch(rewards, [*range(1, 21), PENDING], [0] * 21), log_ratios.exp()
    advantages, targets = compute_vtrace(batch, values, ratios, 0.9, 1.0, 20, max_rho=1.5)
    expected_targets, expected_weighted_advantages = vtrace_torch(
        target_action_log_probs=log_ratios[:20, None],
        behaviour_action_log_probs=torch.zeros(20, 1),
        discounts=torch.full((20, 1), 0.9),
        rewards=rewards[:20, None],
        values=values[:20, None],
        bootstrap_values=values[20:],
        clip_rho_threshold=1.5,
        clip_pg_rho_threshold=1e9,
    )
    torch.testing.assert_close(targets[:20, None], expected_targets)
    torch.testing.assert_close((advantages * ratios)[:20, None], expected_weighted_advantages)


@settings(max_examples=100)
@given(
    # Each chain's number of trained transitions, and whether a PENDING one follows them.
    chains=st.lists(st.tuples(st.integers(1, 34), st.booleans()), min_size=1, max_size=5),
    gamma=st.sampled_from([1, 0.99, 0.5, 0]),
    trace_lambda=st.sampled_from([1, 0.9, 0]),
    is_on_policy=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_pointer_jumping_matches_a_backward_loop(chains, gamma, trace_lambda, is_on_policy, seed):
    rng, sizes = np.random.default_rng(seed), [sum(chain) for chain in chains]
    rewards, values, bootstrap_values, log_ratios = rng.normal(size=(4, sum(sizes)))
    ratios = np.exp(log_ratios * (not is_on_policy))
    next_indices = np.full(sum(sizes), EPISODE_END)
    expected_advantages, expected_targets = np.zeros_like(values), values.copy()
    chain_indices = np.split(rng.permutation(sum(sizes)), np.cumsum(sizes)[:-1])
    for indices, (length, has_pending) in zip(chain_indices, chains, strict=True):
        next_indices[indices] = [*indices[1:], PENDING if has_pending else EPISODE_END]
        next_value, correction = (values if has_pending else bootstrap_values)[indices[-1]], 0
        for index in reversed(indices[:length]):
            td_error = rewards[index] + gamma * next_value - values[index]
            trace = gamma * trace_lambda * correction
            correction = min(ratios[index], 1.5) * td_error + min(ratios[index], 1.2) * trace
            expected_advantages[index] = td_error + trace
            expected_targets[index] += correction
            next_value = values[index]

    rewards, values, ratios = map(torch.from_numpy, (rewards, values, ratios))
    batch = create_batch(rewards, next_indices, bootstrap_values) | {"vf_preds": values}
    arguments = float(gamma), trace_lambda, max(length for length, _ in chains)
    actual = (
        compute_gae(batch, *arguments)
        if is_on_policy
        else compute_vtrace(batch, values, ratios, *arguments, max_rho=1.5, max_c=1.2)
    )
    np.testing.assert_allclose(actual.advantages, expected_advantages, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(actual.value_targets, expected_targets, rtol=1e-5, atol=1e-5)
