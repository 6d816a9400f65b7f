"""The device version of Footsies without a GPU: on CPU tensors, and compiled to PTX."""

import copy
import ctypes
import dataclasses
import functools
import json
import re
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from footsiesgym import InputError, OneSeatEnv, ResetNeededError, make, make_batch, make_opponent
from footsiesgym.device import compiler
from footsiesgym.device.arguments import pack_arguments
from footsiesgym.device.kernel import DeviceKernel
from footsiesgym.device.verification import compare_games, compare_steps, find_device_mismatch
from footsiesgym.footsies import device_game
from footsiesgym.registry import GAMES, has_device_version, make_device_batch
from testing.support.recordings import RECORDINGS

CPU = torch.device("cpu")
SETTINGS = {
    "default": {},
    "timeouts": {"max_t": 7},
    "no_delay": {"frame_skip": 1, "action_delay": 0},
    "long_delay": {"frame_skip": 6, "action_delay": 30},
    "charge": {"use_special_charge_action": True},
    "nine_actions": {"use_special_charge_action": True, "action_slots": 9},
    "guard_reward": {"win_reward_scaling_coeff": 1.7, "guard_break_reward": 0.3},
    "reward_budget": {"guard_break_reward": 0.1, "use_reward_budget": True},
    "varied_starts": {"varied_starts": 0.7, "max_t": 40},
}


def make_game_pair(env_count, **config):
    device_batch = make_device_batch("footsies", env_count, 0, CPU, **config)
    return device_batch, make_batch("footsies", env_count, 0, **config)


def make_device_opponent(name, game):
    return GAMES["footsies"].device_opponents[name](game.spec, game.num_games, CPU)


def assert_states_equal(game, other_game):
    state, expected = game.get_state(), other_game.get_state()
    assert state.keys() == expected.keys()
    assert [name for name in state if state[name].tobytes() != expected[name].tobytes()] == []


def assert_cpu_opponent_matches_host(**config):
    game, host_game = make_game_pair(30, max_t=100, **config)
    step, host_step = game.reset(), host_game.reset()
    player, host_player = make_device_opponent("cpu", game), make_opponent("cpu", game.spec)

    class TorchGenerator:
        def random(self, shape):
            return torch.rand(shape, dtype=torch.float64).numpy()

    host_player.rng = TorchGenerator()
    for step_index in range(250):
        torch.manual_seed(step_index)
        expected = host_player.act(host_step.observations[:, 1], host_step.game_over)
        torch.manual_seed(step_index)
        actions = player.act(step.observations[:, 1], step.game_over)
        assert actions.tolist() == expected.tolist()
        joint_actions = torch.stack([torch.randint_like(actions, 6), actions], dim=1)
        game.step(joint_actions)
        host_game.step(joint_actions.numpy())


@pytest.mark.parametrize("name", ["default", "additive", "budget", "charge"])
def test_steps_match_recordings(name):
    recorded = dict(np.load(RECORDINGS / f"steps-{name}.npz"))
    game = make_device_batch("footsies", 1, 0, CPU, **json.loads(str(recorded["config"])))
    step = game.reset()
    np.testing.assert_allclose(step.observations[0], recorded["first_observation"], atol=1e-4)
    actual = {"observations": [], "rewards": [], "terminated": [], "truncated": []}
    for actions in torch.from_numpy(recorded["actions"]).long():
        game.step(actions[None])
        observations = step.final_observations if step.game_over else step.observations
        values = observations[0], step.rewards[0], step.terminated[0, 0], step.truncated[0, 0]
        for series, value in zip(actual.values(), values, strict=True):
            series.append(value.numpy().copy())
    for field, series in actual.items():
        np.testing.assert_allclose(series, recorded[field], rtol=0, atol=1e-4, err_msg=field)


@pytest.mark.parametrize("name", SETTINGS)
def test_steps_and_state_are_bit_identical_to_host_engine(name):
    game, host_game = make_game_pair(131, **SETTINGS[name])
    assert compare_games(game, host_game, 400) is None
    assert_states_equal(game, host_game)


def test_partial_reset_and_reseeding_match_host_engine():
    game, host_game = make_game_pair(70, **SETTINGS["varied_starts"])
    assert compare_games(game, host_game, 30) is None
    mask = np.arange(70) % 3 == 0
    assert compare_steps(game.reset(mask), host_game.reset(mask)) is None
    step = game.reset(torch.from_numpy(~mask), seed=5)
    assert compare_steps(step, host_game.reset(~mask, seed=5)) is None
    assert_states_equal(game, host_game)


def test_game_over_can_be_passed_as_mask():
    game, host_game = make_game_pair(3, max_t=1, varied_starts=1)
    step, host_step = game.reset(), host_game.reset()
    actions = torch.ones(3, 2, dtype=torch.int64)
    for _ in range(3):
        game.step(actions, step.game_over)
        assert compare_steps(step, host_game.step(actions, host_step.game_over)) is None
    assert compare_steps(game.reset(step.game_over), host_game.reset(host_step.game_over)) is None


def test_saved_states_are_interchangeable_and_validated():
    game, host_game = make_game_pair(70, **SETTINGS["varied_starts"])
    assert compare_games(game, host_game, 30) is None
    restored, host_restored = make_game_pair(70, **SETTINGS["varied_starts"])
    step = restored.set_state(host_game.get_state())
    assert compare_steps(step, host_restored.set_state(game.get_state())) is None
    assert_states_equal(copy.deepcopy(restored), host_game)
    assert restored.draw(69).tobytes() == host_restored.draw(69).tobytes()

    corrupt = game.get_state()
    corrupt["fights"]["p1"]["move"][0, 0] = 99
    with pytest.raises(InputError, match="was modified"):
        game.set_state(corrupt)
    with pytest.raises(InputError, match=r"incompatible batch.*num_games \(3\)"):
        make_game_pair(3)[0].set_state(host_game.get_state())
    assert_states_equal(game, host_game)


def test_state_tensors_restore_game_and_player():
    game = make_device_batch("footsies", 70, 0, CPU, **SETTINGS["varied_starts"])
    step, player = game.reset(), make_device_opponent("cpu", game)
    tensors = game.get_state_tensors() + player.get_state_tensors()
    pointers = [tensor.data_ptr() for tensor in tensors]

    def play_steps():
        torch.manual_seed(0)
        for _ in range(50):
            actions = player.act(step.observations[:, 0], step.game_over)
            assert game.step(actions[:, None].expand(-1, 2)) is step
        return [tensor.clone() for tensor in tensors]

    snapshot, observations = play_steps(), step.observations.clone()
    expected = play_steps()
    for tensor, saved in zip(tensors, snapshot, strict=True):
        tensor.copy_(saved)
    assert torch.equal(step.observations, observations)
    assert all(torch.equal(*pair) for pair in zip(play_steps(), expected, strict=True))
    assert [tensor.data_ptr() for tensor in tensors] == pointers


@pytest.mark.parametrize("invalid_action", [-1, 6, 2**32])
def test_out_of_range_action_skips_env_and_fails_next_call(invalid_action):
    game, host_game = make_game_pair(5)
    game.reset()
    host_game.reset()
    actions, is_invalid = torch.ones(5, 2, dtype=torch.int64), torch.arange(5) == 3
    actions[3, 1] = invalid_action
    assert compare_steps(game.step(actions), host_game.step(actions, is_invalid.numpy())) is None
    with pytest.raises(InputError, match=r"env 3 an action outside .* Use 0 to 5"):
        game.step(actions)
    assert_states_equal(game, host_game)
    game.step(actions, idle=is_invalid)  # the actions of an idle env are ignored
    game.check_actions()


def test_invalid_tensors_are_rejected():
    game, actions = make_game_pair(4)[0], torch.zeros(4, 2, dtype=torch.int64)
    with pytest.raises(ResetNeededError):
        game.step(actions)
    step = game.reset()
    for invalid in (actions[:3], actions.int(), actions.numpy(), actions.to("meta")):
        with pytest.raises(InputError, match=r"actions must be .*int64 .* \(4, 2\) on cpu, not"):
            game.step(invalid)
    with pytest.raises(InputError, match="idle must be"):
        game.step(actions, torch.zeros(4))
    with pytest.raises(InputError, match="games must be"):
        game.reset(torch.ones(5, dtype=torch.bool))
    with pytest.raises(InputError, match="observations must be"):
        make_device_opponent("cpu", game).act(step.observations[:, 0, :5], step.game_over)


@pytest.mark.parametrize("config", [{}, {"frame_skip": 1, "action_slots": 9}])
def test_cpu_opponent_matches_host_player(config):
    assert_cpu_opponent_matches_host(**config)


def test_other_opponents_match_host_players():
    game = make_game_pair(6000, use_special_charge_action=True)[0]
    step = game.reset()
    assert GAMES["footsies"].device_opponents.keys() == GAMES["footsies"].opponents.keys()
    torch.manual_seed(0)
    for name in ("random", "noop", "back"):
        actions = make_device_opponent(name, game).act(step.observations[:, 0], step.game_over)
        expected = make_opponent(name, game.spec, 0).act(None, step.game_over.numpy())
        assert actions.dtype == torch.int64
        np.testing.assert_allclose(actions.bincount(), np.bincount(expected), rtol=0.15)


def test_step_and_opponents_read_no_tensor_values():
    operations = set()

    class OperationRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    game, actions = make_game_pair(4)[0], torch.zeros(4, 2, dtype=torch.int64)
    step = game.reset()
    observations = step.observations[:, 0]
    players = [make_device_opponent(name, game) for name in GAMES["footsies"].device_opponents]
    with OperationRecorder():
        game.step(actions)
        for player in players:
            player.act(observations, step.game_over)
    assert operations - {"detach"} == {"empty", "full", "randint", "uniform_"}


def test_find_device_mismatch_describes_first_difference(monkeypatch):
    assert find_device_mismatch("footsies", CPU) is None
    pack_rules = device_game.pack_rules
    monkeypatch.setattr(
        device_game,
        "pack_rules",
        lambda config: pack_rules(dataclasses.replace(config, win_reward_scaling_coeff=1.0000001)),
    )
    assert re.fullmatch(
        r"At step \d+, rewards\[\d+, 0\] is -?1.0000001 on the device, but -?1.0 on the host.",
        find_device_mismatch("footsies", CPU),
    )


def create_kernels():
    game = make_game_pair(1)[0]
    return game._step_kernel, game._reset_kernel, make_device_opponent("cpu", game)._kernel


def test_kernels_compile_to_ptx_without_fused_multiply_add():
    for kernel in create_kernels():
        ptx = compiler.compile_ptx(kernel.kernel, kernel.signature)
        arithmetic = set(re.findall(r"\b(?:fma|mad|mul|add|sub)\.[\w.]*f(?:32|64)", ptx))
        # The assembler may fuse any multiplication that lacks an explicit rounding mode.
        assert "mul.rn.f64" in arithmetic
        assert all(re.fullmatch(r"(mul|add|sub)\.rn\.f\d+", name) for name in arithmetic)
        assert ".func" not in ptx
        assert len(re.findall(r"\b(?:ld|st)\.[\w.]*[usb]8\b", ptx)) < 20  # only the bool arrays
        for compute_capability in [(9, 0), (12, 0)]:
            assert compiler.assemble_cubin(ptx, compute_capability).startswith(b"\x7fELF")


LIBDEVICE_INTRINSICS = {
    "fmaxf": "maxnum.f32",
    "fminf": "minnum.f32",
    "fabsf": "fabs.f32",
    "fmax": "maxnum.f64",
    "fmin": "minnum.f64",
}
EMULATION_SUPPORT = """
@thread_index = global i32 0
define i32 @is_nan(float %value) {
  %flag = fcmp uno float %value, %value
  %result = zext i1 %flag to i32
  ret i32 %result
}
"""


@functools.cache
def compile_nvvm_ir_for_host(kernel, signature):
    """Return an execution engine for the CUDA compiler's IR, with one thread per block."""
    source = compiler.load_llvm_ir(kernel, signature)
    for pattern, replacement in {
        r"(?m)^(target |!|declare i32 @__nv_isnanf).*$|ptx_kernel ": "",
        r'call i32 asm .*%ctaid\.x;", "=r"\(\).*': "load i32, ptr @thread_index",
        r'call i32 asm .*%ntid\.x;", "=r"\(\).*': "add i32 0, 1",
        r'call i32 asm .*%tid\.x;", "=r"\(\).*': "add i32 0, 0",
        "@__nv_isnanf": "@is_nan",
        r"@__nv_(\w+)": lambda match: f"@llvm.{LIBDEVICE_INTRINSICS[match[1]]}",
    }.items():
        source = re.sub(pattern, replacement, source)
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source + EMULATION_SUPPORT), machine)
    engine.finalize_object()
    return engine


def launch_nvvm_ir_on_host(self, *inputs):
    engine = compile_nvvm_ir_for_host(self.kernel, self.signature)
    words = [*map(ctypes.c_int64, [self._count, *pack_arguments((inputs, self._buffers))])]
    entry = ctypes.CFUNCTYPE(None)(engine.get_function_address(compiler.ENTRY_NAME))
    thread_index = ctypes.c_int32.from_address(engine.get_global_value_address("thread_index"))
    for index in range(self._count + 1):  # a grid may have more threads than there are envs
        thread_index.value = index
        entry(*words)


def test_cuda_compiler_output_matches_host_engine_when_run_on_cpu(monkeypatch):
    """Covers that compiler's integer conversions, and the parameter layout of a launch."""
    monkeypatch.setattr(DeviceKernel, "launch", launch_nvvm_ir_on_host)
    config = SETTINGS["nine_actions"] | SETTINGS["reward_budget"] | SETTINGS["varied_starts"]
    for settings in (config, SETTINGS["no_delay"]):
        game, host_game = make_game_pair(70, **settings)
        assert compare_games(game, host_game, 200) is None
        assert_states_equal(game, host_game)
    assert_cpu_opponent_matches_host()


def test_cache_is_keyed_by_source_and_architecture(tmp_path, monkeypatch):
    kernel = create_kernels()[-1]
    monkeypatch.setattr(kernel.kernel._cache, "_cache_path", str(tmp_path))
    function, versions = kernel.kernel.py_func, iter("123")
    monkeypatch.setattr(compiler, "compile_ptx", compiler.load_llvm_ir)
    monkeypatch.setattr(compiler, "_compile_llvm_ir", lambda *arguments: next(versions))
    monkeypatch.setattr(compiler, "assemble_cubin", lambda ptx, target: f"{ptx} {target}".encode())
    load_cubin = functools.partial(compiler.load_cubin, kernel.kernel, kernel.signature)
    assert [load_cubin((9, 0)), load_cubin((8, 0))] == [b"1 (9, 0)", b"1 (8, 0)"]

    assert re.fullmatch(r"advance_plan_rows_[0-9a-f]{12}", function.__qualname__)
    monkeypatch.setattr(function, "__qualname__", "advance_plan_rows_edited")
    assert load_cubin((9, 0)) == b"2 (9, 0)"
    monkeypatch.setattr(compiler, "assemble_cubin", None)
    assert load_cubin((9, 0)) == b"2 (9, 0)"


@pytest.mark.parametrize("uses_device_code", [False, True])
def test_make_with_tensors_matches_make_with_arrays(uses_device_code):
    config = {"num_envs": 1, "max_t": 30, "return_fight_state_in_infos": True}
    env, host_env = make(config, num_envs=20, tensor_type="torch"), make(config, num_envs=20)
    if uses_device_code:
        env.game = make_device_batch("footsies", 20, 0, CPU, max_t=30)
    assert np.array_equal(env.reset()[0]["p2"], host_env.reset()[0]["p2"])
    actions = torch.randint(6, (70, 2, 20), dtype=torch.int32)
    transitions = [env.step({"p1": p1, "p2": p2}) for p1, p2 in actions]
    for (*values, infos), (p1, p2) in zip(transitions, actions.numpy(), strict=True):
        *expected_values, expected_infos = host_env.step({"p1": p1, "p2": p2})
        for actual, expected in zip(
            (*values, *infos.values()), (*expected_values, *expected_infos.values()), strict=True
        ):
            assert actual.keys() == expected.keys()
            assert all(np.array_equal(actual[key].numpy(), expected[key]) for key in actual)
    with pytest.raises(InputError, match="one action for each"):
        env.step({"p1": actions[0, 0]})
    with pytest.raises(InputError, match=r"actions\['p2'\] must be"):
        env.step({"p1": actions[0, 0], "p2": torch.zeros(20)})


@pytest.mark.parametrize("name", ["footsies", "crossy_road"])
def test_make_batch_on_cpu_shares_memory_with_host_engine(name):
    game, host_game = make_batch(name, 3, 0, tensor_type="torch"), make_batch(name, 3, 0)
    assert compare_games(game, host_game, 30) is None
    step = game.reset()
    assert np.shares_memory(step.rewards.numpy(), game._game.reset().rewards)


def test_game_keeps_its_own_device_setting(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class CustomConfig:
        device: str = "keyboard"

    configs = []

    def build(config, num_games, seed):
        configs.append(config)
        return make_batch("footsies")

    entry = dataclasses.replace(GAMES["footsies"], config=CustomConfig, build=build)
    monkeypatch.setitem(GAMES, "custom", entry)
    make_batch("custom", device="gamepad")
    assert configs == [CustomConfig("gamepad")]
    with pytest.raises(InputError, match="Unknown key 'tensor_type'"):
        OneSeatEnv("footsies", tensor_type="torch")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "cuda", "tensor_type": "numpy"}, 'Set tensor_type="torch"'),
        ({"device": "cuda"}, "torch finds no usable one"),
        ({"device": torch.device("cuda", 1)}, "torch finds no usable one"),
        ({"device": "cuda:x"}, "device must be"),
        ({"device": "mps"}, "device must be"),
        ({"tensor_type": "jax"}, "tensor_type must be 'numpy' or 'torch'"),
        ({"device": "cuda", "backend": "server"}, "only in this process"),
        ({"device": "cuda", "headless": False}, "without a window"),
    ],
)
@pytest.mark.parametrize("function", [make, functools.partial(make_batch, "footsies")])
def test_invalid_options_are_rejected(function, arguments, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=message):
        function(**{"tensor_type": "torch"} | arguments)


def test_missing_requirements_are_reported(monkeypatch):
    with pytest.raises(InputError, match="polyterra has no version for a GPU"):
        make_batch("polyterra", device="cuda", tensor_type="torch")
    with pytest.raises(InputError, match="With rllib=True"):
        make(rllib=True, tensor_type="torch")

    def raise_out_of_memory(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(device_game.DeviceFootsies, "_allocate_zeros", raise_out_of_memory)
    with pytest.raises(InputError, match=r"1,000 envs do not fit .* Lower num_envs"):
        make_device_batch("footsies", 1000, 0, CPU)

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    monkeypatch.setitem(sys.modules, "numba_cuda_mlir", None)
    with pytest.raises(InputError, match=r"needs numba-cuda-mlir. Run pip install '.\[cuda\]'"):
        make(device="cuda:0", tensor_type="torch")


def test_has_device_version_depends_on_game_and_backend():
    assert has_device_version("footsies", varied_starts=0.5, threads=2)
    assert not has_device_version("footsies", backend="server")
    assert not has_device_version("footsies", headless=False)
    assert not has_device_version("crossy_road")


def test_numpy_interfaces_import_no_torch():
    program = (
        "import sys, footsiesgym; from footsiesgym.registry import has_device_version;"
        "has_device_version('footsies'); footsiesgym.make(device='cpu').reset();"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
