"""Agent aliases ("nicknames" on the command line), stored as one JSON file each."""

import json
from pathlib import Path
from typing import NamedTuple

from components.storage.run_directory import ALIASES_DIRECTORY, FORMAT_VERSION, get_name_error
from footsiesgym.errors import InputError
from footsiesgym.utils.files import write_atomically
from footsiesgym.utils.paths import resolve_path


class Alias(NamedTuple):
    """The target of an alias. The field names are the stored JSON keys."""

    agent: str  # the agent's name when the alias was created
    file: str  # relative to the results directory if inside it, so that the directory can move
    identity: str


class AliasStore:
    """The aliases in the results directory `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def list_names(self) -> list[str]:
        """Return the names of all aliases, sorted."""
        return sorted(path.name for path in (self._root / ALIASES_DIRECTORY).glob("[!.]*"))

    def __contains__(self, name: str) -> bool:
        return not get_name_error(name) and self._get_path(name).is_file()

    def get_alias(self, name: str) -> Alias:
        """Return the alias `name`, which must exist. Raises `InputError` if its file is corrupt."""
        try:
            values = json.loads(self._get_path(name).read_bytes())
            return Alias(*(str(values[field]) for field in Alias._fields))
        except ValueError, KeyError, TypeError:
            raise InputError(
                f"{self._get_path(name)} is corrupt. Forget that nickname, then add it again."
            ) from None

    def add_alias(self, name: str, agent: str, path: Path, identity: str) -> None:
        """Store `name` as an alias of `agent`, whose file is `path` and content hash `identity`."""
        path, root = resolve_path(str(path)), self._root.absolute()
        file = path.relative_to(root) if path.is_relative_to(root) else path
        values = {"format_version": FORMAT_VERSION, **Alias(agent, str(file), identity)._asdict()}
        self._get_path(name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._get_path(name), json.dumps(values).encode())

    def remove_alias(self, name: str) -> None:
        """Delete the alias `name`. The agent file is not affected."""
        self._get_path(name).unlink()

    def _get_path(self, name: str) -> Path:
        return self._root / ALIASES_DIRECTORY / name
