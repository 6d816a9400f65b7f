"""Parses and applies overrides such as stop.minutes=10, in Hydra's grammar, without torch."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from experimentation.parsing.interpolation import map_strings, mark_templates, resolve_templates
from footsiesgym.errors import InputError

TUNE_SECTION = "tune"
Overrides = list[tuple[str, Any]]  # dotted keys and their values; later ones take precedence


def get_section(key: Any) -> str:
    """Return the first component of a dotted key. A key from YAML may have any type."""
    return str(key).partition(".")[0]


def parse_override(text: str, allow_sweep: bool = False) -> tuple[str, Any]:
    """Parse `key=value`. With `allow_sweep`, `key=a,b` becomes a grid in `tune.space`."""
    try:
        override = OverridesParser.create().parse_overrides([text])[0]
    except HydraException, RecursionError:
        override = None
    if override is not None and not override.package and not override.is_delete():
        if not override.is_sweep_override():
            return override.key_or_group, mark_templates(override.value())
        if allow_sweep and override.is_choice_sweep():
            values = list(override.sweep_iterator(_unquote_value))
            return f"{TUNE_SECTION}.space", {
                override.key_or_group: {"grid": mark_templates(values)}
            }
    raise InputError(
        f"Cannot read the override {text!r:.200}. Write key=value, such as stop.minutes=10 or "
        "'model.hidden=[256,256]'. Several values, such as seed=1,2, need --tune."
    )


def _unquote_value(value: Any) -> Any:
    return value.text if isinstance(value, QuotedString) else value


def apply_overrides(base: dict[str, Any], overrides: Overrides) -> Any:
    """Return a copy of `base` as plain containers, with `overrides` applied in order.

    Only the `Template`s in `overrides` are interpolated. All other strings are literal.
    """
    originals: dict[str, str] = {}

    def insert_placeholder(text: str) -> str:
        """Hide `${` from OmegaConf, which would parse and resolve it even while merging."""
        if "${" not in text:
            return text
        originals[placeholder := uuid.uuid4().hex] = text
        return placeholder

    with _convert_errors("Cannot read the config"):
        config = OmegaConf.create(map_strings(lambda text: insert_placeholder(str(text)), base))
    for key, value in overrides:
        with _convert_errors(f"Cannot set {key!s:.200}"):
            # Unknown keys are accepted here. Validation reports them with the nearest valid key.
            OmegaConf.update(config, str(key), map_strings(insert_placeholder, value))
    with _convert_errors("Cannot resolve the config"):
        merged = map_strings(lambda text: originals.get(text, text), OmegaConf.to_container(config))
        return resolve_templates(merged)


@contextlib.contextmanager
def _convert_errors(prefix: str) -> Iterator[None]:
    """Convert OmegaConf's exceptions to an `InputError` that starts with `prefix`."""
    try:
        yield
    except RecursionError:
        raise InputError(f"{prefix}: it is nested too deeply, or refers to itself.") from None
    except (OmegaConfBaseException, ValueError, TypeError) as error:
        raise InputError(f"{prefix}: {str(error).splitlines()[0]}") from None
