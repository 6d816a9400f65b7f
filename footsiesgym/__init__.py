"""Games for self-play, behind one batched interface and the standard env APIs.

Importing this package loads neither torch nor Ray.
"""

from functools import partial

import gymnasium

from footsiesgym.adapters.one_seat import OneSeatEnv, OneSeatVectorEnv
from footsiesgym.batch import BatchGame, GameSpec, Step
from footsiesgym.crossy_road.entry import CROSSY_ROAD
from footsiesgym.errors import InputError, ResetNeededError, ServerError
from footsiesgym.footsies.entry import FOOTSIES
from footsiesgym.footsies.env import FootsiesEnv, make
from footsiesgym.players import Player
from footsiesgym.polyterra.entry import POLYTERRA
from footsiesgym.registry import GameEntry, describe_game, make_batch, make_opponent, register_game
from footsiesgym.tee_arena.entry import TEE_ARENA
from footsiesgym.unity.entry import UNITY
from footsiesgym.utils.plugins import name_code

__all__ = [
    "BatchGame",
    "FootsiesEnv",
    "GameEntry",
    "GameSpec",
    "InputError",
    "OneSeatEnv",
    "OneSeatVectorEnv",
    "Player",
    "ResetNeededError",
    "ServerError",
    "Step",
    "describe_game",
    "make",
    "make_batch",
    "make_opponent",
    "name_code",
    "register_game",
]


def _register_one_seat_env(env_id: str, game: str, opponent: str) -> None:
    gymnasium.register(
        env_id,
        entry_point="footsiesgym:OneSeatEnv",
        vector_entry_point="footsiesgym:OneSeatVectorEnv",
        kwargs={"game": game, "opponent": opponent},
    )


register_game("footsies", FOOTSIES, is_versioned=True)
register_game("crossy_road", CROSSY_ROAD, is_versioned=True)
register_game("polyterra", POLYTERRA, is_versioned=True)
register_game("tee_arena", TEE_ARENA, is_versioned=True)
register_game("unity", UNITY)
_register_one_seat_env("Footsies-v0", "footsies", "cpu")
_register_one_seat_env("Polyterra-v0", "polyterra", "greedy")
_register_one_seat_env("TeeArena-v0", "tee_arena", "bot")
gymnasium.register(
    "CrossyRoadEnv-v0",
    entry_point="footsiesgym.crossy_road.env:CrossyRoadEnv",
    vector_entry_point=partial(OneSeatVectorEnv, "crossy_road"),
)
