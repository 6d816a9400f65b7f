"""Chooses the batch size of a new run whose envs are on the GPU."""

import dataclasses
import math
from collections.abc import Collection

import torch

from components.config.run import MAX_BATCH_STEPS, RunConfig
from components.distributed.resources import supports_device_env
from footsiesgym.batch import MAX_ENV_COUNT
from footsiesgym.device.validation import resolve_device
from footsiesgym.errors import InputError

BATCH_KEYS = ("algorithm.games", "algorithm.steps", "algorithm.minibatch")
# These count env steps, but were tuned as iteration counts.
INTERVAL_KEYS = ("freeze_steps", "exploiter_steps")
ENVS_PER_MULTIPROCESSOR = 128
MIN_ITERATION_COUNT = 1000  # within stop.env_steps


def fit_batch_size(run: RunConfig, explicit_keys: Collection[str]) -> RunConfig:
    """Return `run` with a larger batch, if it will use a device env and sets no `BATCH_KEYS`.

    The batch and the minibatch grow by the same power of two, so an iteration keeps its number of
    gradient steps. The league's intervals grow with them, unless they were set.

    Args:
        explicit_keys: the dotted keys that the user or an experiment has set.
    """
    is_default = not any(key in explicit_keys for key in BATCH_KEYS)
    if not (is_default and run.resources.device != "cpu" and supports_device_env(run)):
        return run
    algorithm, gpu_count = run.algorithm, max(run.resources.learners, 1)
    max_steps = min(MAX_BATCH_STEPS, (run.stop.env_steps or math.inf) / MIN_ITERATION_COUNT)
    env_count = min(
        ENVS_PER_MULTIPROCESSOR * count_multiprocessors() * gpu_count,
        max_steps / algorithm.steps,
        MAX_ENV_COUNT,
    )
    if (factor := 2 ** int(math.log2(max(env_count / algorithm.games, 1)))) == 1:
        return run
    intervals = {
        key: factor * getattr(run.self_play, key)
        for key in INTERVAL_KEYS
        if hasattr(run.self_play, key) and f"self_play.{key}" not in explicit_keys
    }
    algorithm = dataclasses.replace(
        algorithm, games=factor * algorithm.games, minibatch=factor * algorithm.minibatch
    )
    self_play = dataclasses.replace(run.self_play, **intervals)
    return dataclasses.replace(run, algorithm=algorithm, self_play=self_play)


def count_multiprocessors() -> int:
    """Return the GPU's multiprocessor count, or 0 if there is no GPU that a device env can use."""
    try:
        return torch.cuda.get_device_properties(resolve_device("cuda")).multi_processor_count
    except InputError:
        return 0
