"""Random numbers for kernels, by SplitMix64.

`rng_state` is uint64 [1], which is small enough to store in each env's record.
"""

import numpy as np

from footsiesgym.batch import Seed
from footsiesgym.kernels import inline_kernel


def create_rng_states(seed: Seed, count: int) -> np.ndarray:
    """Return `count` independent RNG states, as uint64 [count]."""
    return np.asarray(np.random.default_rng(seed).bit_generator.random_raw(count))


@inline_kernel
def sample_uint64(rng_state: np.ndarray) -> np.uint64:
    """Advance `rng_state` and return 64 random bits."""
    rng_state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = rng_state[0]
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@inline_kernel
def sample_uniform(rng_state: np.ndarray) -> float:
    """Sample a float in [0, 1)."""
    return float(sample_uint64(rng_state) >> np.uint64(11)) / 2.0**53


@inline_kernel
def sample_integer(rng_state: np.ndarray, low: int, high: int) -> int:
    """Sample an integer from `low` to `high`, both inclusive."""
    return low + int((high - low + 1) * sample_uniform(rng_state))


@inline_kernel
def sample_weighted_index(rng_state: np.ndarray, thresholds: np.ndarray) -> int:
    """Sample an index, given `thresholds` from `compute_cumulative_probabilities`."""
    sample, index = sample_uniform(rng_state), 0
    while sample >= thresholds[index]:
        index += 1
    return index


def compute_cumulative_probabilities(weights: list[float], length: int) -> np.ndarray:
    """Return the CDF of `weights`, padded to `length`. The last entry is exactly 1."""
    totals = np.cumsum(weights + [0] * (length - len(weights)))
    return totals / totals[-1]
