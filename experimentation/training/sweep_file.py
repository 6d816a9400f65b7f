"""Reads and writes sweep.json, which marks a directory of trials and describes each trial."""

import json
from typing import Any

from components.storage.run_directory import FORMAT_VERSION, RunDirectory
from footsiesgym.errors import InputError
from footsiesgym.utils.files import is_temporary_file, write_atomically

CACHE_KEY = "study"  # marks the file of a `TrialCache`; the file of a sweep has `tune`


def read_sweep(directory: RunDirectory, kind: str) -> dict[str, Any] | None:
    """Return the contents of sweep.json, or None if `directory` is unused.

    Args:
        kind: the key that the file must have: `tune` or `CACHE_KEY`.
    """
    if not directory.sweep_file.exists():
        paths = list(directory.path.iterdir()) if directory.path.exists() else []
        if any(path != directory.lock_file and not is_temporary_file(path) for path in paths):
            raise InputError(f"{directory.path} contains other files. Choose another name.")
        return None
    try:
        sweep = json.loads(directory.sweep_file.read_bytes())
        version = sweep["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{directory.sweep_file} is corrupt: {error}. Restore a copy.") from None
    if version != FORMAT_VERSION:
        raise InputError(f"{directory.sweep_file} is from a later release. Upgrade footsiesgym.")
    if kind not in sweep:
        owner = "`compare` or `exploit`" if CACHE_KEY in sweep else "`train --tune`"
        raise InputError(f"{directory.path} contains the runs of {owner}. Choose another name.")
    return sweep


def write_sweep(directory: RunDirectory, sweep: dict[str, Any]) -> None:
    """Replace the sweep.json of `directory` atomically."""
    write_atomically(directory.sweep_file, json.dumps(sweep, indent=2).encode())
