"""Reads a YAML config: a user's file, or the one that a run has stored."""

import itertools
from pathlib import Path
from typing import Any, get_type_hints

import yaml
from omegaconf._utils import get_yaml_loader

from components.config.run import RunConfig
from components.storage.run_directory import (
    FORMAT_VERSION,
    RunDirectory,
    get_results_directory,
    list_file_numbers,
)
from experimentation.parsing.interpolation import mark_templates
from footsiesgym.errors import InputError
from footsiesgym.registry import GAMES
from footsiesgym.utils.text_files import read_text
from models.architecture import PREPROCESSOR_KEYS

# A run's config.yaml omits these keys at these values, which differ from the defaults.
OMITTED_VALUES: dict[str, dict[str, Any]] = {
    "model": dict.fromkeys(PREPROCESSOR_KEYS, False) | {"scorer": [], "conv": []},
    "algorithm": dict.fromkeys(("step_cost", "magnet_kl", "magnet_rate"), 0),
}
MAX_FILE_BYTES = 100_000
MAX_FILE_VALUES = 10_000
MAX_NESTING_DEPTH = 32


def read_config(path: Path) -> dict[Any, Any]:
    """Return the settings in the YAML file `path`. In a run's stored config, `${` is literal."""
    text = read_text(path, MAX_FILE_BYTES, "a config")
    try:
        _check_structure(yaml.compose(text, yaml.SafeLoader), path)
        # `OmegaConf.create` would also parse each `${`, in unbounded time.
        values = yaml.load(text, get_yaml_loader()) or {}
    except InputError:
        raise
    except Exception as error:  # for a value such as 0x_, PyYAML raises arbitrary exceptions
        raise InputError(f"{path} is not valid YAML: {error}{_get_whitespace_hint(text)}") from None
    if not isinstance(values, dict):  # such as a mapping that is tagged !!set
        raise _make_not_mapping_error(path)
    # A run's stored config.yaml is valid input, to reproduce that run.
    if "format_version" in values:
        if values.pop("format_version") != FORMAT_VERSION:
            raise InputError(f"{path} is from a later release. Upgrade footsiesgym.")
        _restore_omitted_values(values)
    elif not _is_run_config(path):
        values = mark_templates(values)
    # A section whose lines are all commented out reads as null.
    sections = get_type_hints(RunConfig).keys() - {"seed", "start_from"}
    return {key: value for key, value in values.items() if value is not None or key not in sections}


def _is_run_config(path: Path) -> bool:
    directory = RunDirectory(path.parent)
    return path == directory.config_file and (
        path.absolute().is_relative_to(get_results_directory())
        or bool(list_file_numbers(directory.agents_directory))
    )


def _make_not_mapping_error(path: Path) -> InputError:
    return InputError(f"{path} must hold keys and values, such as `seed: 1`.")


def _get_whitespace_hint(text: str) -> str:
    """Locate a tab or a non-breaking space, for which PyYAML often reports a later line."""
    for line_number, line in enumerate(text.splitlines(), 1):
        if "\N{NO-BREAK SPACE}" in line or line.startswith("\t"):
            return f"\nLine {line_number} has a tab or a non-breaking space. Use plain spaces."
    return ""


def _restore_omitted_values(values: dict[Any, Any]) -> None:
    for section, stored in values.items():
        if section == "env" and isinstance(stored, dict):
            entry = GAMES.get(str(stored.get("name")))
            values[section] = {**entry.omitted_values, **stored} if entry else stored
        elif isinstance(stored, dict):
            values[section] = OMITTED_VALUES.get(section, {}) | stored


def _check_structure(root: Any, path: Path) -> None:
    """Require a mapping of limited size: a few lines of aliases can expand to gigabytes."""
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise _make_not_mapping_error(path)
    level, value_count, character_count = [root], 0, 0
    for _ in range(MAX_NESTING_DEPTH):
        children: list[Any] = []
        for node in level:
            if isinstance(node, yaml.ScalarNode):
                character_count += len(node.value)
            elif node is not None:
                is_mapping = isinstance(node, yaml.MappingNode)
                children += itertools.chain(*node.value) if is_mapping else node.value
                value_count += len(node.value)
            if value_count > MAX_FILE_VALUES or character_count > MAX_FILE_BYTES:
                raise InputError(
                    f"{path} expands to over {MAX_FILE_VALUES:,} values or {MAX_FILE_BYTES:,} "
                    "characters, too many for a config."
                )
        if not (level := children):
            return
    raise InputError(f"{path} is nested over {MAX_NESTING_DEPTH} levels deep. Flatten it.")
