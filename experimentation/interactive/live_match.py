"""Implements `footsies play`: assigns the players, shows the match and writes its recordings."""

import argparse
import contextlib
import secrets
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from components.storage.reserved_names import HUMAN
from experimentation.common.game_selection import choose_game, get_required_spec, split_overrides
from experimentation.common.output_files import write_file
from experimentation.common.process import interrupt_on_sigterm, suspend_garbage_collection
from experimentation.interactive.match_viewer import MatchViewer
from experimentation.interactive.players import PlayerAssignment
from experimentation.interactive.replays import SUFFIX, Replay, read_replay
from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError
from footsiesgym.registry import find_game
from footsiesgym.screen.canvas import draw_notice
from footsiesgym.screen.live import InputSource, LiveMatch, record_gif
from footsiesgym.screen.window import Window
from footsiesgym.utils.sockets import Port
from footsiesgym.utils.validation import SeedInteger, validate_value

if TYPE_CHECKING:
    from models.agent import Agent

RULE_OPTIONS = ("wins", "round_frames")


def play_match(options: argparse.Namespace) -> None:
    """Play the match or replay that the command-line `options` describe."""
    server_config = _get_server_config(options)
    _check_recordings(options)
    replay = _read_replay(options) if options.replay else None
    requested, overrides = _split_arguments(options.players)
    seed = secrets.randbelow(10**6) if options.seed is None else options.seed
    validate_value(SeedInteger, seed, "--seed")
    with contextlib.ExitStack() as stack:
        stack.enter_context(interrupt_on_sigterm())
        window = None
        if not options.record or HUMAN in requested:
            window = _open_window(stack, not replay and (HUMAN in requested or len(requested) < 2))
        if replay is None:
            with suspend_garbage_collection():  # speeds up importing torch
                players = _assign_players(requested, overrides)
            game = players.spec.name
            match = players.start(_get_rule_options(options), server_config, seed)
        else:
            game, (match, source) = replay.game, replay.start(server_config)
        stack.callback(match.close)
        if replay is None and HUMAN in players.names:
            window = window or _open_window(stack, has_human=True)
        viewer = MatchViewer(window, match, options.hitboxes) if window else None
        if replay is None:
            source = _prepare_input_source(players, match, viewer, seed)
        try:
            _play_until_over(match, source, viewer)
        finally:  # record the partial match after an interrupt or a lost server
            stack.close()
            print(match.format_summary())
            if match.inputs:  # an empty match must not overwrite an existing recording
                _write_recordings(Replay.from_match(game, match), options)


def _get_server_config(options: argparse.Namespace) -> dict[str, Any]:
    if options.port is None:
        if options.host:
            raise InputError("--host needs --port.")
        return {}
    return {
        "port": validate_value(Port, options.port, "--port"),
        "host": options.host or "localhost",
    }


def _check_recordings(options: argparse.Namespace) -> None:
    """Check that the output paths are writable first, since a human's match cannot be repeated."""
    for path in options.record:
        if options.replay and path.resolve() == options.replay.resolve():
            raise InputError(f"{path} is the --replay input. Record to another file.")
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {error.strerror}. Use another directory."
            ) from None


def _get_rule_options(options: argparse.Namespace) -> dict[str, Any]:
    return {key: value for key in RULE_OPTIONS if (value := getattr(options, key)) is not None}


def _read_replay(options: argparse.Namespace) -> Replay:
    if options.players or _get_rule_options(options) or options.seed is not None:
        raise InputError("A replay has its own players and rules. Leave out those, and --seed.")
    return read_replay(options.replay)


def _split_arguments(arguments: list[str]) -> tuple[list[str], list[str]]:
    requested, overrides = split_overrides(arguments)
    for name in requested:
        if name.endswith(SUFFIX):
            raise InputError(f"To play a replay back, write --replay {name}")
    return requested, overrides


def _open_window(stack: contextlib.ExitStack, has_human: bool) -> Window:
    """Open a window with a loading notice, to show while the agents load, which takes seconds."""
    alternative = "have agents play with --record" if has_human else "use --record FILE.gif"
    window = Window("footsiesgym", alternative)
    stack.callback(window.close)
    window.show(draw_notice("Loading. The first run takes longer."))
    return window


def _assign_players(requested: list[str], overrides: list[str]) -> PlayerAssignment:
    spec = choose_game(requested, overrides)
    names = _fill_seats(requested, spec)
    agents = _load_agents(names, spec) if set(names) != {HUMAN} else {}
    return PlayerAssignment(spec, names, agents)


def _fill_seats(requested: list[str], spec: GameSpec) -> list[str]:
    """Return a name for each seat. A single agent plays a human, and the last name is repeated."""
    names, seat_count = requested or [HUMAN], len(spec.seats)
    if len(names) > seat_count:
        raise InputError(
            f"{spec.name} has {seat_count} seat{'s' * (seat_count > 1)} with these settings. "
            "Give at most that many players."
        )
    if len(names) == 1 < seat_count:
        names = [HUMAN, find_game(spec.name).default_opponent if names == [HUMAN] else names[0]]
    return names + names[-1:] * (seat_count - len(names))


def _load_agents(names: Sequence[str], spec: GameSpec) -> dict[int, Agent]:
    import torch

    from components.matches import check_same_game_source
    from components.module_repository import ModuleRepository

    torch.set_num_threads(1)
    repository = ModuleRepository()
    agents = {
        seat: repository.get(name, get_required_spec(name, spec))
        for seat, name in enumerate(names)
        if name != HUMAN
    }
    if len(games := sorted({agent.spec.name for agent in agents.values()})) > 1:
        raise InputError(f"The agents must be for one game, not {' and '.join(games)}.")
    check_same_game_source(list(agents.values()))
    return agents


def _prepare_input_source(
    players: PlayerAssignment, match: LiveMatch, viewer: MatchViewer | None, seed: int
) -> InputSource:
    if viewer:
        # Exempt what this imports from garbage collection, which could stall the match.
        with suspend_garbage_collection():
            _warm_up_kernels(players, match)
    source = players.create_input_source(match, seed, viewer)
    if len(players.agents) == len(players.names):
        print(f"Playing with --seed {seed}", flush=True)
    return source


def _warm_up_kernels(players: PlayerAssignment, real_match: LiveMatch) -> None:
    """Load the kernels in a temporary match, so that loading does not stall `real_match`."""
    match = type(real_match)(real_match.rules, real_match.names, {})
    for seat, agent in players.agents.items():
        match.create_controller(seat, agent.fork(), agent.spec)()
    while not match.inputs:
        match.play_frame(lambda: (0,) * len(players.names))
    match.draw()


def _play_until_over(match: LiveMatch, source: InputSource, viewer: MatchViewer | None) -> None:
    if viewer is not None:
        viewer.run(source)
        return
    while not match.is_over:
        match.play_frame(source)


def _write_recordings(replay: Replay, options: argparse.Namespace) -> None:
    """Write the --record files. GIFs are rendered from the replay, so live play is not slowed."""
    for path in sorted(options.record, key=lambda path: path.suffix.lower() != SUFFIX):
        is_replay = path.suffix.lower() == SUFFIX
        content = replay.encode() if is_replay else record_gif(*replay.start(), options.hitboxes)
        write_file(path, content)
        print(f"Wrote {path}")
