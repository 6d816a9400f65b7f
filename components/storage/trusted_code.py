"""Records the custom code that the user trusted for each run, so that it is specified only once.

The record is stored outside the run directory, keyed by a hash of that directory's absolute path. A
run that is copied from elsewhere is therefore not trusted.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from footsiesgym.utils.files import write_atomically
from footsiesgym.utils.plugins import CodeReference, restore_trust


def record_trusted_code(
    root: Path, run_name: str, code_references: Iterable[CodeReference], append: bool
) -> None:
    """Record `code_references` as trusted for the run `run_name` in the results directory `root`.

    With `append`, existing entries are kept, even those whose files are currently missing.
    Otherwise the record is replaced, and those of its trials are deleted. A `run_name` of the form
    "study/trial-001" has a record of its own, which overrides that of "study".
    """
    path = _get_record_path(root, *run_name.split("/"))
    for trial_path in () if append else list(path.parent.glob(f"{path.stem}.*.json")):
        trial_path.unlink()
    existing = json.loads(path.read_bytes()) if append and path.exists() else []
    added = [code.reference for code in code_references]
    if references := [reference for reference in existing if reference not in added] + added:
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, json.dumps(references).encode())
    else:
        path.unlink(missing_ok=True)


def restore_trusted_code(root: Path, path: Path) -> None:
    """Trust the recorded code of the run or sweep that contains `path`, if it is in `root`."""
    for reference in read_trusted_references(root, path):
        restore_trust(reference)


def read_trusted_references(root: Path, path: Path) -> list[str]:
    """Return the recorded references of the run that contains `path`. Later ones take priority."""
    parts = Path(os.path.relpath(path.absolute(), root.absolute())).parts or ("",)
    record_paths = (_get_record_path(root, *parts[:1]), _get_record_path(root, *parts[:2]))
    return [
        reference
        for record_path in dict.fromkeys(record_paths)
        if record_path.exists()
        for reference in json.loads(record_path.read_bytes())
    ]


def _get_record_path(root: Path, run_name: str, *trial_name: str) -> Path:
    key = hashlib.sha256(os.fsencode(root.resolve() / run_name)).hexdigest()
    return root / ".named-code" / ".".join([key, *trial_name, "json"])
