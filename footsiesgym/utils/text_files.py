"""Reading and validation of small text files that users write."""

from pathlib import Path

from footsiesgym.errors import InputError


def read_text(path: Path, max_bytes: int, kind: str) -> str:
    """Read a UTF-8 file of at most `max_bytes`. Errors call it `kind`, such as "a map"."""
    try:
        with path.open("rb") as file:  # which may be a pipe
            content = file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}: {cause}. Give the path of {kind}.") from None
    if len(content) > max_bytes:
        raise InputError(f"{path} is over {max_bytes:,} bytes, too large for {kind}.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_grid(setting: str, key: str, max_bytes: int) -> tuple[str, list[str]]:
    """Parse the value of the setting `key`: rows separated by /, or the path of a .txt file.

    Returns:
        The grid's name for error messages, and its non-blank rows in lowercase.
    """
    name, text = key, setting
    if setting.lower().endswith(".txt"):
        name, text = f"The {key} in {setting}", read_text(Path(setting), max_bytes, f"a {key}")
    return name, list(filter(None, map(str.strip, text.lower().replace("/", "\n").splitlines())))


def check_rectangle(name: str, rows: list[str], max_side: int) -> None:
    """Raise `InputError` unless `rows` form a rectangle with no side longer than `max_side`."""
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise InputError(
                f"{name} is ragged: row {number} has {len(row)} cells, and row 1 has "
                f"{len(rows[0])}. Fill the short rows with '.'."
            )
    if max(len(rows), len(rows[0])) > max_side:
        raise InputError(f"{name} may be at most {max_side} cells high and wide.")
