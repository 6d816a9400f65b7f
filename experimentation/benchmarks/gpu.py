"""The device env, and training and matches on it, on one GPU."""

import argparse
import contextlib
from typing import Any

import torch

from components.config.run import RunConfig
from components.cuda_graphs import capture_graph
from components.matches import play_matches
from components.module_repository import ModuleRepository
from experimentation.benchmarks.baselines.builders import load_pure_self_play, open_trainer
from experimentation.benchmarks.baselines.plain_loop import PlainLoop
from experimentation.benchmarks.launch import watch_training_run
from experimentation.benchmarks.timing import (
    Iterate,
    Rows,
    compare_speeds,
    measure_interleaved,
    wrap_with_count,
)
from experimentation.config import load_settings
from experimentation.training.batch_size import fit_batch_size
from footsiesgym import make, make_batch
from footsiesgym.device.validation import resolve_device

TITLE = "On one GPU, in env steps/s unless stated. Each ratio is to the first row of its group"
ENV_COUNT = 65_536
STEPS_PER_CALL = 128
# Overrides of the default recipe, at the default batch size.
VARIANTS = {
    "default recipe": [],
    "LSTM": ["model=lstm"],
    "league": ["self_play=league"],
    "best response": ["self_play=matchups", "self_play.opponents={champion:1}"],
}


def measure(options: argparse.Namespace) -> Rows:
    """Return rows for the env, the plain loop, the training variants, matches and start-up."""
    device = resolve_device("cuda")
    print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}\n", flush=True)
    timing = (1, 0.0) if options.quick else (5, 0.5)
    hidden = f"model.hidden=[{options.hidden},{options.hidden}]"
    shared = [hidden, "resources.device=cuda", "stop.minutes=1000"]
    variants = {name: _load_run(*shared, *overrides) for name, overrides in VARIANTS.items()}
    return [
        *_measure_env(device, timing),
        *_measure_against_plain_loop(options, timing),
        *_measure_runs(variants, timing),
        *_measure_matches(1000 if options.quick else 50_000),
        _measure_launch(shared),
    ]


def _measure_env(device: torch.device, timing: tuple[int, float]) -> Rows:
    """Time steps with random actions, including observations and resets."""
    device_options: Any = {"device": "cuda", "tensor_type": "torch"}
    batch = make_batch("footsies", ENV_COUNT, 0, **device_options)
    env = make(num_envs=ENV_COUNT, **device_options)
    batch.reset()
    env.reset()
    actions = torch.randint(6, (STEPS_PER_CALL, ENV_COUNT, 2), device=device).unbind()
    action_dicts = [{"p1": pair[:, 0], "p2": pair[:, 1]} for pair in actions]

    def step_batch() -> None:
        for pair in actions:
            batch.step(pair)

    def step_env() -> None:
        for action_dict in action_dicts:
            env.step(action_dict)

    functions = {
        "make_batch": step_batch,
        "make_batch in a CUDA graph": capture_graph(step_batch, device),
        "make": step_env,
    }
    iterators = {
        f"{ENV_COUNT:,} envs, {name}": _synchronize(
            wrap_with_count(function, STEPS_PER_CALL * ENV_COUNT)
        )
        for name, function in functions.items()
    }
    return _compare_cases(iterators, timing)


def _measure_against_plain_loop(options: argparse.Namespace, timing: tuple[int, float]) -> Rows:
    """Compare with `PlainLoop` on the same env, network, batch size and precision."""
    run = fit_batch_size(
        load_pure_self_play(options, "resources.device=cuda", "model.precision=bf16"), ()
    )
    name = f"self-play, {run.algorithm.games:,} envs"
    with open_trainer(run) as iterate:
        plain_loop = _synchronize(PlainLoop(run, "cuda").iterate)
        return _compare_cases(
            {f"{name}, plain loop": plain_loop, f"{name}, footsiesgym": iterate}, timing
        )


def _measure_runs(runs: dict[str, RunConfig], timing: tuple[int, float]) -> Rows:
    with contextlib.ExitStack() as stack:
        iterators = {name: stack.enter_context(open_trainer(run)) for name, run in runs.items()}
        return _compare_cases(iterators, timing)


def _measure_matches(episode_count: int) -> Rows:
    pairing = ModuleRepository().get("champion"), ModuleRepository().get("champion@3")

    def create_case(device: str) -> Iterate:
        return wrap_with_count(
            lambda: play_matches([pairing], episode_count, device=device), episode_count
        )

    iterators = {
        f"a match on {device}, in games": create_case(device) for device in ("cpu", "cuda")
    }
    return _compare_cases(iterators, (1, 0.0), warm_up_count=0)


def _measure_launch(overrides: list[str]) -> dict[str, Any]:
    """Time a start-up. The preceding runs have filled the caches."""
    seconds, _ = watch_training_run([*overrides, "stop.minutes=0.01", "logging.final_games=0"])
    return {"case": "seconds from launch to the first iteration", "figure": seconds, "ratio": 1}


def _load_run(*overrides: str) -> RunConfig:
    return fit_batch_size(load_settings(overrides), ())


def _synchronize(iterate: Iterate) -> Iterate:
    def iterate_and_wait() -> int:
        step_count = iterate()
        torch.cuda.synchronize()
        return step_count

    return iterate_and_wait


def _compare_cases(
    iterators: dict[str, Iterate], timing: tuple[int, float], warm_up_count: int = 30
) -> Rows:
    for iterate in [*iterators.values()] * warm_up_count:
        iterate()
    return compare_speeds(measure_interleaved(iterators, *timing), "case", "figure")
