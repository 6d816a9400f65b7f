"""`RolloutBuffer`: value targets against worked examples, and fragments through pickle."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from components.learning.advantages import compute_gae
from components.rollout.buffer import RolloutBuffer
from models.tensors import list_leaves
from testing.support.helpers import build_algorithm, create_small_config, create_untrained_agent

GAMMA, LAMBDA = 0.5, 0.5
STEP_COUNT = 8


class BufferDriver:
    """Fills a buffer for one env of two seats, one transition at a time."""

    def __init__(self, **costs):
        agent = create_untrained_agent(game="hands")
        sizes = {"row_count": 2, "step_count": STEP_COUNT}
        self.buffer = RolloutBuffer(
            agent.network, agent.spec.action_space, has_masks=False, **sizes, **costs
        )

    def add_step(self, seat, value, rewards, flags=(), bootstrap_value=None):
        columns = dict.fromkeys(["obs", "actions", "action_logp"], torch.zeros(1))
        self.buffer.append(np.array([seat]), columns | {"vf_preds": torch.tensor([value])})
        step = SimpleNamespace(
            rewards=np.float32([rewards]),
            terminated=np.full((1, 2), "terminated" in flags),
            truncated=np.full((1, 2), "truncated" in flags),
            aborted=np.full(1, "aborted" in flags),
        )
        _, truncated_indices = self.buffer.add_rewards(step)
        assert len(truncated_indices) == (bootstrap_value is not None)
        self.buffer.bootstrap_values[truncated_indices] = bootstrap_value or 0

    def flush_targets(self):
        """Return the value targets of the trained transitions, and start the next fragment."""
        columns = self.buffer.get_fragment(env_steps=0).columns
        _, targets = compute_gae(columns, GAMMA, LAMBDA, STEP_COUNT + 1)
        trained_targets = targets[columns["loss_mask"]].tolist()
        self.buffer.start_fragment()
        return trained_targets


@pytest.mark.parametrize(
    ("flags", "timeout_cost", "bootstrap_value", "last_target"),
    [
        (["terminated"], 0, None, 1),
        (["terminated"], 3, None, 1),
        (["terminated", "truncated"], 3, None, 1),  # a KO on the last step is a KO
        (["truncated"], 0, 8, 1 + GAMMA * 8),
        (["truncated"], 3, None, 1 - 3),
        (["truncated", "aborted"], 3, 8, 1 + GAMMA * 8),  # a lost server is not penalized
    ],
)
def test_value_targets_at_each_kind_of_episode_end(
    flags, timeout_cost, bootstrap_value, last_target
):
    driver = BufferDriver(timeout_cost=float(timeout_cost))
    driver.add_step(0, value=2, rewards=[0.25, 0])
    driver.add_step(0, value=4, rewards=[1, 0], flags=flags, bootstrap_value=bootstrap_value)
    driver.add_step(0, value=100, rewards=[100, 0])  # the next episode must not affect this one
    first_target = 0.25 + GAMMA * ((1 - LAMBDA) * 4 + LAMBDA * last_target)
    assert driver.flush_targets() == [first_target, last_target]


def test_step_cost_applies_to_every_step_after_a_seats_first_action():
    driver = BufferDriver(step_cost=0.25)
    driver.add_step(0, value=0, rewards=[0, 0])
    driver.add_step(1, value=0, rewards=[1, -1], flags=["terminated"])
    assert driver.flush_targets() == [0.5, -1.25]


def test_pending_transition_provides_its_value_and_is_trained_on_in_the_next_fragment():
    driver = BufferDriver()
    driver.add_step(0, value=2, rewards=[1, 0])
    driver.add_step(0, value=4, rewards=[3, 0])
    assert driver.flush_targets() == [1 + GAMMA * 4]
    driver.add_step(0, value=6, rewards=[0, 0])
    assert driver.flush_targets() == [3 + GAMMA * 6]


def test_bootstrap_values_do_not_carry_over_to_the_next_fragment():
    driver = BufferDriver()
    driver.add_step(0, value=0, rewards=[1, 0], flags=["truncated"], bootstrap_value=8)
    assert driver.flush_targets() == [1 + GAMMA * 8]
    driver.add_step(0, value=0, rewards=[1, 0], flags=["terminated"])
    assert driver.flush_targets() == [1]


def test_rewards_accumulate_during_other_seats_turns_and_across_fragments():
    driver = BufferDriver()
    driver.add_step(0, value=2, rewards=[1, 50])  # seat 1 has not acted yet, so 50 is dropped
    driver.add_step(1, value=4, rewards=[2, 10])
    assert driver.flush_targets() == []
    driver.add_step(1, value=8, rewards=[4, 20])
    assert driver.flush_targets() == [10 + GAMMA * 8]
    driver.add_step(0, value=6, rewards=[0, 40], flags=["terminated"])
    assert driver.flush_targets() == [1 + 2 + 4 + GAMMA * (1 - LAMBDA) * 6, 20 + 40, 0]


@pytest.mark.parametrize(
    ("overrides", "env"),
    [("model.precision=bf16", None), ("model=lstm model.memory=4", {"name": "quiz"})],
)
def test_fragment_survives_pickle_without_the_buffers_spare_capacity(overrides, env):
    with build_algorithm(
        create_small_config(*overrides.split(), "self_play.scripted_share=1", env=env)
    ) as algorithm:
        algorithm.env_runner.sample()
        (fragment,) = algorithm.env_runner.sample()
    assert env or fragment.columns["obs"].dtype is torch.bfloat16
    buffers = []
    header = pickle.dumps(fragment, protocol=5, buffer_callback=buffers.append)
    # Ray's object store also provides read-only buffers.
    restored = pickle.loads(header, buffers=[bytes(buffer) for buffer in buffers])
    torch.testing.assert_close(restored.columns, fragment.columns, rtol=0, atol=0)
    torch.testing.assert_close(restored.initial_state, fragment.initial_state, rtol=0, atol=0)
    assert (restored.env_steps(), restored.agent_steps()) == (32 * 32, fragment.agent_steps())
    tensors = list_leaves([fragment.columns, fragment.initial_state])
    assert sum(buffer.raw().nbytes for buffer in buffers) == sum(t.nbytes for t in tensors)
