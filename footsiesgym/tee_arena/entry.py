"""The Tee arena's registry entry. It imports the engine lazily, when a game is built."""

from typing import TYPE_CHECKING

from footsiesgym.batch import BatchGame, GameSpec, Seed
from footsiesgym.errors import InputError
from footsiesgym.players import Player, RandomPlayer
from footsiesgym.registry import GameEntry, ServiceRequest
from footsiesgym.screen.live import LiveMatch
from footsiesgym.tee_arena.config import TeeArenaConfig

if TYPE_CHECKING:
    from footsiesgym.adapters.openenv.server import Service


def _build_game(config: TeeArenaConfig, num_games: int, seed: Seed) -> BatchGame:
    from footsiesgym.tee_arena.game import TeeArena

    return TeeArena(config, num_games, seed)


def _create_bot(spec: GameSpec, seed: Seed) -> Player:
    from footsiesgym.tee_arena.bot import Bot

    return Bot(spec, seed)


def _get_live_match_class() -> type[LiveMatch]:
    from footsiesgym.tee_arena.live_match import TeeArenaMatch

    return TeeArenaMatch


def _create_service(request: ServiceRequest) -> Service:
    from footsiesgym.tee_arena.openenv import create_tool_service
    from footsiesgym.tee_arena.tools import ToolGame

    create_opponent, config = request.resolve_opponent()
    if request.seat:
        raise InputError("The tools play the first seat. Leave out --seat, or add --arrays.")

    def create_game() -> ToolGame:
        return ToolGame(create_opponent(), **config)

    create_game().jump()  # loads the kernels
    return create_tool_service(create_game)


TEE_ARENA = GameEntry(
    config=TeeArenaConfig,
    describe=TeeArenaConfig.describe,
    build=_build_game,
    opponents={"random": RandomPlayer, "bot": _create_bot},
    held_out=("bot",),
    has_ordinal_scores=True,
    create_service=_create_service,
    live_match=_get_live_match_class,
    default_opponent="bot",
)
