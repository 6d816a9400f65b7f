"""Generators define the row types of each section. They are data, so that kernels can run them."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from footsiesgym.crossy_road.rows import Weight, check_range
from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.utils.validation import Range, validate_value

MAX_SECTION_TYPES = 16
MAX_STRETCHES = 8
MAX_SECTION_ROWS = 24
Probability = Annotated[float, Range(0, 1)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stretch:
    """Describes consecutive rows sampled from one set of types. See docs/crossy-road.md."""

    rows: dict[str, Weight]
    count: tuple[Annotated[int, Range(0, MAX_SECTION_ROWS)], ...] = (1, 1)
    alike: bool = False
    chance: Probability = 0.0
    fading: Probability = 1.0
    gain: Probability = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class SectionType:
    """Describes a section: its stretches in order, and its sampling weight."""

    stretches: tuple[Stretch, ...]
    weight: Weight = 1.0

    @property
    def min_rows(self) -> int:
        """The section's minimum row count."""
        return sum(stretch.count[0] for stretch in self.stretches)

    @property
    def max_rows(self) -> int:
        """The section's maximum row count, excluding the rows that `chance` adds."""
        return sum(stretch.count[1] for stretch in self.stretches)


def _make_section(*stretches: Stretch) -> SectionType:
    return SectionType(stretches=stretches)


def _make_lookalike(chance: float, gain: float) -> tuple[SectionType, ...]:
    bush, growth = Stretch(rows={"Bush": 1}), {"chance": chance, "gain": gain}
    road, river = (
        Stretch(rows={name: 1}, fading=fading, **growth)  # type: ignore[arg-type]
        for name, fading in (("Road", 0.7), ("Logs", 0.5))
    )
    grass = Stretch(rows={"Bush": 0.9, "Empty": 0.1}, count=(0, 0), chance=1, fading=0.2)
    return (
        _make_section(road, bush),
        _make_section(river, Stretch(rows={"Bush": 0.3, "Lilypad": 0.7})),
        _make_section(Stretch(rows={"Rail": 1}, count=(1, 2)), bush),
        _make_section(Stretch(rows={"Empty": 1}), grass),
    )


def _make_five_rows(**rows: float) -> tuple[SectionType, ...]:
    return (_make_section(Stretch(rows=rows, count=(5, 5))),)


BUILT_IN_GENERATORS: dict[str, tuple[SectionType, ...]] = {
    "hybrid": (
        _make_section(
            Stretch(rows={"Road": 1, "Logs": 1, "Rail": 1}, count=(1, 4), alike=True),
            Stretch(rows={"Empty": 1, "Bush": 1, "Lilypad": 1}),
        ),
    ),
    "default": _make_five_rows(Empty=1, Bush=1, Lilypad=2, Road=2, Logs=2, Rail=2),
    "nologs": _make_five_rows(Empty=1, Bush=1, Lilypad=1, Road=1, Rail=1),
    "allgrass": _make_five_rows(Empty=4, Bush=1),
    "alllogs": (
        _make_section(Stretch(rows={"Logs": 1}, count=(3, 3)), Stretch(rows={"Empty": 1})),
    ),
    "lookalike": _make_lookalike(chance=1, gain=0),
    "lookalikeincdif": _make_lookalike(chance=0.5, gain=0.01),
}


def parse_generator(
    name: str, custom_generators: Mapping[str, Any], row_names: Collection[str]
) -> tuple[SectionType, ...]:
    """Validate all of `custom_generators`, and return the section types of the generator `name`.

    `row_names` holds the row types that a stretch may use.
    """
    generators = dict(BUILT_IN_GENERATORS)
    for custom_name, sections in custom_generators.items():
        key = f"generators.{custom_name}"
        generators[custom_name] = parsed = validate_value(tuple[SectionType, ...], sections, key)
        if len(parsed) > MAX_SECTION_TYPES or not sum(section.weight for section in parsed):
            raise InputError(
                f"{key} must list 1 to {MAX_SECTION_TYPES} sections, one with a weight above 0."
            )
        for section in parsed:
            _check_section(section, key, row_names)
    if name not in generators:
        raise make_unknown_name_error("generator", name, generators)
    return generators[name]


def _check_section(section: SectionType, key: str, row_names: Collection[str]) -> None:
    for stretch in section.stretches:
        check_range(stretch.count, f"Each count in {key}")
        for name in stretch.rows:
            if name not in row_names:
                raise make_unknown_name_error(f"row in {key}:", name, row_names)
        if not sum(stretch.rows.values()):
            raise InputError(f"Each stretch of {key} needs a row with a weight above 0.")
    has_valid_size = section.min_rows >= 1 and section.max_rows <= MAX_SECTION_ROWS
    if len(section.stretches) > MAX_STRETCHES or not has_valid_size:
        raise InputError(
            f"Each section of {key} must have at most {MAX_STRETCHES} stretches, whose counts add "
            f"up to between 1 and {MAX_SECTION_ROWS}."
        )
