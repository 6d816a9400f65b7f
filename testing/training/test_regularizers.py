"""The effect of each regularizer. test_losses.py checks formulas, and test_learning.py entropy."""

import numpy as np
import pytest
import torch

from experimentation.config import load_settings
from footsiesgym import InputError
from testing.support.helpers import (
    build_algorithm,
    create_small_config,
    get_learner_metric,
    train_until_done,
)

AIM = {"name": "aim"}
MAGNET, WEIGHTS = "magnet/head.weight", "weights/head.weight"


def train_with_overrides(*overrides):
    defaults = "stop.env_steps=8192", "algorithm.lr=0.01", "algorithm.entropy=0"
    return train_until_done(create_small_config(*defaults, *overrides, env=AIM))[1]


@pytest.mark.parametrize("algorithm", ["algorithm=ppo", "algorithm=appo"])
def test_proximal_kl_shrinks_updates_and_fixed_magnet_preserves_entropy(algorithm):
    baseline = train_with_overrides(algorithm)
    with_proximal = train_with_overrides(algorithm, "algorithm.proximal_kl=100")
    with_magnet = train_with_overrides(algorithm, "algorithm.magnet_kl=10")
    baseline_kl, proximal_kl = (
        np.mean([get_learner_metric(r, "kl") for r in run]) for run in (baseline, with_proximal)
    )
    assert proximal_kl < baseline_kl / 4
    assert (
        get_learner_metric(baseline[-1], "entropy")
        < 0.85 * np.log(6)
        < 0.97 * np.log(6)
        < get_learner_metric(with_magnet[-1], "entropy")
    )
    assert get_learner_metric(with_magnet[-1], "magnet_kl") > 0
    assert "magnet_kl" not in baseline[-1]["learners"]["focal_policy"]


@pytest.mark.parametrize(
    ("rate", "period", "update_rates"), [(0.25, 0, [0.25] * 3), (1, 2, [0, 1, 0])]
)
def test_magnet_updates_at_its_rate_and_period(rate, period, update_rates):
    overrides = f"algorithm.magnet_rate={rate}", f"algorithm.magnet_period={period}"
    with build_algorithm(
        create_small_config("algorithm.magnet_kl=0.1", *overrides, env=AIM)
    ) as algorithm:
        expected = algorithm.checkpoint().tensors[WEIGHTS]
        for update_rate in update_rates:
            algorithm.train()
            tensors = algorithm.checkpoint().tensors
            expected = expected + update_rate * (tensors[WEIGHTS] - expected)
            torch.testing.assert_close(tensors[MAGNET], expected)


def test_magnet_is_restored_on_resume_and_reset_with_its_policy():
    magnet = "algorithm.magnet_kl=0.1", "algorithm.magnet_rate=0.1"
    run = create_small_config("model=lstm", "model.memory=4", "self_play=league", *magnet)
    with build_algorithm(run) as first, build_algorithm(run) as second:
        first.train()
        saved = first.checkpoint()
        second.resume(saved)
        assert second.checkpoint().compute_sha256() == saved.compute_sha256()
        second.restart("main_exploiter_1", first.snapshot("main").weights)
        tensors = second.checkpoint().tensors
    assert not torch.equal(tensors[MAGNET], tensors[WEIGHTS])
    assert torch.equal(tensors[f"main_exploiter_1/{MAGNET}"], tensors[WEIGHTS])


@pytest.mark.parametrize(
    "overrides", ["magnet_kl=0 magnet_rate=0.1", "magnet_rate=0 magnet_period=5"]
)
def test_config_rejects_magnet_settings_without_effect(overrides):
    with pytest.raises(InputError, match="above 0"):
        load_settings([f"algorithm.{override}" for override in overrides.split()])
