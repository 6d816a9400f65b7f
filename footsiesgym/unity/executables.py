"""Finds the executable of a scene's player. Nothing is ever downloaded."""

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from footsiesgym.errors import ServerError
from footsiesgym.unity.settings import PlayerConfig, resolve_executable
from footsiesgym.utils.files import write_atomically
from footsiesgym.utils.paths import get_cache_directory, resolve_path
from footsiesgym.utils.validation import validate_value

# Unity's example scenes: the number of continuous actions, and the discrete branches.
PRESETS: dict[str, tuple[int, tuple[int, ...]]] = {
    "PushBlock": (0, (7,)),
    "3DBall": (2, ()),
    "3DBallHard": (2, ()),
    "GridWorld": (0, (5,)),
    "Basic": (0, (3,)),
    "SoccerTwos": (0, (3, 3, 3)),
}
STAND_IN_PREFIX = "StandIn"
STAND_IN_COMMAND = sys.executable, "-P", "-m", "footsiesgym.unity.stand_in"
_UNWRITTEN_ENTRIES: dict[Path, list[str]] = {}  # what an unwritable cache would contain
STAND_IN_SCENES = ("Basic", "Glide", "Lantern", "Dial", "Tug", "Chase")


def build_player_command(config: PlayerConfig) -> list[str]:
    """Return the executable and its `player_args`, and record both in the cache."""
    return [*_select_executable(config), *_resolve_arguments(config)]


def write_mock_executable(path: Path, *arguments: str) -> Path:
    """Write a script at `path` that runs the stand-in player with `arguments`. Return `path`."""
    path.write_text(f'#!/bin/sh\nexec {shlex.join([*STAND_IN_COMMAND, *arguments])} "$@"\n')
    path.chmod(0o755)
    return path


def get_players_directory(config: PlayerConfig) -> Path:
    """Return the directory in which players are looked up by `env_id`."""
    directory = config.cache_dir or os.environ.get("UNITY_CACHE_DIR") or "~/.mlagents-cache"
    return resolve_path(directory)


def list_env_ids(config: PlayerConfig) -> list[str]:
    """Return the `env_id` of each preset, installed or not, and of each available player."""
    paths = sorted(get_players_directory(config).glob("*"))
    installed_ids = (path.stem for path in paths if resolve_executable(path))
    stand_in_ids = (STAND_IN_PREFIX + scene for scene in STAND_IN_SCENES)
    return list(dict.fromkeys([*PRESETS, config.env_id, *installed_ids, *stand_in_ids]))


def trust_player(env_id: str, path: str) -> str:
    """Record the player at `path` as the user's choice for `env_id`. Return its executable."""
    executable = str(_find_executable(PlayerConfig(env_id=env_id, binary_path=path)))
    if executable not in (trusted := _list_trusted_players(env_id)):
        _write_cache_entry(f"programs/{env_id}", [*trusted, executable])
    return executable


def check_trained_player(env_id: str, path: str | None) -> bool:
    """Check the player `path` in a run's config, which is untrusted input.

    Args:
        env_id: the scene's name.
        path: None for an agent file outside its run, which needs an unambiguous `env_id`.

    Returns:
        Whether the player must be selected by `path`, because `env_id` alone might not select it.

    Raises:
        ServerError: the player is missing or ambiguous, or the user never chose it.
    """
    installed = _find_installed_player(env_id)
    if path is None:
        _find_only_player(env_id, [installed, *_list_trusted_players(env_id)])
        return False
    if (executable := resolve_executable(Path(path))) is None:
        raise ServerError(
            f"There is no Unity player for {env_id} at {path}, where this agent was trained. "
            "Restore it, or give env.binary_path."
        )
    if str(executable) not in (installed, *_list_trusted_players(env_id)):
        raise ServerError(
            f"This {env_id} agent was trained on {executable}, which you have not chosen on this "
            "machine. If you trust it, give it as env.binary_path."
        )
    return str(executable) != installed


def locate_trained_player(env_id: str, env_config: Mapping[str, Any]) -> str | None:
    """Return the player path that the `env` section of a run's config selects, or None."""
    if env_config["env_id"] != env_id:
        return None
    binary_path, directory = (
        validate_value(str | None, env_config[key], key) for key in ("binary_path", "cache_dir")
    )
    if binary_path:
        return str(resolve_executable(Path(binary_path)) or os.path.realpath(binary_path))
    if _get_stand_in_scene(env_id):
        return None
    if directory:
        missing_path = Path(directory, env_id).resolve()
        return str(_find_in_directory(Path(directory), env_id) or missing_path)
    return _find_installed_player(env_id)


def _find_installed_player(env_id: str) -> str | None:
    """Return the executable for `env_id` in the default players directory, if there is one."""
    executable = _find_in_directory(get_players_directory(PlayerConfig()), env_id)
    return None if executable is None else str(executable)


def _find_only_player(env_id: str, paths: Iterable[str | None]) -> str | None:
    """Return the one file among `paths`, or None. Raise `ServerError` if there are several."""
    executables = sorted({path for path in paths if path and Path(path).is_file()})
    if len(executables) > 1:
        raise ServerError(
            f"Several Unity players are named {env_id}: {', '.join(executables)}. Choose one with "
            "env.binary_path."
        )
    return next(iter(executables), None)


def _list_trusted_players(env_id: str) -> list[str]:
    return _read_cache_entry(f"programs/{env_id}")


def _get_stand_in_scene(env_id: str) -> str | None:
    return next((scene for scene in STAND_IN_SCENES if env_id == STAND_IN_PREFIX + scene), None)


def _select_executable(config: PlayerConfig) -> list[str]:
    """Return the player's command. An `env_id` alone prefers the installed player."""
    name = config.env_id
    if not config.binary_path and (scene := _get_stand_in_scene(name)):
        return [*STAND_IN_COMMAND, f"--scene={scene}"]
    if not (config.binary_path or config.cache_dir or _find_installed_player(name)) and (
        executable := _find_only_player(name, _list_trusted_players(name))
    ):
        return [executable]
    return [trust_player(name, str(_find_executable(config)))]


def _resolve_arguments(config: PlayerConfig) -> list[str]:
    if not config.args_hash:
        return []
    key = f"arguments/{config.args_hash}"
    if config.player_args:
        return _write_cache_entry(key, list(config.player_args))
    if cached_arguments := _read_cache_entry(key):
        return cached_arguments
    raise ServerError(
        f"This {config.env_id} needs the player_args that it was trained with, which its run's "
        "config.yaml lists. If you trust them, give them once on this machine: to `footsies "
        "train`, or to `make_batch`."
    )


def _find_executable(config: PlayerConfig) -> Path:
    name, directory = config.env_id, get_players_directory(config)
    if config.binary_path:
        if executable := resolve_executable(Path(config.binary_path)):
            return executable
        raise ServerError(
            f"There is no Unity player at {config.binary_path}. Give its executable, or its "
            "build directory."
        )
    if executable := _find_in_directory(directory, name):
        return executable
    raise ServerError(
        f"There is no Unity player for {name}. Build the scene in Unity, and put it at "
        f"{directory / name / name}.x86_64. Or name another directory in UNITY_CACHE_DIR, or set "
        f"binary_path (UNITY_BINARY_PATH for a server). To try without Unity, use the env_id "
        f"{STAND_IN_PREFIX}Basic."
    )


def _find_in_directory(directory: Path, env_id: str) -> Path | None:
    paths = (directory / f"{env_id}{suffix}" for suffix in ("", ".x86_64", ".app"))
    return next(filter(None, map(resolve_executable, paths)), None)


def _read_cache_entry(key: str) -> list[str]:
    if unwritten := _UNWRITTEN_ENTRIES.get(_get_entry_path(key)):
        return unwritten
    with contextlib.suppress(OSError, ValueError):
        values = json.loads(_get_entry_path(key).read_bytes())
        return list(validate_value(tuple[str, ...], values, key))
    return []


def _write_cache_entry(key: str, values: list[str]) -> list[str]:
    """Store `values` for later commands, since agent files hold no paths and no arguments."""
    path = _get_entry_path(key)
    try:
        if _read_cache_entry(key) != values:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(values).encode())
    except OSError:
        _UNWRITTEN_ENTRIES[path] = values
    return values


def _get_entry_path(key: str) -> Path:
    return get_cache_directory() / "unity" / f"{key}.json"
