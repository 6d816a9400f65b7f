"""End-to-end training on Kuhn poker, a masked AEC env, against OpenSpiel's exact values."""

import pytest

from components.matches import play_for_payoff
from experimentation.analysis.best_responses import BestResponsePlan
from experimentation.config import load_settings
from experimentation.training.trial_cache import TrialCache
from footsiesgym import name_code
from models.agent_file import load_agent, save_agent
from testing.support.helpers import ONE_THREAD, REPOSITORY, create_untrained_agent, train_until_done
from testing.support.kuhn import compute_exploitability

KUHN = f"{REPOSITORY}/testing/support/kuhn.py:Kuhn"
EMA_MAGNET_OVERRIDES = [
    *(f"env={KUHN}", "model.hidden=[32]", "stop.env_steps=500000", "algorithm.games=64"),
    *("algorithm.epochs=1", "algorithm.minibatch=256", "algorithm.lr=0.01"),
    *("algorithm.gamma=1", "algorithm.gae_lambda=1"),
    *("algorithm.entropy=0.05", "algorithm.entropy_decay_to=0.4"),
    *("algorithm.magnet_kl=1", "algorithm.magnet_rate=0.06"),
]


@pytest.mark.slow
def test_regularized_self_play_nears_equilibrium_and_best_response_matches_exact_value(tmp_path):
    agents = [
        train_until_done(load_settings([*EMA_MAGNET_OVERRIDES, *ONE_THREAD, f"seed={seed}"]))[0]
        for seed in range(3)
    ]
    # A tenth of the 0.6 at which plain self-play ends.
    assert max(map(compute_exploitability, agents)) <= 0.06
    trained = agents[0]

    uniform = create_untrained_agent(game=name_code(KUHN))
    assert compute_exploitability(uniform) == pytest.approx(11 / 24, abs=0.005)
    plans = []
    # One best response each, to save time: from the trained agent's weights, and from scratch.
    for index, agent in ((0, trained), (2, uniform)):
        save_agent(agent, path := tmp_path / f"{agent.name}.safetensors")
        plans.append(
            BestResponsePlan(load_agent(path, str(path)), 3, 60_000, 0, []).create_trial_specs()[
                index
            ]
        )
    with TrialCache("responses") as trial_cache:
        runs = trial_cache.train(plans)
    # A best response's mean payoff over both seats is NashConv / 2.
    for agent, run in zip((trained, uniform), runs, strict=True):
        _, payoff = play_for_payoff(trial_cache.get_agent(run), agent, games=50_000, seed=0)
        assert payoff.mean == pytest.approx(compute_exploitability(agent), abs=0.02)
