"""Composes a run's config from Hydra's groups, a user's YAML file and overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from components.config.run import RunConfig, flatten_config, make_changed_setting_error
from experimentation.parsing.config_files import read_config
from experimentation.parsing.overrides import (
    TUNE_SECTION,
    Overrides,
    apply_overrides,
    get_section,
    parse_override,
)
from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.registry import GAMES, find_game
from footsiesgym.utils.paths import ROOT
from footsiesgym.utils.plugins import TRUSTED_CODE, is_reference, name_code
from footsiesgym.utils.validation import validate_value

CONFIG_DIRECTORY = ROOT / "configs"
NAMED_GROUPS = ("env", "algorithm", "model", "self_play")  # their sections have a `name` key
GROUPS = (*NAMED_GROUPS, "resources", "experiment")
CALLBACKS_KEY = "logging.callbacks"


def load_settings(
    overrides: Sequence[str] = (), config_file: Path | None = None, debug: bool = False
) -> RunConfig:
    """Return a validated run config.

    The sources, in order of increasing precedence, are the defaults, the chosen groups,
    `config_file`, debug.yaml if `debug` is set, and the `key=value` strings in `overrides`.
    """
    return resolve_config(read_overrides(overrides, config_file, debug), debug=debug)


def read_overrides(
    arguments: Sequence[str],
    config_file: Path | None,
    debug: bool = False,
    allow_sweep: bool = False,
) -> Overrides:
    """Return the overrides of `config_file`, debug.yaml and the `key=value` `arguments`, in order.

    With `allow_sweep`, an argument may list several values, which form a grid.
    """
    overrides = [] if config_file is None else list(read_config(config_file).items())
    overrides += read_config(CONFIG_DIRECTORY / "debug.yaml").items() if debug else ()
    return overrides + [parse_override(text, allow_sweep) for text in arguments]


def resolve_config(
    overrides: Overrides, stored: Mapping[str, Any] | None = None, debug: bool = False
) -> RunConfig:
    """Apply `overrides` to the defaults, and return the validated config.

    Args:
        stored: the config of a run to resume. It replaces the defaults, which may have changed.
        debug: whether to reject resources that need more than one process.
    """
    if any(get_section(key) == TUNE_SECTION for key, _ in overrides):
        raise InputError("The tune section describes a sweep. Add --tune, or leave it out.")
    choices = _collect_choices(overrides)
    options = {group: _find_option(group, choice) for group, choice in choices.items()}
    names = {key: _resolve_name(key, choices[key]) for key in choices if key in NAMED_GROUPS}
    overrides = [(k, v) for k, v in overrides if not (k in GROUPS and isinstance(v, str))]
    overrides += [(f"{group}.name", name) for group, name in names.items()]
    if CALLBACKS_KEY in (flat_overrides := flatten_config(dict(overrides))):
        references = validate_value(tuple[str, ...], flat_overrides[CALLBACKS_KEY], CALLBACKS_KEY)
        overrides.append((CALLBACKS_KEY, [name_code(reference) for reference in references]))
    if stored is None:
        defaults = _compose_options(options)
        default_conv = tuple(defaults["model"].get("conv", ()))
        run = RunConfig.from_dict(apply_overrides(defaults, overrides))
        # Not checked in `Architecture`: stored agents can have both, as part of their identity.
        if run.model.is_custom and run.model.conv:
            if run.model.conv != default_conv:  # the default can come from a stored config
                raise InputError(f"model.conv has no effect on {run.model.name}. Use model.kwargs.")
            run = replace(run, model=replace(run.model, conv=()))
    else:
        _check_names_unchanged(names, flatten_config(stored))
        values = apply_overrides(dict(stored), [*_get_option_values(options).items(), *overrides])
        flat = flatten_config(values)
        entry = GAMES.get(str(flat.get("env.name")))
        for key in entry.discovered_keys if entry else ():
            if not flat.get(f"env.{key}"):  # discovery would start an untrusted executable
                raise InputError(
                    f"This run's config has lost env.{key}. Restore it, or start a new run."
                )
        run = RunConfig.from_dict(values)
    resources = run.resources
    has_actors = resources.runners != 0 or resources.learners or resources.evaluation_runners
    if debug and (has_actors or resources.address):
        raise InputError("--debug runs in one process. Leave out resources, or --debug.")
    return run


def list_explicit_keys(overrides: Overrides) -> set[str]:
    """Return the dotted keys that `overrides` set, directly or through an experiment."""
    keys = {key for override in overrides for key in flatten_config(dict([override]))}
    choices = _collect_choices(overrides)
    if "experiment" in choices:
        options = {group: _find_option(group, choice) for group, choice in choices.items()}
        keys.update(_get_option_values(options))
    return keys


def reject_overrides(overrides: Overrides, hints: Mapping[str, str]) -> None:
    """Raise `InputError` for an override in a section of `hints`, with that section's hint."""
    for key, _ in overrides:
        if (section := get_section(key)) in hints:
            raise InputError(f"{key} cannot be set here. {hints[section]}")


def check_executables_trusted(run: RunConfig, overrides: Overrides) -> None:
    """Raise `InputError` unless `overrides` set each executable key that `run` has a value for.

    A stored config may come from an untrusted source, so it must not start a program by itself.
    """
    for key in find_game(run.game_name).executable_keys:
        if (value := run.env.get(key)) and f"env.{key}" not in flatten_config(dict(overrides)):
            raise InputError(
                f"This run's program has {key} {value}. If you trust it, give env.{key} again. "
                f"Otherwise set that to {'null' if isinstance(value, str) else '[]'}."
            )


def _collect_choices(overrides: Overrides) -> dict[str, str]:
    return dict(filter(None, (_parse_choice(str(key), value) for key, value in overrides)))


def _parse_choice(key: str, value: Any) -> tuple[str, str] | None:
    """Return (group, choice) if the override selects one, as `model=lstm` and `model.name` do."""
    if key in NAMED_GROUPS and isinstance(value, Mapping):
        value = value.get("name")
    group = key.removesuffix(".name") if key.removesuffix(".name") in NAMED_GROUPS else key
    return (group, value) if group in GROUPS and isinstance(value, str) else None


def _find_option(group: str, choice: str) -> str:
    """Return the stem of the group's YAML file for `choice`."""
    options = [path.stem for path in (CONFIG_DIRECTORY / group).glob("[!_]*.yaml")]
    if choice in options:
        return choice
    if _is_custom_code(group, choice) or (group == "env" and choice in GAMES):
        return "_custom"
    raise make_unknown_name_error(group, choice, options)


def _resolve_name(group: str, choice: str) -> str:
    # A run's config.yaml stores a file's name without its directory.
    is_trusted = choice in TRUSTED_CODE and not Path(choice.rpartition(":")[0]).exists()
    return name_code(choice) if _is_custom_code(group, choice) and not is_trusted else choice


def _is_custom_code(group: str, choice: str) -> bool:
    return group in ("env", "model") and choice not in GAMES and is_reference(choice)


def _check_names_unchanged(names: dict[str, str], stored: dict[str, Any]) -> None:
    """Check the names before the keys, which differ between algorithms and between networks."""
    for group, name in names.items():
        if (stored_name := stored.get(f"{group}.name", name)) != name:
            raise make_changed_setting_error(f"{group}.name", stored_name, name)


def _get_option_values(options: dict[str, str]) -> dict[str, Any]:
    """Return the values, other than names, that choosing `options` imposes on a stored run.

    A group in `NAMED_GROUPS` imposes none, since its defaults may have changed. An experiment
    imposes the values that it changes, and any other group all of its values.
    """
    named_options = {group: option for group, option in options.items() if group in NAMED_GROUPS}
    defaults, chosen = (flatten_config(_compose_options(c)) for c in (named_options, options))
    unnamed_groups = options.keys() - named_options.keys()
    return {
        key: value
        for key, value in chosen.items()
        if get_section(key) in unnamed_groups or key not in defaults or defaults[key] != value
    }


def _compose_options(options: dict[str, str]) -> Any:
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        config = compose("train", [f"{group}={option}" for group, option in options.items()])
    return OmegaConf.to_container(config)
