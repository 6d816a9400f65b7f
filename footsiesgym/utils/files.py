"""Atomic file writes, which leave no partial file if the process dies, and checksums."""

import hashlib
import os
import re
import uuid
from pathlib import Path

CHECKSUM_BYTES = hashlib.sha256().digest_size


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file in the same directory, then rename it to `path`."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        error.filename = str(path)  # report the target path, not the temporary one
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def is_temporary_file(path: Path) -> bool:
    """Return whether `path` is named like a temporary file of `write_atomically`."""
    return re.fullmatch(r"\.[0-9a-f]{32}\.partial", path.name) is not None


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary files that interrupted writes left in `directory`."""
    for path in filter(is_temporary_file, directory.iterdir()):
        path.unlink()


def append_checksum(content: bytes) -> bytes:
    """Return `content` followed by its SHA-256 digest, for `read_checksummed`."""
    return content + hashlib.sha256(content).digest()


def read_checksummed(path: Path) -> bytes | None:
    """Return the file's content without its checksum, or None if it is unreadable or corrupt."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[:-CHECKSUM_BYTES]
    return content if append_checksum(content) == stored else None
