"""Path resolution, the cache directory, and detection of shadowed packages."""

import importlib.util
import os
from pathlib import Path

import platformdirs

from footsiesgym.errors import InputError

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("models", "components", "callbacks", "experimentation")
MAX_FILE_NAME_BYTES = 255


class ShadowedPackageError(InputError, ImportError):
    """A user's package shadows the package of the same name in this project."""


def resolve_path(text: str) -> Path:
    """Return `text` as an absolute path, with ~ expanded."""
    max_bytes = max((len(part.encode(errors="replace")) for part in Path(text).parts), default=0)
    if "\0" in text or max_bytes > MAX_FILE_NAME_BYTES:
        raise InputError(f"{text!r:.80} cannot be a path: it is too long or contains a null byte.")
    # Path.expanduser would raise for an unknown user.
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111


def get_cache_directory() -> Path:
    """Return `FOOTSIES_CACHE_DIR` if it is set, or else the platform's cache directory."""
    directory = os.environ.get("FOOTSIES_CACHE_DIR") or platformdirs.user_cache_dir("footsiesgym")
    return resolve_path(directory)


def check_not_shadowed() -> None:
    """Raise `ShadowedPackageError` if one of `PACKAGES` would be imported from outside `ROOT`."""
    for name in PACKAGES:
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != ROOT / name:
            raise ShadowedPackageError(
                f"{spec.origin} hides footsiesgym's own `{name}` package. Use the `footsies` "
                "command or `python -P`, which ignore the working directory, or rename yours."
            )
