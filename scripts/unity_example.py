#!/usr/bin/env python
"""Plays random actions for the first agent of a Unity scene, over OpenEnv."""

import argparse
import random
import sys

from footsiesgym.unity import UnityAction, UnityEnv, UnityObservation


def sample_action(observation: UnityObservation) -> UnityAction:
    """Sample a legal action uniformly."""
    spec, mask = observation.action_spec_info, iter(observation.action_mask)
    branches = [[i for i in range(size) if next(mask)] for size in spec["discrete_branches"]]
    return UnityAction(
        discrete_actions=[random.choice(legal_actions) for legal_actions in branches],
        continuous_actions=[random.uniform(-1, 1) for _ in range(spec["continuous_size"])],
    )


def main() -> None:
    """Play the episodes, and print the return of each."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env-id", default="StandInBasic", help="such as PushBlock (%(default)s)")
    parser.add_argument("--url", help="the URL of a running server. By default, one is started")
    parser.add_argument("--episodes", type=int, default=3)
    options = parser.parse_args()

    client = UnityEnv(options.url) if options.url else UnityEnv.from_direct()
    with client.sync() as env:
        for episode in range(1, options.episodes + 1):
            result, episode_return = env.reset(env_id=options.env_id), 0.0
            while not result.done:
                result = env.step(sample_action(result.observation))
                episode_return += result.reward
            step_count = env.state().step_count
            print(f"Episode {episode}: a return of {episode_return:.2f} in {step_count} steps")


if __name__ == "__main__":
    try:
        main()
    except (RuntimeError, ConnectionError) as error:  # an error reply, or no server
        sys.exit(f"Error: {error}")
