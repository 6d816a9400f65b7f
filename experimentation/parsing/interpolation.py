"""Resolves `${key}` and `${oc.env:NAME}` in OmegaConf's grammar, with a limit on the expansion.

OmegaConf's own resolution has no limit, so a few nested references take exponential time. It also
resolves every string, including those of stored runs and agent files, which may be untrusted.
"""

from collections.abc import Callable
from typing import Any

from omegaconf._utils import split_key
from omegaconf.grammar_parser import parse
from omegaconf.grammar_visitor import GrammarVisitor
from omegaconf.resolvers import oc

MAX_TEMPLATE_CHARACTERS = 1000  # the parser's time is quadratic in the nesting depth
MAX_EXPANDED_CHARACTERS = 20_000

type KeyPath = tuple[Any, ...]


class Template(str):
    """Marks a string from the user's file or command line. No other string is interpolated."""


def map_strings(function: Callable[[str], Any], value: Any) -> Any:
    """Return a copy of nested dicts and lists, with `function` applied to the string values."""
    if isinstance(value, dict):
        return {key: map_strings(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(function, item) for item in value]
    return function(value) if isinstance(value, str) else value


def mark_templates(value: Any) -> Any:
    """Return a copy of `value` in which each string that contains `${` is a `Template`."""
    return map_strings(lambda text: Template(text) if "${" in text else text, value)


def resolve_templates(config: dict[Any, Any]) -> dict[Any, Any]:
    """Return a copy of `config` in which each `Template` is replaced by its value.

    Raises:
        ValueError: a template is invalid, or the expansion exceeds `MAX_EXPANDED_CHARACTERS`.
        RecursionError: the references form a cycle.
    """
    return _Resolver(config).resolve_value(config, ())


class _Resolver:
    def __init__(self, config: dict[Any, Any]) -> None:
        self._config = config
        self._character_count = 0

    def resolve_value(self, value: Any, path: KeyPath) -> Any:
        if isinstance(value, dict):
            return {key: self.resolve_value(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.resolve_value(item, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, Template):
            return value
        if len(value) > MAX_TEMPLATE_CHARACTERS:
            raise ValueError(f"a value with ${{ is over {MAX_TEMPLATE_CHARACTERS:,} characters.")
        self._count_characters(value)
        visitor = GrammarVisitor(
            lambda key, _: self._resolve_reference(key, path), self._call_resolver, memo=None
        )
        return visitor.visit(parse(value))

    def _resolve_reference(self, key: str, template_path: KeyPath) -> Any:
        """Return the value of `key`, whose leading dots each go up a level from `template_path`."""
        dot_count = len(key) - len(key.lstrip("."))
        parent_path = template_path[:-dot_count]  # the root, if there are no dots
        value: Any = self._config
        path: KeyPath = ()
        for part in (*parent_path, *split_key(key[dot_count:])):
            if isinstance(value, Template):
                value = self.resolve_value(value, path)
            try:
                index = int(part) if isinstance(value, list) else part
                value, path = value[index], (*path, index)
            except LookupError, TypeError, ValueError:
                raise ValueError(f"${{{key}}} refers to no setting.") from None
        self._count_characters(value)
        return self.resolve_value(value, path)

    def _call_resolver(self, name: str, args: tuple[Any, ...], **_: Any) -> Any:
        if name != "oc.env":
            raise ValueError(f"{name!r} is not a supported resolver. The only one is oc.env.")
        try:
            value = oc.env(*args)
        except KeyError:
            raise ValueError(f"the environment variable {args[0]} is not set.") from None
        self._count_characters(value)
        return value

    def _count_characters(self, value: Any) -> None:
        self._character_count += len(str(value))
        if self._character_count > MAX_EXPANDED_CHARACTERS:
            raise ValueError(
                f"its ${{...}} references expand to over {MAX_EXPANDED_CHARACTERS:,} characters. "
                "Write the values out."
            )
