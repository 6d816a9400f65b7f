"""Steps the footsies-gym package's env on a running server: peer_client.py PORT ENVS STEPS.

It runs in that package's virtual environment, so `footsiesgym` here is that package.
"""

import itertools
import sys
from typing import Any

import numpy as np

import footsiesgym


def main(port: int, env_count: int, step_count: int) -> None:
    """For each line of stdin, run `step_count` steps and print an empty line."""
    env: Any = footsiesgym.make({"port": port, "num_envs": env_count}, launch_binaries=False)
    env.reset()
    pairs = np.random.default_rng(0).integers(6, size=(251, 2, env_count))
    actions = itertools.cycle(pairs[..., 0].tolist() if env_count == 1 else pairs)
    for _ in sys.stdin:
        for p1, p2 in itertools.islice(actions, step_count):
            env.step({"p1": p1, "p2": p2})
            if not env.agents:
                env.reset()
        print(flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
