"""Tests Polyterra's PettingZoo and Gymnasium envs."""

import json
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import api_test, seed_test

from footsiesgym import InputError, polyterra
from footsiesgym.polyterra import PolyterraEnv, tables

SMALL_CONFIG = {"num_players": 2, "map_size": 8}
# PettingZoo warns about dict observations, and about the all-zero mask of a finished agent.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Observation (is not|space for each)", "ignore:Action mask.*zeros"
)


def play_random_episode(env, seed):
    """Play one episode at random, and return (agent, *env.last()) for each step."""
    env.reset(seed=seed)
    rng, turns = np.random.default_rng(seed), []
    for agent in env.agent_iter():
        turns.append((agent, *env.last()))
        _, observation, _, terminated, truncated, _ = turns[-1]
        env.step(
            None if terminated or truncated else rng.integers(observation["action_mask"].sum())
        )
    return turns


@pytest.mark.parametrize(
    "config",
    [SMALL_CONFIG, {"num_players": 3, "map_size": 10, "game_mode": "domination"}, {"map_size": 11}],
)
def test_env_passes_pettingzoo_api_and_seed_tests(config):
    api_test(polyterra.env(max_turns=3, **config), num_cycles=100)
    seed_test(lambda: polyterra.env(max_turns=3, **config), num_cycles=5)


def test_observations_cover_all_action_types_and_stay_in_space():
    env = PolyterraEnv(**SMALL_CONFIG, max_turns=40)
    turns, space = play_random_episode(env, seed=0), env.observation_space("player_0")
    action_lists = [observation["valid_actions_list"] for _, observation, *_ in turns]
    assert {action["type"] for actions in action_lists for action in actions} == {
        *tables.ACTION_TYPES,
        "invalid",
    }
    assert all(map(space["valid_actions_list"].contains, action_lists))
    assert all(space.contains(observation) for _, observation, *_ in turns[::10])
    for _, observation, *_ in turns:
        types = [action["type"] for action in observation["valid_actions_list"]]
        assert observation["action_mask"].tolist() == [name != "invalid" for name in types]
        assert types == sorted(types, key=[*tables.ACTION_TYPES, "invalid"].index)
    assert space.contains(space.sample())
    assert not space["valid_actions_list"][0].contains({"type": "move"})


def test_episode_end_gives_every_agent_final_reward_and_observation():
    env = PolyterraEnv(num_players=3, map_size=10, max_turns=8)
    *earlier_turns, first, second, third = play_random_episode(env, seed=1)
    assert {reward for _, _, reward, *_ in earlier_turns} == {0}
    results = sorted(
        (observation["score"], reward, observation["turn"])
        for _, observation, reward, *_ in (first, second, third)
    )
    assert [result[1:] for result in results] == [(-0.5, 8), (-0.5, 8), (1, 8)]
    snapshot = json.loads(json.dumps(env.get_state_snapshot()))
    assert sorted(player["score"] for player in snapshot["players"]) == [
        result[0] for result in results
    ]
    assert {opponent["score"] for opponent in first[1]["opponents"]} == {
        second[1]["score"],
        third[1]["score"],
    }


def test_step_penalizes_illegal_slot_once_and_keeps_turn():
    env = PolyterraEnv(use_action_masking=False)
    env.reset(seed=0)
    agent, before = env.agent_selection, env.get_state_snapshot()
    for _ in range(2):
        env.step(500)
        observation, reward, _, _, info = env.last()
        assert (env.agent_selection, reward, info["invalid_action"]) == (agent, -1, True)
    assert observation["action_mask"].all()
    assert not observation["valid_actions_mask"][500]
    for invalid_action in (512, -1, 0.5, None):
        with pytest.raises(InputError):
            env.step(invalid_action)
    assert env.get_state_snapshot() == before
    env.step(1)
    assert env.last()[1::3] == (0, {"invalid_action": False, "dropped_actions": 0})


def test_reset_returns_documented_start_and_hides_other_tiles():
    env = PolyterraEnv()
    env.reset(seed=0)
    for player_id, agent in enumerate(env.agents, 1):
        observation = env.observe(agent)
        (city,), (unit,) = observation["cities"], observation["units"]
        assert (observation["player_id"], observation["currency"], observation["turn"]) == (
            player_id,
            5,
            0,
        )
        assert city == {"x": unit["x"], "y": unit["y"], "level": 1, "population": 0} | {
            "production": 2,
            "is_capital": 1,
        }
        assert sum(tile["explored"] for tile in observation["tiles"]) == 25
        assert not any(any(list(t.values())[2:]) for t in observation["tiles"] if not t["visible"])
        assert observation["action_mask"].any() == (agent == env.agent_selection)


def test_pickled_env_matches_original():
    env = polyterra.env(**SMALL_CONFIG)
    env.reset(seed=0)
    copy = pickle.loads(pickle.dumps(env))
    for instance in (env, copy):
        for _ in range(40):
            instance.step(instance.last()[0]["action_mask"].sum() - 1)
    assert env.unwrapped.get_state_snapshot() == copy.unwrapped.get_state_snapshot()


def test_one_seat_env_passes_gymnasium_checker(pygame):
    check_env(gymnasium.make("Polyterra-v0", **SMALL_CONFIG).unwrapped)


def test_maskable_ppo_trains_without_illegal_actions():
    from sb3_contrib import MaskablePPO

    env = gymnasium.make("Polyterra-v0", opponent="random", max_turns=5, **SMALL_CONFIG)
    policy_kwargs = {"net_arch": [8]}
    model = MaskablePPO(
        "MultiInputPolicy", env, n_steps=128, n_epochs=1, policy_kwargs=policy_kwargs, seed=0
    )
    before = model.policy.action_net.bias.detach().clone()
    model.learn(256)
    assert len(model.ep_info_buffer) > 5
    assert {episode["r"] for episode in model.ep_info_buffer} <= {-1, 0, 1}
    assert (model.policy.action_net.bias != before).any()
