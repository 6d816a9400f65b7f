"""Tests the PettingZoo, Gymnasium and RLlib adapters."""

import copy
import pickle
import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils.pre_checks.env import check_multiagent_environments

import footsiesgym
from footsiesgym import FootsiesEnv, InputError, OneSeatEnv, OneSeatVectorEnv, ResetNeededError
from footsiesgym.adapters.parallel import ParallelGameEnv
from footsiesgym.footsies.game.constants import EnvActions
from testing.support.helpers import create_untrained_agent, run_subprocess, sample_random_actions


def test_make_and_reset_import_neither_torch_nor_ray():
    program = "import sys, footsiesgym; footsiesgym.make().reset(); print(*sys.modules)"
    modules = set(run_subprocess(sys.executable, "-c", program).stdout.split())
    assert "numba" in modules
    assert not modules & {"torch", "ray"}


def test_parallel_env_passes_pettingzoo_tests_without_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        parallel_api_test(footsiesgym.make({"max_t": 300}), num_cycles=1000)
        parallel_seed_test(footsiesgym.make)


def test_parallel_env_computes_all_key_without_storing_it():
    env = footsiesgym.make({"max_t": 1}, platform="linux")
    env.reset()
    assert env.action_space["p1"] is env.action_space("p1")
    _, _, terminateds, truncateds, _ = env.step({"p1": 0, "p2": 0})
    assert (terminateds["__all__"], truncateds["__all__"]) == (False, True)
    assert truncateds.get("__all__") is True
    assert list(truncateds) == ["p1", "p2"]
    with pytest.raises(KeyError):
        truncateds["p3"]


def test_batched_env_matches_single_envs_with_autoreset():
    config = {"max_t": 60, "return_fight_state_in_infos": True, "guard_break_reward": 0.1}
    batched, single = FootsiesEnv(config | {"num_envs": 5}), FootsiesEnv(config)
    batched.reset()
    single.reset()
    episode_count = 0
    for actions in sample_random_actions(300, 5):
        *batch_result, batch_infos = batched.step({"p1": actions[:, 0], "p2": actions[:, 1]})
        *single_result, infos = single.step({"p1": actions[3, 0], "p2": actions[3, 1]})
        assert batch_result[2]["__all__"].shape == (5,)
        for agent in ("p1", "p2"):
            np.testing.assert_array_equal(
                batch_infos[agent].pop("final_obs")[3], single_result[0][agent]
            )
        if not single.agents:
            single_result[0], infos = single.reset()
            episode_count += 1
        for agent in ("p1", "p2"):
            for values, value in zip(batch_result, single_result, strict=True):
                np.testing.assert_array_equal(values[agent][3], value[agent])
            assert {key: values[3] for key, values in batch_infos[agent].items()} == infos[agent]
    assert episode_count >= 5


@pytest.mark.parametrize("num_envs", [1, 4])
def test_parallel_env_returns_copies(num_envs):
    env = FootsiesEnv({"num_envs": num_envs, "max_t": 3})
    action = np.full(num_envs, 2).squeeze()
    returned = [env.reset(), env.step({"p1": action, "p2": action})]
    copies = copy.deepcopy(returned)
    for _ in range(2):
        env.step({"p1": action + 1, "p2": action + 1})
    np.testing.assert_equal(returned, copies)


def test_infos_report_fight_state():
    env = FootsiesEnv({"return_fight_state_in_infos": True, "action_delay": 0})
    _, infos = env.reset()
    assert [infos[agent]["distance_x"] for agent in env.agents] == [4, 4]
    assert [infos[agent]["is_facing_right"] for agent in env.agents] == [True, False]

    def collect_true_flags(p2_action):
        env.reset()
        flags = {"p1": set(), "p2": set()}
        for t in range(400):
            p1_action = EnvActions.FORWARD_ATTACK if t % 12 == 0 else EnvActions.FORWARD
            infos = env.step({"p1": p1_action, "p2": p2_action})[4]
            for agent, info in infos.items():
                flags[agent] |= {k.removeprefix("is_opponent_") for k in info if info[k] is True}
        return flags["p1"] - {"is_facing_right"}, flags["p2"]

    assert collect_true_flags(EnvActions.NONE) == ({"damage"}, {"normal_attack"})
    assert collect_true_flags(EnvActions.BACK) == ({"blocking", "guard_break"}, {"normal_attack"})


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"p1": 6, "p2": 0}, "outside the action space"),
        ({"p1": 0.5, "p2": 0}, "integers"),
        ({"p1": [1, 2], "p2": 0}, r"shape \(\), not \(2,\)"),
        ({"p1": 0}, "one action for each of"),
        ({"p1": 0, "p3": 0}, "one action for each of"),
        ({"p1": 0, "p2": 0, "p3": 0}, "one action for each of"),
        ([0, 0], "one action for each of"),
    ],
)
def test_parallel_env_rejects_invalid_action_without_changing_state(actions, message):
    env, reference = FootsiesEnv(), FootsiesEnv()
    env.reset()
    reference.reset()
    with pytest.raises(InputError, match=message):
        env.step(actions)
    np.testing.assert_equal(env.step({"p1": 1, "p2": 2}), reference.step({"p1": 1, "p2": 2}))


def test_batched_env_does_not_broadcast_actions():
    env = FootsiesEnv({"num_envs": 3})
    env.reset()
    with pytest.raises(InputError, match=r"shape \(3,\), not \(\)"):
        env.step({"p1": 0, "p2": [0, 0, 0]})


@pytest.mark.parametrize(
    ("make", "action"),
    [
        (lambda: FootsiesEnv({"max_t": 1}), {"p1": 0, "p2": 0}),
        (lambda: OneSeatEnv("footsies", max_t=1), 0),
    ],
)
def test_single_env_requires_reset_before_each_episode(make, action):
    env = make()
    for _ in range(2):
        with pytest.raises(ResetNeededError):
            env.step(action)
        env.reset()
        env.step(action)


def test_envs_can_be_pickled_mid_episode():
    for env, action in [
        (FootsiesEnv(), {"p1": 2, "p2": 5}),
        (OneSeatEnv("footsies", opponent="cpu"), 2),
    ]:
        env.reset(seed=0)
        env.step(action)
        other = pickle.loads(pickle.dumps(env))
        for _ in range(200):
            np.testing.assert_equal(other.step(action), transition := env.step(action))
            if transition[2] in (True, {"p1": True, "p2": True}):
                np.testing.assert_equal(other.reset(), env.reset())


def test_rllib_env_passes_rllib_check_and_stores_all_key():
    env = footsiesgym.make({"max_t": 5}, rllib=True)
    assert isinstance(env, MultiAgentEnv)
    check_multiagent_environments(env)
    env.reset()
    for _ in range(5):
        _, _, terminateds, truncateds, _ = env.step({"p1": 0, "p2": 0})
    assert terminateds == {"p1": False, "p2": False, "__all__": False}
    assert truncateds == {"p1": True, "p2": True, "__all__": True}


@pytest.mark.parametrize("opponent", ["random", "cpu"])
def test_one_seat_env_passes_gymnasium_check_without_warnings(pygame, opponent):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make("Footsies-v0", opponent=opponent).unwrapped)


@pytest.mark.parametrize(("seat", "other"), [("p1", "p2"), ("p2", "p1")])
def test_one_seat_env_matches_parallel_env(seat, other):
    vector = gymnasium.make_vec("Footsies-v0", 3, opponent="back", seat=seat, max_t=50)
    parallel = FootsiesEnv({"num_envs": 3, "max_t": 50})
    np.testing.assert_array_equal(vector.reset(seed=0)[0], parallel.reset()[0][seat])
    for actions in sample_random_actions(120, 3)[..., 0]:
        *actual, infos = vector.step(actions)
        *expected, expected_infos = parallel.step(
            {seat: actions, other: np.full(3, EnvActions.BACK)}
        )
        np.testing.assert_equal(actual, [values[seat] for values in expected])
        ended = actual[2] | actual[3]
        assert ("final_obs" in infos) == ended.any()
        if ended.any():
            np.testing.assert_array_equal(infos["_final_obs"], ended)
            np.testing.assert_equal(
                infos["final_obs"][ended], expected_infos[seat]["final_obs"][ended]
            )


def test_one_seat_env_rejects_invalid_action_before_opponent_acts():
    env, reference = (OneSeatEnv("footsies", opponent="random") for _ in range(2))
    env.reset(seed=1)
    reference.reset(seed=1)
    with pytest.raises(InputError, match="The action 6 is outside"):
        env.step(6)
    for _ in range(10):
        np.testing.assert_equal(env.step(0), reference.step(0))


def test_one_seat_env_checks_contract_of_trained_opponent():
    agent = create_untrained_agent()
    assert OneSeatEnv("footsies", opponent=agent, max_t=10).reset()[0].shape == (86,)
    with pytest.raises(
        InputError, match="fresh has action_delay=8, but the game has action_delay=0"
    ):
        OneSeatEnv("footsies", opponent=agent, action_delay=0)


@pytest.mark.parametrize("seat", ["ann", "bo", "cy"])
def test_one_seat_env_skips_opponent_turns_and_accumulates_rewards(seat):
    env = OneSeatVectorEnv("quiz", 4, opponent="right", seat=seat)
    observations, infos = env.reset(seed=0)
    for turn in range(6):
        assert infos["action_mask"][np.arange(4), observations["card"]].all()
        observations, rewards, terminated, truncated, infos = env.step(observations["card"])
        assert rewards.tolist() == [1] * 4
        assert not truncated.any()
        assert terminated.tolist() == [turn % 3 == 2] * 4
    assert infos["final_obs"]["points"].tolist() == [[3]] * 4


def test_one_seat_env_rejects_cpu_opponent_with_other_frame_skip():
    cpu = footsiesgym.make_opponent("cpu", footsiesgym.describe_game("footsies"))
    with pytest.raises(InputError, match="frame_skip"):
        OneSeatEnv("footsies", opponent=cpu, frame_skip=1)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_make_suggests_nearest_argument_without_secondary_error():
    with pytest.raises(InputError, match="Did you mean 'opponent'"):
        gymnasium.make("Footsies-v0", oponent="cpu")
    with pytest.raises(InputError, match="must be a mapping"):
        footsiesgym.make("footsies")


def test_parallel_env_rejects_turn_based_game():
    with pytest.raises(InputError, match="take turns"):
        ParallelGameEnv(footsiesgym.make_batch("quiz"))
