"""Training and matches on a CUDA GPU. `make test-gpu` runs these."""

import logging

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from components import cuda_graphs
from components.learning.checkpoints import load_latest_checkpoint
from components.matches import play_matches
from components.module_repository import ModuleRepository
from components.storage.run_directory import RunDirectory
from experimentation import evaluate, train
from experimentation.config import load_settings
from experimentation.parsing.config_files import read_config
from models.agent import ScriptedAgent
from testing.support.helpers import (
    ONE_THREAD,
    build_algorithm,
    create_small_config,
    run_command,
    train_until_done,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
ON_GPU = "resources.device=cuda", "model.precision=bf16", "model.hidden=[128,128]"
SMALL_BATCH = "algorithm.games=512", "algorithm.minibatch=2048"
HOST_OVERRIDES = {
    "mlp": ["algorithm=appo"],
    "lstm": ["algorithm=appo", "model=lstm"],
    "scorer": ["env=polyterra", "env.map_size=8"],
    "cnn": ["env=unity", "env.env_id=StandInLantern", "algorithm.games=2"],
    "box": ["env=unity", "env.env_id=StandInGlide", "algorithm.games=2"],
}
DEVICE_OVERRIDES = {
    "self-play": [],
    "league": [
        "self_play=league",
        "self_play.freeze_steps=50000",
        "self_play.exploiter_steps=200000",
    ],
    "sparring": ["self_play=sparring", "self_play.exploiter_steps=200000"],
    "best response": ["self_play=matchups", "self_play.opponents={champion:1,cpu:1}"],
    "lstm pool": ["model=lstm", "self_play=pfsp", "self_play.freeze_steps=50000"],
}


def get_graph_modes(algorithm):
    (iteration,) = algorithm.learner_group.foreach_learner(lambda learner: learner.device_iteration)
    runners = iteration.get().rollout, *iteration.get().update_runners
    return iteration.get(), {runner.mode for runner in runners}


def count_wins_against_random(agent):
    return play_matches([(agent, ScriptedAgent("random", agent.spec))], 500, 0)[0].tally.wins


@pytest.mark.parametrize("setup", DEVICE_OVERRIDES)
def test_device_iteration_is_a_compiled_graph_without_synchronization(setup):
    run = load_settings([*ON_GPU, *SMALL_BATCH, "env.max_t=100", *DEVICE_OVERRIDES[setup]])
    with build_algorithm(run) as algorithm:
        initial = algorithm.snapshot("initial").identity
        results = [algorithm.train() for _ in range(60)]
        iteration, modes = get_graph_modes(algorithm)
        assert modes == {"compiled graph"}
        with cuda_graphs.forbid_synchronization():
            iteration.enqueue()
        assert algorithm.snapshot("trained").identity != initial
    # A batch's first ratios are 1 only if the learner's inputs equal the rollout's.
    assert all(0 < result["learners"]["focal_policy"]["kl"] < 0.05 for result in results)
    assert sum(result["env_runners"]["rounds"]["count"] for result in results[4:]) > 5000


@pytest.mark.parametrize("model", ["mlp", "lstm"])
def test_device_training_learns_in_bf16_and_agent_plays_on_cpu(model):
    run = create_small_config(f"model={model}", *SMALL_BATCH, *ON_GPU, "stop.env_steps=3000000")
    assert count_wins_against_random(train_until_done(run)[0]) > 425


def test_device_training_is_reproducible():
    run = create_small_config(*SMALL_BATCH, *ON_GPU, "stop.env_steps=200000")
    assert train_until_done(run)[0].identity == train_until_done(run)[0].identity


def test_graph_runner_falls_back_to_eager_when_a_function_synchronizes(caplog):
    class Counter:
        total = torch.zeros((), device="cuda")

        def run(self, compiler):
            self.total += 1 + self.total.item()

        def get_state_tensors(self):
            return [self.total]

        def get_outputs(self):
            return {}

    runner = cuda_graphs.GraphRunner("counting", Counter(), torch.device("cuda"))
    with caplog.at_level(logging.WARNING):
        runner.capture()
    runner()
    assert (runner.mode, Counter.total.item()) == ("eager", 1)
    assert "synchronizing" in caplog.text
    assert torch.rand(100, device="cuda").std() > 0


def test_train_command_selects_gpu_and_batch_size_and_resumes_on_cpu(results_directory, capsys):
    command = "--experiment-name", "run", "logging.final_games=0"
    assert run_command(train.main, *command, "stop.env_steps=33000000") == 0
    assert "also runs the game" in capsys.readouterr().out
    directory = RunDirectory(results_directory / "run")
    assert read_config(directory.config_file)["algorithm"]["games"] == 1024
    assert count_wins_against_random(ModuleRepository().get("run")) > 425
    assert run_command(train.main, *command, "stop.env_steps=33100000", "resources.device=cpu") == 0
    assert load_latest_checkpoint(directory).counters.env_steps >= 33_100_000


def test_train_command_rejects_batch_that_exceeds_gpu_memory(results_directory, capsys):
    overrides = "algorithm.games=300000", "algorithm.minibatch=20000000", "model.hidden=[8192]"
    torch.cuda.set_per_process_memory_fraction(0.1)  # other tests share the GPU
    try:
        assert run_command(train.main, "--experiment-name", "run", *overrides) == 2
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "too little free memory for algorithm.games=300000" in capsys.readouterr().err
    assert not RunDirectory(results_directory / "run").config_file.exists()


@pytest.mark.parametrize("setup", HOST_OVERRIDES)
def test_host_env_update_on_gpu_matches_cpu(setup):
    overrides = (
        "algorithm.games=16",
        "algorithm.steps=32",
        "algorithm.epochs=2",
        "model.precision=fp32",
    )
    cpu_run, gpu_run = (
        load_settings(
            [*overrides, *ONE_THREAD, *HOST_OVERRIDES[setup], f"resources.device={device}"]
        )
        for device in ("cpu", "cuda")
    )
    with build_algorithm(cpu_run) as cpu, build_algorithm(gpu_run) as gpu:
        gpu.train()  # so that the optimizer has a state, and episodes are in progress
        cpu.learners.import_tensors(gpu.learners.export_tensors())
        fragments = gpu.env_runner.sample()
        assert fragments[0].columns["actions"].is_cuda
        expected, actual = (algorithm.learners.update(fragments, 0, 1) for algorithm in (cpu, gpu))
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-5)
        assert expected["grad_norm"] > 0
        torch.testing.assert_close(
            gpu.learners.export_tensors(), cpu.learners.export_tensors(), rtol=1e-3, atol=1e-4
        )


def test_host_env_league_makes_one_transfer_each_way_per_step():
    class TransferLog(TorchDispatchMode):
        directions = []  # noqa: RUF012

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            tensors = [value for value in (result, *args) if isinstance(value, torch.Tensor)]
            if any(t.is_cuda for t in tensors) and any(t.is_cpu and t.ndim for t in tensors):
                self.directions.append("to device" if result.is_cuda else "to host")
            return result

    steps, policy_count = 64, 3
    overrides = (
        "env=tee_arena",
        "self_play=league",
        f"algorithm.steps={steps}",
        "algorithm.games=64",
    )
    with build_algorithm(load_settings([*overrides, "resources.device=cuda"])) as algorithm:
        algorithm.train()
        with TransferLog():
            algorithm.env_runner.sample()
    assert TransferLog.directions.count("to host") == steps
    # Each fragment also has one at its start and one at its end, and truncations may have one.
    assert TransferLog.directions.count("to device") - steps - 2 * policy_count in (0, 1)


def test_device_matches_agree_with_host_matches(capsys):
    champion, *opponents = map(ModuleRepository().get, ("champion", "champion@2", "cpu", "random"))
    pairings = [(champion, opponent) for opponent in opponents]
    on_host = play_matches(pairings, 2000, 0)
    on_device = play_matches(pairings, 50_000, 0, device="cuda")
    for expected, actual in zip(on_host, on_device, strict=True):
        assert actual.tally.games == 50_000
        assert actual.tally.points / 50_000 == pytest.approx(expected.tally.points / 2000, abs=0.04)
    assert run_command(evaluate.main, "champion", "--device", "cuda", "--games", 100) == 0
    assert "Playing 400 of 400 games" in capsys.readouterr().out
