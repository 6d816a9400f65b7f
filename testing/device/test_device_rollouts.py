"""The device collector and matchmaker on CPU tensors, against the host engine and buffer."""

import collections
import dataclasses

import numpy as np
import pytest
import torch

from components.config.self_play import FOCAL_POLICY
from components.cuda_graphs import skip_compilation
from components.league.matchmaking import MATCHUP_TIMEOUT_STEPS, Matchup, MatchupKey
from components.learning.minibatches import sample_dense_minibatches
from components.rollout.buffer import EPISODE_END, RolloutBuffer
from components.rollout.device_collector import DeviceRolloutCollector
from components.rollout.device_matchmaker import MAX_STALE_NETWORKS, DeviceMatchmaker
from footsiesgym import describe_game, make_batch
from footsiesgym.registry import make_device_batch
from models.agent import NetworkAgent, ScriptedAgent
from models.architecture import PREPROCESSOR_KEYS
from models.policy import compute_outputs, create_policy_state, reset_policy_state
from models.tensors import CPU, map_leaves, seed_torch
from testing.support.helpers import (
    SMALL_LSTM,
    SMALL_MLP,
    create_deterministic_agent,
    create_small_config,
    create_untrained_agent,
)

SPEC = describe_game("footsies")
MLP, LSTM = (
    dataclasses.replace(model, **dict.fromkeys(PREPROCESSOR_KEYS, True))
    for model in (SMALL_MLP, SMALL_LSTM)
)
CONFIG = create_small_config().algorithm
EXPLOITER = "exploiter"
SIDES = np.arange(2)[:, None]
NO_TRANSITION = -1


@pytest.fixture(autouse=True)
def seeded_generator():
    with seed_torch(0):
        yield


def create_constant_agent(action, seed=0):
    """Return a network agent that always plays `action`. Each seed gives another identity."""
    weights = create_untrained_agent(seed=seed).weights
    weights["head.bias"][action] = 100
    return NetworkAgent(f"constant {seed}", SPEC, SMALL_MLP, weights, {})


def create_matchup(opponent, probability, policy_id=FOCAL_POLICY):
    return Matchup(MatchupKey(policy_id, opponent and opponent.name), opponent, probability)


class RecordedCollector:
    """A collector, with a log of what its env receives.

    Attributes:
        steps: for each step, the actions [env, seat], the seats [side, env] and each env's matchup.
    """

    def __init__(self, networks, matchups, env_count, env_config, has_self_play=True, **overrides):
        self.config = dataclasses.replace(CONFIG, **overrides)
        env = make_device_batch("footsies", env_count, 0, CPU, **env_config)
        self.collector = DeviceRolloutCollector(env, networks, self.config, has_self_play)
        self.matchmaker, self.steps, step_env = self.collector.matchmaker, [], env.step
        self.collector.reset(matchups, np.random.SeedSequence(1))
        self.host_env = make_batch("footsies", env_count, **env_config)
        self.host_step = self.host_env.reset(seed=np.random.SeedSequence(1))

        def record_step(actions):
            table, seats = self.matchmaker.matchups, SIDES ^ self.matchmaker.is_swapped.numpy()
            env_matchups = [table[index] for index in self.matchmaker.matchup_indices.tolist()]
            self.steps.append((actions.numpy().copy(), seats, env_matchups))
            return step_env(actions)

        env.step = record_step

    def collect_rollout(self):
        """Return copies of the fragments, and the rollout's counts and outcomes."""
        self.collector.run(skip_compilation)
        fragments = [policy.fragment.clone() for policy in self.collector.policies]
        return fragments, *self.collector.read_summary(self.collector.summary.numpy())


def find_policy_sides(policy_id, matchups):
    """Return bool [side, env], True where `policy_id` plays."""
    is_opponent = [policy_id == FOCAL_POLICY and matchup.opponent is None for matchup in matchups]
    return np.array([[matchup.key.policy_id == policy_id for matchup in matchups], is_opponent])


@torch.no_grad()
def replay_on_host(recorded, policy_id, network, env_config):
    """Play the recorded actions on the host engine, into one `RolloutBuffer` fragment.

    Returns:
        The fragment's columns, and int [time, side, env]: indices into them, or NO_TRANSITION.
    """
    env_count, config = recorded.host_env.num_games, recorded.config
    env = make_batch("footsies", env_count, **env_config)
    step, row_count = env.reset(seed=np.random.SeedSequence(1)), 2 * env_count
    buffer = RolloutBuffer(
        network,
        SPEC.action_space,
        has_masks=False,
        row_count=row_count,
        step_count=len(recorded.steps),
        timeout_cost=config.timeout_cost,
        step_cost=config.step_cost,
    )
    state = create_policy_state(network, row_count)
    indices = np.full((len(recorded.steps), 2, env_count), NO_TRANSITION)

    def run_policy(observations):
        return compute_outputs(
            [(network, row_count)], torch.tensor(observations).flatten(0, 1), state
        )

    for time, (actions, seats, matchups) in enumerate(recorded.steps):
        is_playing = find_policy_sides(policy_id, matchups)
        rows = (2 * np.arange(env_count) + seats)[is_playing]
        columns, row_actions = run_policy(step.observations), torch.tensor(actions).flatten()
        log_probs = columns["action_dist_inputs"].log_softmax(1)[range(row_count), row_actions]
        columns |= {
            "actions": row_actions,
            "action_logp": log_probs,
            "rows": torch.arange(row_count),
        }
        buffer.append(rows, {key: column[rows] for key, column in columns.items()})
        indices[time][is_playing] = indices.max() + 1 + np.arange(len(rows))
        state["action_history"] = network.preprocessor.push_actions(
            state["action_history"], row_actions
        )
        if network.state_size:
            state["state_in"] = columns["state_out"]
        step = env.step(actions)
        rows, truncated_indices = buffer.add_rewards(step)
        final_values = run_policy(step.final_observations)["vf_preds"]
        buffer.bootstrap_values[truncated_indices] = final_values[rows]
        state = reset_policy_state(state, torch.tensor(step.game_over.repeat(2)))
    return buffer.get_fragment(0).columns, torch.from_numpy(indices)


@pytest.mark.parametrize("timeout_cost", [0.0, 0.75])
@pytest.mark.parametrize("model", [MLP, LSTM], ids=["mlp", "lstm"])
def test_fragments_match_a_replay_on_the_host_engine_and_buffer(model, timeout_cost):
    networks = {
        policy_id: create_untrained_agent(seed=seed, model=model).network
        for seed, policy_id in enumerate([FOCAL_POLICY, EXPLOITER])
    }
    matchups = [
        create_matchup(None, 0.3),
        create_matchup(ScriptedAgent("random", SPEC), 0.2),
        create_matchup(create_untrained_agent("frozen", seed=5, model=model), 0.2),
        create_matchup(None, 0.3, EXPLOITER),
    ]
    # An episode's length is 1.5 rollouts, so truncations fall both inside and at the end of one.
    env_config, step_count = {"max_t": 18, "varied_starts": 1, "guard_break_reward": 0.25}, 12
    costs = {"timeout_cost": timeout_cost, "step_cost": 0.01}
    recorded = RecordedCollector(networks, matchups, 192, env_config, steps=step_count, **costs)
    rollouts = [recorded.collect_rollout()[0] for _ in range(4)]

    for policy_index, (policy_id, network) in enumerate(networks.items()):
        host, all_indices = replay_on_host(recorded, policy_id, network, env_config)
        assert ((host["next_indices"] == EPISODE_END) & (host["rewards"] > 0.5)).any()  # a KO
        assert host["bootstrap_values"].any() == (not timeout_cost)
        # The last rollout only provides the values at the end of the one before it.
        for fragments, grid in zip(rollouts[:-1], all_indices.split(step_count), strict=False):
            columns = fragments[policy_index].columns
            grid = grid[:, : 2 if policy_id == FOCAL_POLICY else 1]
            indices, is_played = grid.flatten(), columns["loss_mask"]
            assert torch.equal(is_played, indices != NO_TRANSITION)
            actual = {key: column[is_played] for key, column in columns.items()}
            expected = {key: column[indices[is_played]] for key, column in host.items()}
            for key in ("obs", "actions", "rewards", "action_logp", "vf_preds"):
                torch.testing.assert_close(actual[key], expected[key], msg=key)

            # At the end of a rollout, a bootstrap value replaces the host's next index.
            host_next_indices, next_indices = expected["next_indices"], actual["next_indices"]
            crosses_rollout_end = host_next_indices > grid.max()
            assert crosses_rollout_end.any()
            assert torch.equal(
                indices[next_indices].where(next_indices >= 0, next_indices),
                host_next_indices.where(~crosses_rollout_end, EPISODE_END),
            )
            torch.testing.assert_close(
                actual["bootstrap_values"],
                host["vf_preds"][host_next_indices].where(
                    crosses_rollout_end, expected["bootstrap_values"]
                ),
            )


def test_summary_counts_match_the_host_engines_episodes():
    networks = {
        FOCAL_POLICY: create_untrained_agent().network,
        EXPLOITER: create_untrained_agent().network,
    }
    opponent = ScriptedAgent("random", SPEC)
    matchups = [
        create_matchup(None, 0.3),
        create_matchup(opponent, 0.4),
        create_matchup(None, 0.3, EXPLOITER),
    ]
    recorded = RecordedCollector(
        networks, matchups, 128, {"max_t": 25, "varied_starts": 1}, steps=40
    )
    lengths = np.zeros(128, int)
    for _ in range(2):
        recorded.steps.clear()
        _, counts, outcomes = recorded.collect_rollout()
        expected_counts = collections.Counter()
        expected_outcomes = collections.defaultdict(lambda: [0, 0, 0])
        for actions, seats, env_matchups in recorded.steps:
            step = recorded.host_env.step(actions)
            lengths += 1
            for env_index in np.flatnonzero(step.game_over):
                matchup, env_seats = env_matchups[env_index], seats[:, env_index]
                if not matchup.is_mirror:
                    rank, opponent_rank = step.ranks[env_index, env_seats]
                    expected_outcomes[matchup.key][1 + np.sign(rank - opponent_rank)] += 1
                if matchup.key.policy_id == FOCAL_POLICY:
                    cells = env_index, env_seats[: 1 + matchup.is_mirror]
                    expected_counts["rounds", "count"] += 1
                    expected_counts["rounds", "steps"] += lengths[env_index]
                    expected_counts["rounds", "timeouts"] += not step.terminated[env_index, 0]
                    expected_counts["rounds", "learner_seats"] += len(cells[1])
                    expected_counts["rounds", "score"] += step.scores[cells].sum()
                    for name, events in step.events.items():
                        expected_counts["events", name] += events[cells].sum()
                lengths[env_index] = 0
        assert counts == expected_counts
        assert {key: list(values) for key, values in outcomes.items()} == expected_outcomes
        assert all(outcomes[matchups[1].key])


@pytest.mark.parametrize("model", [MLP, LSTM], ids=["mlp", "lstm"])
def test_frozen_opponent_plays_as_the_same_agent_does_on_the_host(model):
    opponent = create_deterministic_agent("frozen", 1, model)
    networks = {FOCAL_POLICY: create_untrained_agent().network}
    matchups = [create_matchup(opponent, 1)]
    recorded = RecordedCollector(networks, matchups, 16, {"max_t": 15}, False, steps=20)
    fragments = [recorded.collect_rollout()[0][0] for _ in range(2)]
    assert all(
        fragment.agent_steps() == len(fragment.columns["obs"]) == 320 for fragment in fragments
    )
    step, env_indices, episode_starts = recorded.host_step, np.arange(16), np.ones(16, bool)
    played_actions = set()
    for actions, (_, seats), _ in recorded.steps:
        expected = opponent.act(step.observations[env_indices, seats], episode_starts)
        np.testing.assert_array_equal(actions[env_indices, seats], expected)
        episode_starts = recorded.host_env.step(actions).game_over.copy()
        played_actions.update(expected)
    assert len(played_actions) > 1


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("model", [MLP, LSTM], ids=["mlp", "lstm"])
def test_dense_minibatches_reproduce_the_recorded_log_probs_and_values(model, precision):
    network = create_untrained_agent(model=model).network.set_device_and_precision(CPU, precision)
    network.head.weight.data[:-1] *= 100
    matchups = [create_matchup(None, 0.5), create_matchup(ScriptedAgent("random", SPEC), 0.5)]
    recorded = RecordedCollector({FOCAL_POLICY: network}, matchups, 12, {"max_t": 7}, steps=10)
    for _ in range(2):
        (fragment,), *_ = recorded.collect_rollout()
    assert model is MLP or fragment.initial_state.any()
    tolerances, sampled_indices = {"rtol": 0, "atol": 1e-5 if precision == "fp32" else 0.03}, []
    for ((indices, sequence_columns),) in sample_dense_minibatches(fragment, 3):
        batch = map_leaves(lambda column, indices=indices: column[indices], fragment.columns)
        del batch["episode_starts"]
        outputs = network(batch | sequence_columns)
        distribution = network.create_distribution(outputs["action_dist_inputs"])
        log_probs = distribution.log_prob(batch["actions"])
        torch.testing.assert_close(log_probs, batch["action_logp"], **tolerances)
        torch.testing.assert_close(outputs["vf_preds"], batch["vf_preds"], **tolerances)
        sampled_indices += indices.tolist()
    assert sampled_indices != sorted(sampled_indices) == list(range(2 * 12 * 10))


def test_matchmaker_follows_the_probabilities_with_balanced_seats():
    env_count, random, back = 100_000, ScriptedAgent("random", SPEC), ScriptedAgent("back", SPEC)
    matchmaker = DeviceMatchmaker(
        SPEC, env_count, [FOCAL_POLICY, EXPLOITER], create_untrained_agent().network
    )
    matchmaker.set_matchups(
        [
            create_matchup(None, 0.4),
            create_matchup(random, 0.1),
            create_matchup(back, 0.1),
            create_matchup(random, 0.1),  # a repeated matchup adds up
            create_matchup(None, 0.3, EXPLOITER),
        ]
    )
    is_selected = torch.ones(env_count, dtype=torch.bool)
    matchmaker.assign_envs(is_selected, torch.rand(2, env_count))
    players = matchmaker.players[:, matchmaker.matchup_indices]
    pairs, counts = torch.cat([players, matchmaker.is_swapped[None]]).T.unique(
        dim=0, return_counts=True
    )
    assert pairs[::2, :2].tolist() == [[0, 0], [0, 2], [0, 3], [1, 0]]
    expected = np.repeat([0.2, 0.1, 0.05, 0.15], 2)
    np.testing.assert_allclose(counts / env_count, expected, atol=0.006)


def test_matchmaker_never_samples_a_stale_matchup_even_for_extreme_uniforms():
    matchmaker = DeviceMatchmaker(SPEC, 2, [FOCAL_POLICY], create_untrained_agent().network)
    first, current, last = (ScriptedAgent(name, SPEC) for name in ("noop", "random", "back"))
    matchmaker.set_matchups([create_matchup(agent, 1 / 3) for agent in (first, current, last)])
    matchmaker.is_in_use[:3] = True
    matchmaker.set_matchups([create_matchup(current, 0.9999)])
    matchmaker.assign_envs(torch.ones(2, dtype=torch.bool), torch.tensor([[0, 1 - 2**-24]] * 2))
    assert [matchmaker.matchups[i].opponent for i in matchmaker.matchup_indices] == [current] * 2


def test_matchmaker_keeps_opponent_for_whole_episode_and_reuses_slots():
    agents = [create_constant_agent(seed % 6, seed) for seed in range(30)]
    networks = {FOCAL_POLICY: create_untrained_agent().network}
    env_config, step_count = {"max_t": 20, "varied_starts": 1}, 7
    recorded = RecordedCollector(
        networks, [create_matchup(agents[0], 1)], 64, env_config, steps=step_count
    )
    for agent in agents[1:]:
        recorded.collect_rollout()
        recorded.matchmaker.set_matchups([create_matchup(agent, 1)])
    # An episode of 20 steps overlaps at most 4 rollouts, each with a new opponent.
    assert len(recorded.matchmaker.slots) <= 4
    assert len(recorded.matchmaker.matchups) <= 4

    agent_indices, mixed_step_count = np.zeros(64, int), 0
    for time, (actions, (_, seats), matchups) in enumerate(recorded.steps):
        np.testing.assert_array_equal(actions[np.arange(64), seats], agent_indices % 6)
        assert [matchup.opponent for matchup in matchups] == [agents[i] for i in agent_indices]
        agent_indices[recorded.host_env.step(actions).game_over] = time // step_count
        mixed_step_count += len(set(agent_indices)) > 1
    assert mixed_step_count > len(recorded.steps) / 2


def test_needs_matchups_bounds_the_slots_when_episodes_never_end():
    matchmaker = DeviceMatchmaker(SPEC, 1, [FOCAL_POLICY], create_untrained_agent().network)
    for seed in range(10):
        matchmaker.set_matchups([create_matchup(create_constant_agent(0, seed), 1)])
        matchmaker.is_in_use[: len(matchmaker.matchups)] = True
        assert matchmaker.needs_matchups(MATCHUP_TIMEOUT_STEPS - 1) == (seed == 0)
        if not matchmaker.needs_matchups(MATCHUP_TIMEOUT_STEPS):
            break
    assert len(matchmaker.slots) == MAX_STALE_NETWORKS + 2
