"""Writes the output files of commands."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from footsiesgym.utils.files import write_atomically


def write_json(path: Path, report: Any) -> None:
    """Write `report` to `path` as indented JSON."""
    write_file(path, (json.dumps(report, indent=2) + "\n").encode())


def write_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`, following symlinks. A regular file is replaced atomically."""
    if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
        path.write_bytes(content)
    else:
        write_atomically(path.resolve(), content)


def encode_csv(rows: Iterable[dict[str, Any]]) -> bytes:
    """Return `rows` as CSV with a header. All rows must have the same keys in the same order."""
    records, text = list(rows), io.StringIO()
    lines = [list(records[0]), *(list(row.values()) for row in records)]
    csv.writer(text).writerows(map(_escape_formula, line) for line in lines)
    return text.getvalue().encode(errors="backslashreplace")


def _escape_formula(value: Any) -> Any:
    """Prefix text that a spreadsheet would evaluate as a formula with an apostrophe."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
