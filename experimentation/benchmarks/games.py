"""Footsies through each env interface, compared with a plain copy of the observations."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import footsiesgym
from experimentation.benchmarks.timing import Rows, allocate_copy_target

TITLE = "Footsies on one core, with random actions, observations and resets"
Stepper = Callable[[], Any]
REPEAT_SECONDS = 0.02


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each interface and env count."""
    cases: list[tuple[str, Callable[[int], Stepper], int]] = [
        *(
            ("make_batch", create_batch_stepper, env_count)
            for env_count in (1, 64, 1000, 1024, 16_384)
        ),
        ("PettingZoo", create_parallel_stepper, 1),
        ("PettingZoo", create_parallel_stepper, 1000),
        ("RLlib MultiAgentEnv", _create_rllib_stepper, 1),
        ("Gymnasium against cpu", _create_gymnasium_stepper, 1),
        ("Gymnasium against cpu", _create_vector_stepper, 1000),
    ]
    repeats = 1 if options.quick else 75
    return [
        {"interface": name, **_time_stepper(create(env_count), env_count, repeats)}
        for name, create, env_count in cases
    ]


def _time_stepper(step: Stepper, env_count: int, repeats: int) -> dict[str, float]:
    """Interleave steps and copies, so that machine drift cancels in their ratio."""
    source = footsiesgym.make_batch("footsies", env_count).reset().observations
    target = allocate_copy_target(np.asarray(source))

    def copy() -> None:
        np.copyto(target, source)  # type: ignore[arg-type]

    for _ in range(10 * repeats):  # desynchronize the envs' episodes
        step()
    call_count = max(1, int(REPEAT_SECONDS / _time_call(step, 10)))
    timings = [(_time_call(step, call_count), _time_call(copy, call_count)) for _ in range(repeats)]
    seconds = statistics.median(step_time for step_time, _ in timings)
    return {
        "games": env_count,
        "steps/s": env_count / seconds,
        "µs a call": 1e6 * seconds,
        "copies": statistics.median(step_time / copy_time for step_time, copy_time in timings),
    }


def _time_call(function: Stepper, call_count: int) -> float:
    start = time.perf_counter()
    for _ in range(call_count):
        function()
    return (time.perf_counter() - start) / call_count


def _sample_actions(env_count: int) -> np.ndarray:
    """Return [step, env, seat]. The step count is prime, so no episode length divides it."""
    return np.random.default_rng(0).integers(
        6, size=(9973 if env_count < 100 else 251, env_count, 2)
    )


def create_batch_stepper(env_count: int, **config: Any) -> Stepper:
    """Return a function that steps a `make_batch` env with random actions."""
    env = footsiesgym.make_batch("footsies", env_count, **config)
    env.reset()
    actions = itertools.cycle(list(_sample_actions(env_count)))
    return lambda: env.step(next(actions))


def create_parallel_stepper(env_count: int, **config: Any) -> Stepper:
    """Return a function that steps a PettingZoo env with random actions, and resets it."""
    env = footsiesgym.make({"num_envs": env_count, **config})
    env.reset()
    sampled = _sample_actions(env_count)
    pairs = sampled[:, 0].tolist() if env_count == 1 else sampled.mT.copy()
    actions = itertools.cycle([{"p1": p1, "p2": p2} for p1, p2 in pairs])

    def step() -> None:
        env.step(next(actions))
        if not env.agents:
            env.reset()

    return step


def _create_rllib_stepper(env_count: int) -> Stepper:
    env = footsiesgym.make(rllib=True)
    env.reset()
    actions = itertools.cycle([{"p1": a, "p2": b} for a, b in _sample_actions(1)[:, 0].tolist()])

    def step() -> None:
        _, _, terminateds, truncateds, _ = env.step(next(actions))
        if terminateds["__all__"] or truncateds["__all__"]:
            env.reset()

    return step


def _create_gymnasium_stepper(env_count: int) -> Stepper:
    env = gymnasium.make("Footsies-v0")
    env.reset(seed=0)
    actions = itertools.cycle(_sample_actions(1)[:, 0, 0].tolist())

    def step() -> None:
        _, _, terminated, truncated, _ = env.step(next(actions))
        if terminated or truncated:
            env.reset()

    return step


def _create_vector_stepper(env_count: int) -> Stepper:
    env = gymnasium.make_vec("Footsies-v0", env_count)
    env.reset(seed=0)
    actions = itertools.cycle(list(_sample_actions(env_count)[..., 0].copy()))
    return lambda: env.step(next(actions))
