"""Selects the service of `footsies serve`. A warm-up validates it and loads its kernels."""

import argparse
import contextlib
import functools

import numpy as np

from experimentation.common.game_selection import (
    OpponentSpec,
    parse_env_overrides,
    resolve_opponent,
)
from footsiesgym.adapters.one_seat import OneSeatEnv
from footsiesgym.adapters.openenv.games import create_game_service
from footsiesgym.adapters.openenv.server import Service
from footsiesgym.players import RandomPlayer
from footsiesgym.registry import ServiceRequest, find_game
from footsiesgym.utils.plugins import is_reference, name_code

WARM_UP_STEPS = 32  # in a turn-based game, the opponents act only after the client's whole turn


def select_service(options: argparse.Namespace) -> Service:
    """Return the game's custom service. If it has none, or with --arrays, serve one seat."""
    game = name_code(options.game) if is_reference(options.game) else options.game
    entry = find_game(game)
    config = entry.read_environment_config() | parse_env_overrides(options.settings)
    resolve = functools.partial(resolve_opponent, game, options.opponent, config)
    if entry.create_service is None or options.arrays:
        return _create_one_seat_service(game, resolve(), options.seat)
    return entry.create_service(
        ServiceRequest(
            config=config, opponent=options.opponent, seat=options.seat, resolve_opponent=resolve
        )
    )


def _create_one_seat_service(game: str, opponent: OpponentSpec, seat: str | None) -> Service:
    def create_env() -> OneSeatEnv:
        return OneSeatEnv(game, opponent=opponent.fork(), seat=seat, **opponent.config)

    with contextlib.closing(create_env()) as env:
        _warm_up_kernels(env)
    return create_game_service(create_env, find_game(game).is_vectorized)


def _warm_up_kernels(env: OneSeatEnv) -> None:
    player = RandomPlayer(env.game_spec)
    observation, info = env.reset()
    for _step in range(WARM_UP_STEPS):
        mask = info["action_mask"][None] > 0 if "action_mask" in info else None
        action = player.act(observation, np.ones(1, bool), mask)[0]
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return
