"""Converts a user's mapping to a dataclass, validating every key and value.

A field's annotation is its rule: `Annotated[int, Range(1, 60)]`, `Literal["a", "b"]`, `X | None`,
`tuple[X, ...]`, `dict[str, X]`, another dataclass, or a union of dataclasses discriminated by
`name`. Constraints across fields go in the dataclass's `__post_init__`.

Neither of pydantic's modes has these coercion rules (1e6 and NumPy scalars are integers, True and
"5" are not). Adapting it to them and to these error messages takes more code than this module.
"""

import dataclasses
import numbers
import os
import reprlib
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from footsiesgym.errors import InputError, make_unknown_name_error


@dataclasses.dataclass(frozen=True)
class Range:
    """Bounds a number. `high` is inclusive, and so is `low` if `is_low_inclusive`."""

    low: float
    high: float
    is_low_inclusive: bool = True

    def check(self, value: float, key: str) -> None:
        """Raise an `InputError` that names `key` if `value` is out of range."""
        is_above_low = value >= self.low if self.is_low_inclusive else value > self.low
        if not (is_above_low and value <= self.high):
            relation = "at least" if self.is_low_inclusive else "above"
            raise _make_value_error(
                key, f"{relation} {self.low:,} and at most {self.high:,}", value
            )


SeedInteger = Annotated[int, Range(0, 2**63 - 1)]


def optional_field(empty: Any) -> Any:
    """Return a dataclass field that `to_dict` omits while it has the value `empty()`.

    Files that lack the field imply that value, so their hashes are unchanged by adding it.
    """
    return dataclasses.field(default_factory=empty, metadata={"optional": True})


def to_dict(value: Any) -> Any:
    """Convert dataclasses to nested dicts, without their empty `optional_field` fields."""
    if isinstance(value, tuple) and any(map(dataclasses.is_dataclass, value)):
        return tuple(map(to_dict, value))
    if not dataclasses.is_dataclass(value):
        return value
    return {
        field.name: to_dict(item)
        for field in dataclasses.fields(value)
        if (item := getattr(value, field.name)) or "optional" not in field.metadata
    }


def get_setting_rules(schema: Any) -> dict[str, Any]:
    """Return the annotation of each field that the dataclass `schema` takes in its constructor.

    `ClassVar`s, `init=False` fields and the annotations of plain base classes are not settings.
    """
    hints = get_type_hints(schema, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(schema) if field.init}


def validate_config[Config](schema: type[Config], values: object, section: str = "") -> Config:
    """Build the dataclass `schema` from `values`. Errors name keys as `section.key`."""
    if not isinstance(values, Mapping):
        raise _make_value_error(section or "The config", "a mapping of keys to values", values)
    prefix = f"{section}." if section else ""
    rules = get_setting_rules(schema)
    for key in values:
        if key not in rules:
            candidates = _list_candidate_keys(key, rules, prefix)
            raise make_unknown_name_error("key", f"{prefix}{key}", candidates)
    for field in dataclasses.fields(schema):  # type: ignore[arg-type]
        is_required = field.default is field.default_factory is dataclasses.MISSING
        if is_required and field.init and field.name not in values:
            raise InputError(f"{prefix}{field.name} is missing. Give it a value.")
    return schema(**{key: validate_value(rules[key], values[key], prefix + key) for key in values})


def _list_candidate_keys(key: object, rules: dict[str, Any], prefix: str) -> list[str]:
    """Return the paths of `key` in the subsections that have it, or else this section's keys."""
    nested_keys = [
        f"{name}.{key}"
        for name, rule in rules.items()
        if any(key in get_setting_rules(schema) for schema in _list_schemas(rule))
    ]
    return [prefix + name for name in nested_keys or rules]


def _list_schemas(rule: Any) -> list[Any]:
    kinds = (kind for kind in get_args(rule) or [rule] if isinstance(kind, type))
    return list(filter(dataclasses.is_dataclass, kinds))


def _validate_tagged_union(schemas: list[Any], values: Any, section: str) -> Any:
    by_name = {get_args(get_type_hints(schema)["name"])[0]: schema for schema in schemas}
    if not isinstance(values, Mapping):
        return validate_config(schemas[0], values, section)
    if str(values.get("name")) not in by_name:
        raise make_unknown_name_error(section, values.get("name"), by_name)
    return validate_config(by_name[values["name"]], values, section)


def validate_value(rule: Any, value: Any, key: str) -> Any:
    """Check one value against the annotation `rule`, and return it as that type."""
    if type(value) is rule:  # the fast path, for large files
        return value
    origin, arguments = get_origin(rule), get_args(rule)
    if origin is Annotated:
        number = validate_value(arguments[0], value, key)
        arguments[1].check(number, key)
        return number
    if origin is Union:
        if len(schemas := _list_schemas(rule)) > 1:
            return _validate_tagged_union(schemas, value, key)
        return None if value is None else validate_value(arguments[0], value, key)
    if origin is Literal:
        if value not in arguments:
            raise _make_value_error(key, " or ".join(map(repr, arguments)), value)
        return arguments[arguments.index(value)]
    if origin is tuple:
        if not isinstance(value, list | tuple):
            raise _make_value_error(key, "a list in square brackets", value)
        return tuple(
            validate_value(arguments[0], item, f"{key}[{i}]") for i, item in enumerate(value)
        )
    if origin is dict:
        if not isinstance(value, Mapping):
            raise _make_value_error(key, "a mapping of names to values", value)
        names = [validate_value(str, name, f"Each key in {key}") for name in value]
        return {name: validate_value(arguments[1], value[name], f"{key}.{name}") for name in names}
    if isinstance(rule, type) and dataclasses.is_dataclass(rule):
        return validate_config(rule, value, key)
    return _validate_json_keys(value, key) if rule is Any else _validate_scalar(rule, value, key)


def _validate_json_keys(value: Any, key: str) -> Any:
    """Reject non-string keys, which storing the config as JSON would silently convert."""
    if isinstance(value, Mapping):
        validate_value(dict[str, Any], value, key)
    for item in value if isinstance(value, list | tuple) else ():
        _validate_json_keys(item, key)
    return value


def _validate_scalar(kind: type, value: Any, key: str) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    is_bool = isinstance(value, bool | np.bool_)
    is_overflow = isinstance(value, int) and abs(value) > sys.float_info.max
    is_number = isinstance(value, numbers.Real) and not (is_bool or is_overflow)
    expected, is_valid = {
        bool: ("true or false", is_bool),
        str: ("text", isinstance(value, str)),
        float: ("a number", is_number),
        int: ("a whole number", is_number and value % 1 == 0),  # such as 1e6
    }[kind]
    if not is_valid:
        raise _make_value_error(key, expected, value)
    return kind(value)


def _make_value_error(key: str, expected: str, value: object) -> InputError:
    return InputError(f"{key} must be {expected}, not {reprlib.repr(value)}.")
