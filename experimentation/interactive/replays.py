"""Replay files: the rules and inputs of a match as JSON, which reproduce it exactly."""

import dataclasses
import hashlib
import itertools
import json
from pathlib import Path
from typing import Annotated, Any, Self

from footsiesgym.errors import InputError
from footsiesgym.registry import GAMES, describe_game, get_live_match_class
from footsiesgym.screen.live import InputSource, LiveMatch
from footsiesgym.utils.text_files import read_text
from footsiesgym.utils.validation import Range, validate_config

FORMAT_VERSION = 1
SUFFIX = ".replay"
MAX_BYTES = 20_000_000  # hours of play, even if the inputs change on every frame
MAX_NAME_LENGTH = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class Replay:
    """Holds the contents of a replay file. The field names are its JSON keys."""

    game: str
    rules_version: int
    settings: dict[str, Any]
    players: tuple[str, ...]
    # Run-length encoded: each entry is a frame count, followed by every seat's input.
    inputs: tuple[tuple[Annotated[int, Range(0, 10**9)], ...], ...]

    @classmethod
    def from_match(cls, game: str, match: LiveMatch) -> Self:
        """Create the replay of the frames that `match` has played so far."""
        runs = itertools.groupby(match.inputs)
        return cls(
            game=game,
            rules_version=describe_game(game).rules_version,
            settings=match.serialize_rules(),
            players=tuple(match.names),
            inputs=tuple((len(list(frames)), *held) for held, frames in runs),
        )

    def start(self, server_config: dict[str, Any] | None = None) -> tuple[LiveMatch, InputSource]:
        """Return a new match in its initial state, and the source of the recorded inputs."""
        match_class = get_live_match_class(self.game)
        frames = (tuple(held) for count, *held in self.inputs for _ in range(count))
        rules: Any = validate_config(match_class.rules_class, self.settings)
        return match_class(rules, self.players, server_config or {}), lambda: next(frames, None)

    def encode(self) -> bytes:
        """Serialize the replay, with its format version and hash."""
        values = {"format_version": FORMAT_VERSION, **vars(self)}
        return _encode_json(values | {"sha256": _compute_hash(values)}) + b"\n"


def read_replay(path: Path) -> Replay:
    """Read and validate a replay file. Raise InputError if it is corrupt or incompatible."""
    text = read_text(path, MAX_BYTES, "a replay")
    try:
        values = json.loads(text)
        is_supported = (version := values["format_version"]) == FORMAT_VERSION
        replay = _parse_replay(values) if is_supported else None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"{path} is corrupt or not a replay ({cause}). Use another copy."
        ) from None
    if replay is None:
        raise InputError(
            f"{path} has format version {version!r:.40}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade footsiesgym."
        )
    _check_game(replay, path)
    return replay


def _parse_replay(values: dict[str, Any]) -> Replay:
    if values.pop("sha256") != _compute_hash(values):
        raise InputError("its contents do not match its hash")
    del values["format_version"]
    return validate_config(Replay, values)


def _check_game(replay: Replay, path: Path) -> None:
    """Validate an untrusted replay: it must name a built-in game, and have only valid inputs."""
    if replay.game not in GAMES:
        raise InputError(f"{path} is a replay of the unknown game {replay.game!r:.80}.")
    spec, match_class = describe_game(replay.game), get_live_match_class(replay.game)
    if replay.rules_version != spec.rules_version:
        raise InputError(
            f"{path} was played under version {replay.rules_version} of the rules, and this "
            f"release has version {spec.rules_version}. Use the release that recorded it."
        )
    try:
        rules: Any = validate_config(match_class.rules_class, replay.settings, "settings")
        seat_count = match_class.count_seats(rules)
        if len(replay.players) != seat_count or max(map(len, replay.players)) > MAX_NAME_LENGTH:
            raise InputError(
                f"It must name {seat_count} players, in up to {MAX_NAME_LENGTH} characters each."
            )
        if any(
            len(run) != 1 + seat_count or max(run[1:]) > match_class.max_input
            for run in replay.inputs
        ):
            raise InputError(f"Its inputs are invalid for {replay.game}.")
    except InputError as error:
        raise InputError(f"{path} is corrupt. {error}") from None


def _compute_hash(values: dict[str, Any]) -> str:
    """Hash the values rather than the text, so that line endings and indentation do not matter."""
    return hashlib.sha256(_encode_json(values, sort_keys=True)).hexdigest()


def _encode_json(values: dict[str, Any], sort_keys: bool = False) -> bytes:
    return json.dumps(values, separators=(",", ":"), sort_keys=sort_keys).encode()
