"""The device version of Footsies on a GPU. test_device_env.py covers what needs none."""

import pickle
import threading

import numpy as np
import pytest
import torch

from footsiesgym import InputError, make, make_batch
from footsiesgym.device.verification import compare_games, compare_steps, find_device_mismatch
from footsiesgym.footsies.opponents import _advance_all_plans, flatten_plans
from footsiesgym.registry import GAMES, make_device_batch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

ALL_SETTINGS = {
    "max_t": 150,
    "frame_skip": 3,
    "action_delay": 9,
    "use_special_charge_action": True,
    "win_reward_scaling_coeff": 1.7,
    "guard_break_reward": 0.3,
    "use_reward_budget": True,
    "varied_starts": 0.7,
}


def make_gpu_game(env_count, **config):
    return make_batch("footsies", env_count, 0, device="cuda", tensor_type="torch", **config)


@pytest.fixture
def forbid_synchronization():
    """Yield a function that makes torch raise on host synchronization, until called with False."""
    yield lambda is_enabled=True: torch.cuda.set_sync_debug_mode("error" if is_enabled else 0)
    torch.cuda.set_sync_debug_mode(0)


@pytest.mark.parametrize(
    ("env_count", "config"),
    [(2051, {}), (2051, ALL_SETTINGS), (1, {"action_delay": 0, "frame_skip": 1})],
)
def test_steps_and_state_are_bit_identical_to_cpu_engine(env_count, config):
    game, host_game = (
        make_gpu_game(env_count, **config),
        make_batch("footsies", env_count, 0, **config),
    )
    assert compare_games(game, host_game, 1000) is None
    state = game.get_state()
    for name, expected in host_game.get_state().items():
        assert state[name].tobytes() == expected.tobytes(), name


def test_find_device_mismatch_finds_none():
    assert find_device_mismatch("footsies", torch.device("cuda"), **ALL_SETTINGS) is None


def test_partial_reset_set_state_and_pickle_match_cpu_engine():
    game, host_game = (
        make_gpu_game(100, **ALL_SETTINGS),
        make_batch("footsies", 100, 0, **ALL_SETTINGS),
    )
    assert compare_games(game, host_game, 50) is None
    state, mask = host_game.get_state(), np.arange(100) % 3 == 0
    assert compare_steps(game.reset(mask, seed=5), host_game.reset(mask, seed=5)) is None
    assert compare_steps(game.set_state(state), host_game.set_state(state)) is None
    copy, host_copy = pickle.loads(pickle.dumps((game, host_game)))
    assert compare_games(copy, host_copy, 50) is None


@pytest.mark.parametrize("opponent_name", ["random", "noop", "back", "cpu"])
def test_graph_replay_matches_eager_steps(opponent_name, forbid_synchronization):
    game = make_gpu_game(1000, **ALL_SETTINGS)
    step = game.reset()
    players = [
        GAMES["footsies"].device_opponents[name](game.spec, 1000, game.device)
        for name in ("cpu", opponent_name)
    ]
    tensors = [tensor for owner in (game, *players) for tensor in owner.get_state_tensors()]
    initial_values = [tensor.clone() for tensor in tensors]

    def play_step():
        actions = [
            player.act(step.observations[:, seat], step.game_over)
            for seat, player in enumerate(players)
        ]
        game.step(torch.stack(actions).T)

    def play_from_start(function):
        for tensor, value in zip(tensors, initial_values, strict=True):
            tensor.copy_(value)
        torch.cuda.manual_seed(0)
        forbid_synchronization()
        for _ in range(200):
            function()
        forbid_synchronization(False)
        return [tensor.clone() for tensor in tensors]

    expected = play_from_start(play_step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        play_step()
    actual = play_from_start(graph.replay)
    assert all(torch.equal(*pair) for pair in zip(actual, expected, strict=True))
    assert step.events["attacks"].any()


def test_step_uses_current_stream_of_another_thread():
    game, host_game = make_gpu_game(100), make_batch("footsies", 100)
    step = game.reset()
    host_game.reset()
    actions = torch.zeros(100, 2, dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()

    def play_step():
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)  # a kernel on another stream would overtake the fill
            game.step(actions.fill_(2))

    thread = threading.Thread(target=play_step)
    thread.start()
    thread.join()
    torch.cuda.synchronize()
    assert compare_steps(step, host_game.step(np.full((100, 2), 2))) is None


def test_cpu_opponent_matches_host_function():
    game = make_gpu_game(20, max_t=100)
    step = game.reset()
    player = GAMES["footsies"].device_opponents["cpu"](game.spec, 20, game.device)
    cursors, plans = np.zeros((20, 2), np.int64), flatten_plans(4)
    for step_index in range(300):
        torch.cuda.manual_seed(step_index)
        samples = torch.rand(20, 2, dtype=torch.float64, device="cuda").cpu().numpy()
        torch.cuda.manual_seed(step_index)
        actions = player.act(step.observations[:, 1], step.game_over)
        cursors[step.game_over.cpu().numpy()] = 0
        observations = step.observations[:, 1].contiguous().cpu().numpy()
        assert (
            actions.tolist() == _advance_all_plans(observations, cursors, samples, *plans).tolist()
        )
        game.step(torch.stack([torch.randint_like(actions, 6), actions], dim=1))


def test_make_returns_device_tensors_without_synchronization(forbid_synchronization):
    config = {"num_envs": 65536, "max_t": 3, "return_fight_state_in_infos": True}
    env, host_env = make(config, device="cuda", tensor_type="torch"), make(config)
    env.reset()
    host_env.reset()
    actions = torch.randint(6, (4, 2, 65536), dtype=torch.int32, device="cuda")
    forbid_synchronization()
    transitions = [env.step({"p1": p1, "p2": p2}) for p1, p2 in actions]
    forbid_synchronization(False)
    for (*values, infos), (p1, p2) in zip(transitions, actions.cpu().numpy(), strict=True):
        *expected_values, expected_infos = host_env.step({"p1": p1, "p2": p2})
        for actual, expected in zip(
            (*values, infos["p2"]), (*expected_values, expected_infos["p2"]), strict=True
        ):
            assert actual.keys() == expected.keys()
            for key, tensor in actual.items():
                assert tensor.is_cuda
                assert np.array_equal(tensor.cpu().numpy(), expected[key])


@pytest.mark.parametrize("invalid_action", [-1, 6, 2**32])
def test_out_of_range_action_in_graph_is_reported(invalid_action):
    game = make_gpu_game(100)
    step = game.reset()
    initial_observations = step.observations.clone()
    actions = torch.ones(100, 2, dtype=torch.int64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        game.step(actions)
    actions[70, 1] = invalid_action
    graph.replay()
    is_unchanged = (step.observations == initial_observations).flatten(1).all(1)
    assert is_unchanged.nonzero().tolist() == [[70]]
    with pytest.raises(InputError, match="env 70 an action outside the action space"):
        game.step(actions)


def test_wrong_devices_are_rejected():
    game = make_gpu_game(4)
    game.reset()
    with pytest.raises(InputError, match=r"on cuda:0, not .* on cpu"):
        game.step(torch.zeros(4, 2, dtype=torch.int64))
    with pytest.raises(InputError, match="does not exist"):
        make_device_batch("footsies", 4, 0, f"cuda:{torch.cuda.device_count()}")
    with pytest.raises(InputError, match='render_mode="human" needs device="cpu"'):
        make(device="cuda", tensor_type="torch", render_mode="human")


def test_batch_larger_than_memory_is_rejected():
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + 2**28
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(limit / total)  # this process's allocator only
    try:
        with pytest.raises(InputError, match=r"1,000,000 envs do not fit .* Lower num_envs"):
            make_gpu_game(1_000_000)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
