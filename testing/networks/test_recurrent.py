"""Networks with an LSTM: in rollouts, in training and as frozen agents."""

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

from components.learning.minibatches import SequenceSampler, concatenate_fragments
from components.matches import play_for_score
from components.rollout.buffer import EPISODE_END, PENDING
from footsiesgym import make_batch
from footsiesgym.driver import EnvDriver
from models.agent_file import load_agent, save_agent
from models.recurrent import LSTMCore
from models.tensors import CPU, map_leaves, seed_torch
from testing.support.helpers import (
    SMALL_LSTM,
    build_algorithm,
    create_small_config,
    create_untrained_agent,
    train_until_done,
)

UNEVEN_TURNS = [0, 0, 1] * 3
LSTM_MODEL = "model=lstm", "model.memory=16"


def assert_outputs_and_gradients_close(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    weights = torch.linspace(-1, 1, actual.numel()).view_as(actual)
    gradients = (torch.autograd.grad(outputs, inputs, weights) for outputs in (actual, expected))
    torch.testing.assert_close(*gradients)


def test_lstm_core_on_packed_sequences_matches_single_steps():
    with seed_torch(0):
        core, states = LSTMCore(3, 19), torch.randn(4, 38)
        sequences = [torch.randn(length, 3, requires_grad=True) for length in (5, 5, 2, 1)]
    expected = []
    for sequence, state in zip(sequences, states.split(1), strict=True):
        outputs = []
        for features in sequence.split(1):
            output, state = core(features, {"state_in": state})
            outputs.append(output)
        expected.append(torch.cat(outputs))

    packed = pack_sequence(sequences)
    actual, state = core(packed.data, {"state_in": states, "batch_sizes": packed.batch_sizes})
    assert state is None  # padding would make it wrong for the shorter sequences
    inputs = [*sequences, *(weight for weight in core.parameters() if weight.requires_grad)]
    assert_outputs_and_gradients_close(actual, pack_sequence(expected).data, inputs)


def test_lstm_core_on_a_time_grid_resets_its_state_at_episode_starts():
    with seed_torch(0):
        core, state = LSTMCore(3, 19), torch.randn(3, 38)
        features = torch.randn(5, 3, 3, requires_grad=True)  # [time, sequence, input]
    episode_starts = torch.zeros(5, 3, dtype=torch.bool)
    episode_starts[0, 1] = episode_starts[2, 2] = True
    before_reset, _ = core.layer(features, state[None].chunk(2, dim=2))
    last_sequence = torch.cat([before_reset[:2, 2], core.layer(features[2:, 2])[0]])
    expected = torch.stack([before_reset[:, 0], core.layer(features[:, 1])[0], last_sequence], 1)
    actual, _ = core(features.flatten(0, 1), {"state_in": state, "episode_starts": episode_starts})
    inputs = [features, *(weight for weight in core.parameters() if weight.requires_grad)]
    assert_outputs_and_gradients_close(actual, expected.flatten(0, 1), inputs)


@pytest.mark.parametrize(
    ("env", "steps"), [({"name": "quiz"}, 2), ({"name": "quiz"}, 7), (None, 32)]
)
def test_sequence_sampler_reproduces_rollout_values_across_fragments_and_episodes(env, steps):
    with build_algorithm(
        create_small_config(*LSTM_MODEL, f"algorithm.steps={steps}", env=env)
    ) as algorithm:
        network = algorithm.get_module("focal_policy").network
        fragments = [algorithm.env_runner.sample()[0].clone() for _ in range(6)]
    batch, trained_indices = concatenate_fragments(fragments, CPU), []
    sampler = SequenceSampler(batch, slice(None), fragments)
    for parts in sampler.iterate_minibatches(3, 2, np.random.default_rng(0)):
        for indices, sequence_columns in parts:
            part = map_leaves(lambda column, indices=indices: column[indices], batch)
            values = network(part | sequence_columns)["vf_preds"]
            torch.testing.assert_close(values, part["vf_preds"])
            next_indices = sequence_columns["next_indices"]
            assert torch.equal(
                indices[next_indices[next_indices >= 0]], part["next_indices"][next_indices >= 0]
            )
            trained_indices += indices[next_indices != PENDING].tolist()
    assert sorted(trained_indices) == np.flatnonzero(batch["loss_mask"]).tolist()
    assert sampler.transition_count == len(trained_indices)
    assert torch.cat([fragment.initial_state for fragment in fragments]).abs().max() > 0.01


def test_truncation_bootstraps_from_the_finished_episodes_recurrent_state():
    env = {"name": "recall", "turns": [0, 0], "truncate": True}
    run = create_small_config(*LSTM_MODEL, "algorithm.games=1", "algorithm.steps=3", env=env)
    with build_algorithm(run) as algorithm:
        network = algorithm.get_module("focal_policy").network
        columns = algorithm.env_runner.sample()[0].columns
    batch = {
        "obs": torch.cat([columns["obs"][:2], torch.zeros(1, 2)]),
        "state_in": torch.zeros(1, 32),
        "batch_sizes": torch.tensor([1, 1, 1]),
    }
    expected = network(batch)["vf_preds"][2].item()
    assert columns["next_indices"][1] == EPISODE_END
    assert columns["bootstrap_values"][1].item() == pytest.approx(expected, abs=1e-6)
    assert abs(expected) > 1e-3  # from a zero state, the zero observation would have value 0


@pytest.mark.parametrize("turns", [[0] * 5, UNEVEN_TURNS], ids=["one seat", "two seats"])
@pytest.mark.parametrize("algorithm", ["algorithm=ppo", "algorithm=appo"])
def test_lstm_learns_a_recall_task(algorithm, turns):
    overrides = algorithm, "algorithm.steps=13", "stop.env_steps=40000", "algorithm.lr=0.01"
    run = create_small_config(*overrides, *LSTM_MODEL, env={"name": "recall", "turns": turns})
    assert play_for_score(train_until_done(run)[0], 500, seed=0).mean > 0.95


def test_mlp_scores_at_chance_on_the_recall_task():
    run = create_small_config("stop.env_steps=40000", "algorithm.lr=0.01", env={"name": "recall"})
    score = play_for_score(train_until_done(run)[0], 2000, seed=0)
    assert (score.mean, score.standard_error) == pytest.approx((0.5, 0.011), rel=0.08)


def test_agent_keeps_recurrent_state_by_row_and_fork_and_resets_it(tmp_path):
    env = {"name": "recall", "turns": [0, 0]}
    run = create_small_config(*LSTM_MODEL, "stop.env_steps=30000", "algorithm.lr=0.02", env=env)
    save_agent(train_until_done(run)[0], tmp_path / "agent.safetensors")
    agent = load_agent(tmp_path / "agent.safetensors", seed=0)
    fork, bits = agent.fork(0), np.arange(200) % 2
    episode_starts, blank = np.ones(200, bool), np.float32([[0, 1]] * 200)

    def create_cue(bits):
        return np.stack([2 * bits - 1, 0 * bits], axis=1)

    for _ in range(20):  # enough to outweigh the next cue, unless the state is reset
        agent.act(create_cue(1 - bits), ~episode_starts)
    agent.act(create_cue(bits), episode_starts)
    fork.act(create_cue(1 - bits), episode_starts)
    reversed_rows = np.arange(200)[::-1]
    assert (
        np.mean(agent.act(blank, ~episode_starts, rows=reversed_rows) == bits[reversed_rows]) > 0.95
    )
    assert np.mean(fork.act(blank, ~episode_starts) == 1 - bits) > 0.95


def test_frozen_opponent_starts_each_episode_with_a_zero_state():
    agent, has_state = create_untrained_agent(model=SMALL_LSTM), []
    agent.network.register_forward_pre_hook(
        lambda _, arguments: has_state.append(arguments[0]["state_in"].any().item())
    )
    driver = EnvDriver(make_batch("footsies", max_t=3), [agent], np.zeros((1, 2), int))
    driver.reset()
    for _ in range(7):
        driver.step()
    assert has_state == [False, True, True, False, True, True, False]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_lstm_training_is_deterministic(precision):
    run = create_small_config(*LSTM_MODEL, "stop.env_steps=2048", f"model.precision={precision}")
    assert train_until_done(run)[0].identity == train_until_done(run)[0].identity
