"""Steps a player with the official `mlagents-envs`, in that package's virtual environment.

python mlagents_client.py PLAYER PORT [PLAYER_ARGUMENT ...]
Each input line is a duration in seconds. It steps for that long, and prints the steps per second.
"""

import sys
import time
from typing import Any

import grpc._server
from mlagents_envs.environment import UnityEnvironment


def bind_loopback_only() -> None:
    """Patch gRPC to bind to loopback: `mlagents-envs` would listen on every interface."""
    bind = grpc._server._Server.add_insecure_port
    grpc._server._Server.add_insecure_port = lambda server, address: bind(
        server, address.replace("[::]", "127.0.0.1")
    )


def launch(player: str, port: str, *arguments: str, **options: Any) -> Any:
    """Start the executable `player`, and return its `UnityEnvironment`."""
    bind_loopback_only()
    return UnityEnvironment(player, base_port=int(port), additional_args=list(arguments), **options)


def main() -> None:
    """Run a measurement for each line of stdin."""
    env = launch(*sys.argv[1:])
    env.reset()
    (behavior_name,) = env.behavior_specs
    for line in sys.stdin:
        start, step_count = time.perf_counter(), 0
        while not step_count or time.perf_counter() < start + float(line):
            decision_steps, _ = env.get_steps(behavior_name)
            env.set_actions(
                behavior_name,
                env.behavior_specs[behavior_name].action_spec.empty_action(len(decision_steps)),
            )
            env.step()
            step_count += 1
        print(step_count / (time.perf_counter() - start), flush=True)
    env.close()


if __name__ == "__main__":
    main()
