"""Live matches, their window, and their replays."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageGrab, ImageSequence

from components.module_repository import ModuleRepository
from experimentation import play
from experimentation.interactive.match_viewer import MatchViewer
from experimentation.interactive.replays import MAX_BYTES, read_replay
from footsiesgym import InputError, Player, describe_game, make_batch
from footsiesgym.footsies.game.constants import ActionBits, ActionID
from footsiesgym.footsies.live_match import FootsiesMatch, MatchRules
from footsiesgym.footsies.tables import MOVE_IDS
from footsiesgym.screen.window import FrameLimiter
from footsiesgym.utils.processes import wait_until
from testing.support.fake_window import FakeWindow
from testing.support.helpers import (
    DATA,
    FOOTSIES,
    REPOSITORY,
    SMALL_LSTM,
    create_fixed_policy_agent,
    create_untrained_agent,
    run_command,
    run_subprocess,
    sample_random_actions,
)

STORED_REPLAY = DATA / "format-1.replay"


class RecordingPlayer(Player):
    """Plays a fixed sequence of actions, and records its inputs."""

    def __init__(self, actions):
        super().__init__()
        self.actions, self.observations, self.episode_starts = iter(actions), [], []

    def act(self, observations, first, mask=None, rows=None):
        self.observations.append(observations[0].copy())
        self.episode_starts.append(bool(first[0]))
        return np.array([next(self.actions)])


def create_match(**rules):
    return FootsiesMatch(MatchRules(**rules), ["a", "b"], {})


def play_until_over(match, source):
    while not match.is_over:
        match.play_frame(source)
    return match


def create_input_source(match, players, settings):
    specs = [describe_game("footsies", **config) for config in settings]
    controllers = [match.create_controller(n, players[n], specs[n]) for n in range(2)]
    return lambda: tuple(controller() for controller in controllers)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"frame_skip": 3, "action_delay": 0, "use_special_charge_action": True, "action_slots": 9},
    ],
)
def test_live_match_observations_equal_training_observations(settings):
    game, match = make_batch("footsies", **settings), create_match()
    actions = sample_random_actions(3000, 1, game.spec.action_space.n)
    players = [RecordingPlayer(actions[:, 0, seat]) for seat in range(2)]
    play_until_over(match, create_input_source(match, players, [settings] * 2))
    step, winners, is_first = game.reset(), [], True
    for index, chosen in enumerate(actions[: len(players[0].observations)]):
        assert np.array_equal(
            [player.observations[index] for player in players], step.observations[0]
        )
        assert players[1].episode_starts[index] == is_first
        if is_first := (step := game.step(chosen)).game_over[0]:
            winners.append({1: 0, -1: 1, 0: None}[step.scores[0, 0]])
    assert match.winners == winners
    assert max(winners.count(0), winners.count(1)) == 3


def test_live_match_uses_each_agents_frame_skip_and_delay():
    match = create_match(wins=1, round_frames=24)
    players = [RecordingPlayer([2, 0] * 99) for _ in range(2)]
    settings = [{"frame_skip": 2, "action_delay": 0}, {"frame_skip": 4, "action_delay": 16}]
    play_until_over(match, create_input_source(match, players, settings))
    p1, p2 = zip(*match.inputs, strict=True)
    assert list(p1) == [ActionBits.RIGHT, ActionBits.RIGHT, 0, 0] * 6
    assert list(p2) == [0] * 16 + [ActionBits.LEFT] * 4 + [0] * 4


def test_live_match_ends_after_three_draws():
    match = play_until_over(create_match(round_frames=10), lambda: (0, 0))
    assert (match.format_summary(), len(match.inputs)) == ("a 0, b 0, with 3 drawn", 30)


def play_keys(monkeypatch, frames, key_seats):
    """Play `frames` of keys in a viewer. Return the match and the images that were shown."""
    monkeypatch.setattr(FrameLimiter, "wait", lambda _: None)
    match = create_match()
    while not match.inputs:
        match.play_frame(lambda: (0, 0))
    viewer = MatchViewer(window := FakeWindow(frames), match, overlay=False)
    controllers = [
        viewer.create_human_controller(n, seats) if seats else int
        for n, seats in enumerate(key_seats)
    ]
    viewer.run(lambda: tuple(controller() for controller in controllers))
    return match, window.images


def test_viewer_applies_key_in_same_frame(monkeypatch):
    match, _ = play_keys(monkeypatch, [("", ""), ("LEFT", "SPACE")], [[0], [1]])  # a tap, released
    moves = [MOVE_IDS[match.fight.blocks[seat]["move"][0, 0]] for seat in ("p1", "p2")]
    assert moves == [ActionID.N_ATTACK, ActionID.FORWARD]


def test_viewer_accepts_both_key_sets_for_single_human(monkeypatch):
    match, _ = play_keys(monkeypatch, [("A LEFT", ""), ("D KP_0", ""), ("Q", "")], [None, [0, 1]])
    assert match.inputs[1:] == [(0, 1), (0, 6), (0, 0)]


def test_viewer_pauses_advances_and_toggles_overlay(monkeypatch):
    frames = [
        ("D", "P"),
        ("D", ""),
        ("A", "PERIOD"),
        ("D", ""),
        ("", "H"),
        ("", "H"),
        ("SPACE", "P"),
    ]
    match, images = play_keys(monkeypatch, frames, [[0], None])
    assert match.inputs[1:] == [(1, 0), (4, 0)]
    assert [images.index(image) for image in images] == [0, 0, 2, 2, 4, 2, 6]


@pytest.fixture
def record(tmp_path, capsys):
    def run(*arguments, suffixes=(".replay",)):
        paths = [tmp_path / f"{len(list(tmp_path.iterdir()))}{suffix}" for suffix in suffixes]
        flags = [part for path in paths for part in ("--record", path)]
        assert run_command(play.main, *arguments, *flags) == 0, capsys.readouterr().err
        return paths

    return run


def test_replay_reproduces_match_exactly(record, capsys):
    ModuleRepository().add("recall", create_untrained_agent(model=SMALL_LSTM, action_delay=0))
    formats = {"suffixes": (".replay", ".gif")}
    replay, gif = record("recall", "cpu", "--wins", 1, "--seed", 5, **formats)
    summary = capsys.readouterr().out.splitlines()[1]
    replayed = record("--replay", replay, **formats)
    assert capsys.readouterr().out.splitlines()[0] == summary
    assert summary in ("recall 1, cpu 0", "recall 0, cpu 1")
    assert [path.read_bytes() for path in replayed] == [replay.read_bytes(), gif.read_bytes()]
    frames = 60 + sum(count for count, *_ in read_replay(replay).inputs) + 210
    milliseconds = sum(frame.info["duration"] for frame in ImageSequence.Iterator(Image.open(gif)))
    assert milliseconds == pytest.approx(1000 * frames / 60, abs=25)


def test_seed_reproduces_match_locally_and_on_server(record, server_port):
    local, served, other = (
        record("random", "cpu", *extra)[0].read_bytes()
        for extra in (["--seed", 1], ["--seed", 1, "--port", server_port], ["--seed", 2])
    )
    assert local == served != other


def test_play_records_interrupted_match(tmp_path, monkeypatch, capsys):
    def interrupt(match):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(FootsiesMatch, "_start_round", interrupt)
        assert run_command(play.main, "cpu", "noop", "--record", tmp_path / "cut.replay") == 130
    assert "cpu 1, noop 0 (unfinished)" in capsys.readouterr().out
    assert play_until_over(*read_replay(tmp_path / "cut.replay").start()).winners == [0]


def test_play_keeps_recording_on_empty_match_or_same_replay_path(tmp_path, capsys, pygame):
    (path := tmp_path / "good.replay").write_bytes(STORED_REPLAY.read_bytes())
    assert run_command(play.main, "--replay", path, "--record", path) == 2
    assert "Record to another file" in capsys.readouterr().err
    pygame.display.init()
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    assert run_command(play.main, "human", "human", "--record", path) == 0
    assert path.read_bytes() == STORED_REPLAY.read_bytes()


def test_read_replay_ignores_bom_indentation_and_line_endings(tmp_path):
    text = json.dumps(json.loads(STORED_REPLAY.read_bytes()), indent=2).replace("\n", "\r\n")
    (saved := tmp_path / "saved.replay").write_bytes(f"\ufeff{text}\r\n\r\n".encode())
    assert read_replay(saved) == read_replay(STORED_REPLAY)
    assert play_until_over(*read_replay(STORED_REPLAY).start()).winners == [0, 0, 0]


def encode_modified_replay(**fields):
    return dataclasses.replace(read_replay(STORED_REPLAY), **fields).encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "is corrupt"),
        (lambda: b"[1]", "is corrupt"),
        (lambda: b"[" * 100_000, "is corrupt"),
        (lambda: b"GIF89a\xff", "is not UTF-8 text"),
        (lambda: b" " * (MAX_BYTES + 1), "too large"),
        (lambda: STORED_REPLAY.read_bytes()[:-200], "is corrupt"),
        (lambda: STORED_REPLAY.read_bytes().replace(b"[4,", b"[5,", 1), "do not match its hash"),
        (
            lambda: STORED_REPLAY.read_bytes().replace(b'at_version":1', b'at_version":2'),
            "format version 2",
        ),
        (lambda: encode_modified_replay(rules_version=7), "version 7 of the rules"),
        (lambda: encode_modified_replay(game="evil.py:Game"), "unknown game"),
        (lambda: encode_modified_replay(inputs=((1, 8, 0),)), "inputs are invalid for footsies"),
        (lambda: encode_modified_replay(inputs=((),)), "inputs are invalid for footsies"),
        (lambda: encode_modified_replay(players=()), "must name 2 players"),
        (lambda: encode_modified_replay(settings={"wins": 10**6}), "settings.wins must be"),
    ],
)
def test_read_replay_rejects_invalid_file_with_its_name(tmp_path, content, cause):
    (path := tmp_path / "bad.replay").write_bytes(content())
    with pytest.raises(InputError, match=rf"bad\.replay .*{cause}"):
        read_replay(path)


def test_replay_names_are_sanitized_for_terminal(tmp_path):
    (path := tmp_path / "odd.replay").write_bytes(
        encode_modified_replay(players=("\x1b[2J\n", "\ud800名" * 99))
    )
    match, _ = read_replay(path).start()
    assert match.format_summary().startswith("?[2J? 0, ?名?名")
    assert match.draw().size == (768, 288)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cpu", "cpu", "cpu"], "footsies has 2 seats"),
        (["cpu", "rnadom"], "Did you mean 'random'"),
        (["hands", "hands"], "hands cannot be drawn"),
        (["champion", "hands"], "must be for one game"),
        (["hands", "cpu"], "cpu is a scripted opponent in footsies, not in hands"),
        (["cpu", "cpu", "--wins", 0], "wins must be at least 1"),
        (["cpu", "cpu", "--seed", -1], "--seed must be"),
        (["cpu", "cpu", "--host", "localhost"], "--host needs --port"),
        (["cpu", "--replay", STORED_REPLAY], "its own players"),
        (["cpu", "cpu", "--record", "/proc/match.replay"], "Cannot write /proc/match.replay"),
        ([STORED_REPLAY], "write --replay"),
        (["cpu", "cpu", "--record", "match.mp4"], "must end in .gif or .replay"),
    ],
)
def test_play_rejects_invalid_input_and_writes_nothing(tmp_path, capsys, arguments, cause):
    ModuleRepository().add("hands", create_fixed_policy_agent([1, 1, 1]))
    assert run_command(play.main, *arguments, "--record", tmp_path / "match.gif") == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "match.gif").exists()


def test_play_without_pygame_prints_one_line_error(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pygame", None)
    assert run_command(play.main, "cpu", "cpu") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "pip install '.[play]'" in line
    assert "--record" in line


def test_play_without_display_prints_one_line_error(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    result = run_subprocess(sys.executable, REPOSITORY / "scripts/local_inference.py")
    (line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode == 2
    assert "no display" in line
    assert "--record" in line


@contextlib.contextmanager
def start_process(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_play_reads_real_keys_in_x11_window(tmp_path):
    with start_process(
        "Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "800x400x24"
    ) as server:
        display = f":{server.stdout.readline().strip()}"
        environment = os.environ | {"DISPLAY": display, "SDL_VIDEODRIVER": "x11"}

        def run_xdotool(*arguments):
            subprocess.run(["xdotool", *arguments], env=environment, check=True, timeout=30)

        def find_left_edge():
            """Return the leftmost column of the first seat's fighter, or 0 if it is not drawn."""
            below_meters = np.asarray(ImageGrab.grab(xdisplay=display))[200:]
            return (below_meters == (0x1F, 0x6F, 0xC5)).all(axis=2).any(axis=0).argmax()

        command = FOOTSIES, "play", "human", "human", "--record", tmp_path / "mine.replay"
        with start_process(*command, env=environment) as game:
            assert (start := wait_until(find_left_edge, 120))
            run_xdotool("mousemove", "400", "200", "keydown", "d", "keydown", "Right")
            assert wait_until(lambda: find_left_edge() > start + 60, 60)
            run_xdotool("keyup", "d", "keyup", "Right", "key", "Escape")
            assert game.wait(60) == 0
    held = {tuple(inputs) for _, *inputs in read_replay(tmp_path / "mine.replay").inputs}
    assert (ActionBits.RIGHT, ActionBits.RIGHT) in held
