"""The registry entry of Footsies."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING

from footsiesgym.batch import BatchGame, GameSpec, Seed
from footsiesgym.footsies.config import FootsiesConfig
from footsiesgym.footsies.embedded import EmbeddedFootsies
from footsiesgym.footsies.game.constants import EnvActions
from footsiesgym.footsies.opponents import CpuPlayer
from footsiesgym.footsies.server_config import ServerConfig
from footsiesgym.players import ConstantPlayer, RandomPlayer
from footsiesgym.registry import GameEntry
from footsiesgym.screen.live import LiveMatch
from footsiesgym.screen.render_modes import HumanRenderingWrapper, create_render_window

if TYPE_CHECKING:
    import torch

    from footsiesgym.device.game import DeviceGame
    from footsiesgym.device.players import DevicePlayer


def build_batch(config: FootsiesConfig, num_games: int, seed: Seed = None) -> BatchGame:
    """Create a batch on the backend of `config`, with a window unless it is headless."""
    window = create_render_window("footsies") if config.needs_local_window else None
    batch = _build_without_window(config, num_games, seed)
    return HumanRenderingWrapper(batch, window) if window else batch


def _build_without_window(config: FootsiesConfig, num_games: int, seed: Seed) -> BatchGame:
    if config.is_embedded:
        return EmbeddedFootsies(config, num_games, seed)
    from footsiesgym.footsies.served import ServedFootsies  # gRPC is slow to import

    return ServedFootsies(config, num_games)


def _supports_device(config: FootsiesConfig) -> bool:
    return config.is_embedded and not config.needs_local_window


# These import their classes when called, because those import torch.
def _build_on_device(
    config: FootsiesConfig, num_games: int, seed: Seed, device: torch.device
) -> DeviceGame:
    from footsiesgym.footsies.device_game import DeviceFootsies

    return DeviceFootsies(config, num_games, seed, device)


def _build_device_random(spec: GameSpec, row_count: int, device: torch.device) -> DevicePlayer:
    from footsiesgym.device.players import DeviceRandomPlayer

    return DeviceRandomPlayer(spec, row_count, device)


def _build_device_constant(
    spec: GameSpec, row_count: int, device: torch.device, *, action: int
) -> DevicePlayer:
    from footsiesgym.device.players import DeviceConstantPlayer

    return DeviceConstantPlayer(spec, row_count, device, action=action)


def _build_device_cpu(spec: GameSpec, row_count: int, device: torch.device) -> DevicePlayer:
    from footsiesgym.footsies.device_opponents import DeviceCpuPlayer

    return DeviceCpuPlayer(spec, row_count, device)


def _import_live_match() -> type[LiveMatch]:
    from footsiesgym.footsies.live_match import FootsiesMatch

    return FootsiesMatch


FOOTSIES = GameEntry(
    config=FootsiesConfig,
    describe=FootsiesConfig.describe,
    build=build_batch,
    opponents={
        "random": RandomPlayer,
        "noop": partial(ConstantPlayer, action=EnvActions.NONE),
        "back": partial(ConstantPlayer, action=EnvActions.BACK),
        "cpu": CpuPlayer,
    },
    build_on_device=_build_on_device,
    supports_device=_supports_device,
    device_opponents={
        "random": _build_device_random,
        "noop": partial(_build_device_constant, action=EnvActions.NONE),
        "back": partial(_build_device_constant, action=EnvActions.BACK),
        "cpu": _build_device_cpu,
    },
    omitted_values={"varied_starts": 0},
    held_out=("cpu",),
    server_keys=tuple(field.name for field in dataclasses.fields(ServerConfig)),
    get_worker_overrides=ServerConfig.get_worker_overrides,
    live_match=_import_live_match,
    default_opponent="champion",
)
