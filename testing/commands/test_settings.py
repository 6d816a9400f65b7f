"""Tests which annotations of a dataclass are config keys."""

import dataclasses
from typing import ClassVar

import pytest

from footsiesgym import InputError
from footsiesgym.utils.validation import validate_config
from testing.support.helpers import create_small_config


class Mixin:
    inherited: int = 0


@dataclasses.dataclass
class Section(Mixin):
    size: int = 1
    _: dataclasses.KW_ONLY
    LIMIT: ClassVar[int] = 5
    derived: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.derived = 2 * self.size


@dataclasses.dataclass
class Root:
    section: Section


@pytest.mark.parametrize("key", ["LIMIT", "derived", "inherited", "_"])
def test_validate_config_accepts_and_suggests_only_constructor_fields(key):
    assert validate_config(Section, {"size": 3}).derived == 6
    with pytest.raises(InputError, match=key):
        validate_config(Section, {key: 1})
    with pytest.raises(InputError) as error:
        validate_config(Root, {key: 1})
    assert f"section.{key}" not in str(error.value)


@pytest.mark.parametrize("override", ["TOLERATED=[port]", "env.TOLERATE=[port]"])
def test_run_config_does_not_suggest_class_variable(override):
    with pytest.raises(InputError) as error:
        create_small_config(override)
    assert "env.TOLERATED" not in str(error.value)
