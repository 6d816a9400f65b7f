"""The config that selects and launches a Unity player."""

import dataclasses
import hashlib
import re
from pathlib import Path
from typing import Annotated

from footsiesgym.errors import InputError
from footsiesgym.utils.paths import resolve_path
from footsiesgym.utils.validation import Range

DEFAULT_ENV_ID = "PushBlock"
EDITOR_PORT = 5004
Pixels = Annotated[int, Range(1, 16_384)]
Parameter = Annotated[float, Range(-3e38, 3e38)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LaunchConfig:
    """The keys that are not part of an agent's contract. docs/unity.md explains each."""

    binary_path: str | None = None
    player_args: tuple[str, ...] = ()
    cache_dir: str | None = None
    editor: bool = False
    editor_port: Annotated[int, Range(1, 65535)] = EDITOR_PORT
    timeout: Annotated[float, Range(0, 86_400, is_low_inclusive=False)] = 60.0
    no_graphics: bool | None = None
    width: Pixels = 84
    height: Pixels = 84
    quality_level: Annotated[int, Range(0, 100)] = 5
    time_scale: Annotated[float, Range(0, 100, is_low_inclusive=False)] = 20.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlayerConfig(LaunchConfig):
    """All that is needed to start a player. docs/unity.md explains each key."""

    env_id: str = ""  # defaults to the name of the executable
    parameters: dict[str, Parameter] = dataclasses.field(default_factory=dict)
    # Agent files store this instead of player_args, so that an untrusted file cannot pass any.
    args_hash: str = ""

    def __post_init__(self) -> None:
        if self.editor and (self.binary_path or self.player_args):
            raise InputError("editor=true launches no player. Omit binary_path and player_args.")
        for key in ("binary_path", "cache_dir"):  # runners have other working directories
            if path := getattr(self, key):
                object.__setattr__(self, key, str(resolve_path(path)))
        object.__setattr__(self, "env_id", self.env_id or self._get_default_env_id())
        # Agent files and clients supply env_id, so it must not traverse out of the cache directory.
        if not re.fullmatch(r"\w[\w.-]{0,99}", self.env_id):
            raise InputError(
                f"env_id must be a plain name, such as {DEFAULT_ENV_ID}, not {self.env_id!r:.120}. "
                "Give a path as binary_path."
            )
        if self.player_args:
            digest = hashlib.sha256(ascii(tuple(self.player_args)).encode())
            object.__setattr__(self, "args_hash", digest.hexdigest()[:12])
        if not re.fullmatch("([0-9a-f]{12})?", self.args_hash):
            raise InputError("args_hash is computed from player_args. Omit it.")
        for key in self.parameters:
            if not key.isascii():
                raise InputError(f"Unity reads a parameter's name as ASCII. Rename {key!r:.80}.")

    def _get_default_env_id(self) -> str:
        if self.binary_path:
            path = Path(self.binary_path)  # many build directories are named Build
            executable = resolve_executable(path) if path.is_dir() else None
            return re.sub(r"\W", "_", (executable or path).stem)
        return "Editor" if self.editor else DEFAULT_ENV_ID


def resolve_executable(path: Path) -> Path | None:
    """Return the executable at `path` or the only one in that build directory, or else None.

    Symlinks are resolved, because a player loads its data from its executable's directory.
    """
    patterns = "*.x86_64", "Contents/MacOS/*", "*.app/Contents/MacOS/*"
    matches = [match for pattern in patterns for match in path.glob(pattern)]
    executable = matches[0] if len(matches) == 1 else path
    return executable.resolve() if executable.is_file() else None
