"""The registry entry of Unity scenes."""

from typing import TYPE_CHECKING

from footsiesgym.batch import BatchGame, Seed
from footsiesgym.errors import InputError
from footsiesgym.players import RandomPlayer
from footsiesgym.registry import ExecutableResolver, GameEntry, ServiceRequest
from footsiesgym.unity import executables
from footsiesgym.unity.config import LAUNCH_KEYS, UnityConfig
from footsiesgym.unity.environment_config import read_variables, resolve_server_config

if TYPE_CHECKING:
    from footsiesgym.adapters.openenv.server import Service


def _create_game(config: UnityConfig, num_games: int, seed: Seed) -> BatchGame:
    from footsiesgym.unity.game import UnityBatchGame

    return UnityBatchGame(config, num_games, seed)


def _create_service(request: ServiceRequest) -> Service:
    """Create the service. A missing player fails only on reset, since a client may pick another."""
    from footsiesgym.unity.openenv.server import create_unity_service

    if request.opponent or request.seat:
        raise InputError("The client plays every agent. For --opponent and --seat, add --arrays.")
    return create_unity_service(resolve_server_config(request.config))


UNITY = GameEntry(
    config=UnityConfig,
    describe=UnityConfig.describe,
    build=_create_game,
    opponents={"random": RandomPlayer},
    is_vectorized=False,
    max_evaluation_envs=2,
    server_keys=LAUNCH_KEYS,
    executable_keys=("binary_path", "cache_dir", "player_args"),
    executable_resolver=ExecutableResolver(
        locate=lambda settings, env: executables.locate_trained_player(settings["env_id"], env),
        trust=lambda settings, path: executables.trust_player(settings["env_id"], path),
        check=lambda settings, path: executables.check_trained_player(settings["env_id"], path),
    ),
    discovered_keys=("layout",),
    create_service=_create_service,
    read_environment_config=read_variables,
    get_worker_overrides=UnityConfig.get_worker_overrides,
)
