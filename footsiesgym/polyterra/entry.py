"""Polyterra's registry entry. The modules that only a running env needs are imported lazily."""

from footsiesgym.batch import BatchGame, GameSpec, Seed
from footsiesgym.players import Player, RandomPlayer
from footsiesgym.polyterra.config import PolyterraConfig
from footsiesgym.registry import GameEntry
from footsiesgym.screen.live import LiveMatch


def _build_game(config: PolyterraConfig, num_games: int, seed: Seed) -> BatchGame:
    from footsiesgym.polyterra.game import Polyterra

    return Polyterra(config, num_games, seed)


def _create_greedy_player(spec: GameSpec, seed: Seed) -> Player:
    from footsiesgym.polyterra.greedy import GreedyPlayer

    return GreedyPlayer(spec, seed)


def _import_match_class() -> type[LiveMatch]:
    from footsiesgym.polyterra.live_match import PolyterraMatch

    return PolyterraMatch


POLYTERRA = GameEntry(
    config=PolyterraConfig,
    describe=PolyterraConfig.describe,
    build=_build_game,
    opponents={"random": RandomPlayer, "greedy": _create_greedy_player},
    held_out=("greedy",),
    has_ordinal_scores=True,
    live_match=_import_match_class,
    default_opponent="greedy",
)
