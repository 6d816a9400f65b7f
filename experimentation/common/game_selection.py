"""Determines the game and the opponents from a command's arguments."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from components.storage.reserved_names import HUMAN
from experimentation.parsing.overrides import apply_overrides, parse_override
from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError
from footsiesgym.players import Player
from footsiesgym.registry import DEFAULT_GAME, describe_game, find_game, list_scripted_names
from footsiesgym.utils.validation import validate_value

if TYPE_CHECKING:
    from models.agent import Agent

BINARY_PATH_KEY = "env.binary_path"
ENV_OVERRIDE_PATTERN = re.compile(r"env(\.[\w.]+)?=")


class OpponentSpec(NamedTuple):
    """Describes an opponent and the config of the game that it plays."""

    fork: Callable[[], str | Player]  # returns a scripted opponent's name, or a new player
    config: dict[str, Any]  # the game's settings


def split_overrides(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the agent references, and the overrides such as env=polyterra or env.map_size=14."""
    overrides = [argument for argument in arguments if ENV_OVERRIDE_PATTERN.match(argument)]
    return [argument for argument in arguments if argument not in overrides], overrides


def get_required_spec(reference: str, spec: GameSpec) -> GameSpec | None:
    """Return the `game` argument of `ModuleRepository.get`: `spec` if scripted, else None."""
    return spec if reference in {*list_scripted_names(), *find_game(spec.name).opponents} else None


def choose_game(references: Sequence[str], overrides: Sequence[str]) -> GameSpec:
    """Return the game of the first trained agent in `references`, or else that of `overrides`."""
    trained = [name for name in references if name not in {HUMAN, *list_scripted_names()}]
    if trained and overrides:
        raise InputError(
            f"{trained[0]} plays the game that it was trained on. Leave out {overrides[0]}."
        )
    if trained:
        from components.module_repository import ModuleRepository  # torch takes seconds to import

        return next(ModuleRepository().get_all(trained[0])).spec
    if not overrides:
        return describe_game(DEFAULT_GAME)
    from experimentation.config import load_settings

    spec = load_settings(overrides).get_game_spec()
    for override in overrides:
        key = re.split("[.=]", override)[1] if override.startswith("env.") else "name"
        if key not in ("name", *spec.settings):
            raise InputError(f"Matches have the standard rules. Leave out env.{key}.")
    return spec


def select_executable(agents: Iterable[Agent], binary_path: Any) -> None:
    """Make `agents` use the Unity player at `binary_path`, whichever they were trained on."""
    for agent in agents:
        if (resolver := find_game(agent.spec.name).executable_resolver) is None:
            raise InputError(f"{agent.name} needs no executable. Leave out env.binary_path.")
        path = validate_value(str, binary_path, BINARY_PATH_KEY)
        agent.player_path = resolver.trust(agent.spec.settings, path)


def resolve_opponent(game: str, opponent: str | None, config: dict[str, Any]) -> OpponentSpec:
    """Load and validate an opponent for `game`.

    Args:
        opponent: an agent reference. None is the game's first held-out opponent, or `random`.
        config: game settings, which override those of a trained opponent.
    """
    entry = find_game(game)
    name = opponent or next(iter(entry.held_out), "random")
    if name in entry.opponents:
        describe_game(game, **config)
        return OpponentSpec(lambda: name, config)
    import torch

    from components.module_repository import ModuleRepository

    torch.set_num_threads(1)
    agent = ModuleRepository().get(
        name, describe_game(game) if name in list_scripted_names() else None
    )
    if agent.spec.name != game:
        raise InputError(f"{name} plays {agent.spec.name}, not {game}. Choose another --opponent.")
    server_config = (
        {} if config.keys() & {"binary_path", "cache_dir"} else agent.get_server_config()
    )
    config = {**agent.spec.settings, **server_config, **config}
    describe_game(game, **config)
    return OpponentSpec(agent.fork, config)


def parse_env_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the game settings that `env.KEY=VALUE` arguments give, without the `env.` prefix."""
    for override in overrides:
        if not override.startswith("env."):
            raise InputError(f"Write a game's setting as env.KEY=VALUE, not {override!r}.")
    return dict(apply_overrides({"env": {}}, list(map(parse_override, overrides)))["env"])
