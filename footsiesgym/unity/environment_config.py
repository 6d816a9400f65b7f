"""The config of a Unity scene's OpenEnv server, as UNITY_* environment variables."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from footsiesgym.errors import InputError
from footsiesgym.unity.settings import PlayerConfig
from footsiesgym.utils.validation import validate_config

# A person often watches a served scene, so it runs in a window and in real time.
SERVER_DEFAULTS = {"no_graphics": False, "width": 1280, "height": 720, "time_scale": 1.0}
VARIABLE_NAMES = {f.name: f"UNITY_{f.name.upper()}" for f in dataclasses.fields(PlayerConfig)}
STRING_KEYS, BOOL_KEYS = ("env_id", "binary_path", "cache_dir"), ("no_graphics", "editor")


def resolve_server_config(overrides: Mapping[str, Any]) -> PlayerConfig:
    """Merge `SERVER_DEFAULTS`, the environment variables and `overrides`, in rising precedence."""
    return validate_config(PlayerConfig, {**SERVER_DEFAULTS, **read_variables(), **overrides})


def read_variables() -> dict[str, Any]:
    """Return the values of the non-empty UNITY_* variables, by config key."""
    variables = {key: os.getenv(name) for key, name in VARIABLE_NAMES.items()}
    return {key: _parse_variable(key, string) for key, string in variables.items() if string}


def format_variables(config: PlayerConfig) -> dict[str, str]:
    """Return the UNITY_* variables that reproduce `config`."""
    items = dataclasses.asdict(config).items()
    return {VARIABLE_NAMES[k]: (v or "") if k in STRING_KEYS else json.dumps(v) for k, v in items}


def _parse_variable(key: str, string: str) -> Any:
    if key in STRING_KEYS:
        return string
    try:
        value = json.loads(string.lower() if key in BOOL_KEYS else string)
    except ValueError:
        raise InputError(
            f'{VARIABLE_NAMES[key]} must be JSON, such as 1, true or ["-flag"], not {string!r:.80}.'
        ) from None
    return bool(value) if key in BOOL_KEYS and value in (0, 1) else value
