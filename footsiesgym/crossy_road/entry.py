"""Crossy Road's registry entry. The engine and the renderer are imported lazily."""

from functools import partial

from footsiesgym.batch import BatchGame, Seed
from footsiesgym.crossy_road.config import UP, CrossyRoadConfig
from footsiesgym.players import ConstantPlayer, RandomPlayer
from footsiesgym.registry import GameEntry
from footsiesgym.screen.live import LiveMatch


def _build_game(config: CrossyRoadConfig, num_games: int, seed: Seed) -> BatchGame:
    from footsiesgym.crossy_road.game import CrossyRoad

    return CrossyRoad(config, num_games, seed)


def _import_match_class() -> type[LiveMatch]:
    from footsiesgym.crossy_road.live_match import CrossyRoadMatch

    return CrossyRoadMatch


CROSSY_ROAD = GameEntry(
    config=CrossyRoadConfig,
    describe=CrossyRoadConfig.describe,
    build=_build_game,
    opponents={"random": RandomPlayer, "always_up": partial(ConstantPlayer, action=UP)},
    has_ordinal_scores=True,
    live_match=_import_match_class,
)
