"""Row types: six built-in ones, and custom ones that each derive from a built-in one."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.utils.validation import Range, validate_config

# A row's kind selects its rules. Kinds >= ROAD move. ROAD and LOGS are rings, which wrap around.
KINDS = EMPTY, BUSH, LILYPAD, ROAD, LOGS, RAIL = range(6)
KIND_NAMES = ("Empty", "Bush", "Lilypad", "Road", "Logs", "Rail")
MAX_ROW_TYPES = 32
MAX_PATTERNS = 16
MAX_COLUMNS = 31
OCCUPIED, VACANT = "#", "."

CellCount = Annotated[int, Range(1, MAX_COLUMNS)]
Weight = Annotated[float, Range(0, 1e6)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowType:
    """Describes a row type. docs/crossy-road.md explains each key.

    A pair is a [min, max] range that each row samples from.
    """

    like: str
    density: tuple[Annotated[float, Range(0, 1)], ...] = (0, 0)
    patterns: tuple[str, ...] = ()
    cycle: tuple[Annotated[int, Range(1, 30_000)], ...] = (1, 1)
    directions: tuple[Weight, ...] = (1, 1, 0)  # left, right, stationary
    length: tuple[CellCount, ...] = (1, 1)
    gap: CellCount = 1
    most_pieces: CellCount = MAX_COLUMNS
    speed: tuple[CellCount, ...] = (1, 1)
    warning: Annotated[int, Range(0, 100)] = 0

    @property
    def kind(self) -> int:
        """The index in KINDS of the built-in type whose rules apply."""
        return KIND_NAMES.index(self.like)


# Each kind accepts only the keys that have a default here.
_RING_DEFAULTS = {"patterns": (), "directions": (1, 1, 0)}
BUILT_IN_ROWS: dict[str, dict[str, Any]] = {
    "Empty": {},
    "Bush": {"density": (0.1, 0.5), "patterns": ()},
    "Lilypad": {"density": (0.5, 0.8), "patterns": ()},
    "Road": {"density": (0.3, 0.5), "cycle": (50, 249), "length": (2, 4)}
    | {"gap": 2, "most_pieces": 3, **_RING_DEFAULTS},
    "Logs": {"density": (0.4, 0.8), "cycle": (100, 499), "length": (1, 4)}
    | {"gap": 1, "most_pieces": MAX_COLUMNS, **_RING_DEFAULTS},
    "Rail": {"speed": (3, 5), "cycle": (20, 49), "length": (7, 7)}
    | {"warning": 5, "directions": (1, 1, 0)},
}


def parse_row_types(overrides: Mapping[str, Mapping[str, Any]], columns: int) -> dict[str, RowType]:
    """Return all row types by name, the built-in ones first in the order of KINDS.

    `overrides` is the config's `rows`, which changes built-in types and adds custom ones.
    """
    types = {
        name: _parse_row_type(name, overrides.get(name, {}))
        for name in {**BUILT_IN_ROWS, **overrides}
    }
    if len(types) > MAX_ROW_TYPES:
        raise InputError(f"rows may add at most {MAX_ROW_TYPES - len(BUILT_IN_ROWS)} row types.")
    for name, row_type in types.items():
        _check_parameters(row_type, f"rows.{name}", columns)
        _check_patterns(row_type.patterns, f"rows.{name}.patterns", columns)
    return types


def check_range(pair: tuple[float, ...], key: str) -> None:
    """Raise an InputError that names `key` unless `pair` is a [min, max] range."""
    if len(pair) != 2 or pair[0] > pair[1]:
        raise InputError(f"{key} must be a range, as [min, max], not {list(pair)}.")


def _parse_row_type(name: str, values: Mapping[str, Any]) -> RowType:
    like = values.get("like", name)
    if like not in KIND_NAMES or (name in BUILT_IN_ROWS and like != name):
        raise InputError(
            f"rows.{name} must be a built-in row, or a new one whose `like` names one of them: "
            f"{', '.join(KIND_NAMES)}."
        )
    defaults = {"like": like, **BUILT_IN_ROWS[like]}
    for key in values:
        if key not in defaults:
            raise make_unknown_name_error(f"key of rows.{name}, a {like} row:", key, defaults)
    return validate_config(RowType, defaults | dict(values), f"rows.{name}")


def _check_parameters(row_type: RowType, key: str, columns: int) -> None:
    for name in ("density", "cycle", "length", "speed"):
        check_range(getattr(row_type, name), f"{key}.{name}")
    if len(row_type.directions) != 3 or not sum(row_type.directions):
        raise InputError(
            f"{key}.directions must be the weights of left, right and standing still, such as "
            "[1, 1, 0]."
        )
    if row_type.kind == RAIL and row_type.directions[-1]:
        raise InputError(f"A train cannot stand still. End {key}.directions with 0.")
    if row_type.kind == RAIL and row_type.cycle[0] <= row_type.warning + 1:
        raise InputError(f"{key}.cycle must be above its warning + 1, or no train would come.")
    if row_type.kind in (ROAD, LOGS) and row_type.length[0] + row_type.gap > columns:
        raise InputError(f"{key}.length and {key}.gap together must fit in {columns} columns.")


def _check_patterns(patterns: tuple[str, ...], key: str, columns: int) -> None:
    if len(patterns) > MAX_PATTERNS:
        raise InputError(f"{key} may list at most {MAX_PATTERNS} patterns.")
    for pattern in patterns:
        if len(pattern) != columns or set(pattern) - {OCCUPIED, VACANT}:
            raise InputError(
                f"Each of {key} must have {columns} cells, each {OCCUPIED} or {VACANT}, unlike "
                f"{pattern!r:.80}."
            )
