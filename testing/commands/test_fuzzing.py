"""Fuzzes the parsers: each must either accept its input or raise `InputError`."""

import contextlib
import copy
import dataclasses
import json
import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from components.config.run import flatten_config
from components.module_repository import ModuleRepository
from components.storage.run_directory import RunDirectory
from experimentation.config import load_settings
from experimentation.interactive.replays import Replay, read_replay
from experimentation.parsing.config_files import read_config
from footsiesgym import InputError, describe_game, make_batch
from footsiesgym.crossy_road.masks import get_observed_cells, normalize_mask
from footsiesgym.tee_arena.arena import make_arena
from footsiesgym.tee_arena.maps import clean_map
from footsiesgym.unity import side_channels
from footsiesgym.utils.validation import to_dict
from testing.support.helpers import DATA, create_untrained_agent

fuzz_settings = settings(
    max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(-2, 9), st.integers(), st.floats(), st.text(max_size=4)
) | st.just(10**400)
VALUES = st.recursive(
    SCALARS,
    lambda v: st.lists(v, max_size=3) | st.dictionaries(st.text(max_size=2), v),
    max_leaves=4,
)


def generate_texts(*tokens):
    """Return a strategy for text that mixes the parser's `tokens` with arbitrary characters."""
    edge_cases = "\0", "\r\n", "\ufeff", "\udc80", " ", "/", "9" * 5000
    token = st.sampled_from(tokens) | st.sampled_from([*tokens, *edge_cases]) | st.text(max_size=1)
    return st.lists(token, max_size=6).map("".join)


def generate_corruptions(content):
    """Return a strategy for `content` with one range of its bytes replaced."""
    offsets, lengths = st.integers(0, len(content)), st.integers(0, 40)
    return st.builds(
        lambda offset, length, new: content[:offset] + new + content[offset + length :],
        offsets,
        lengths,
        st.binary(),
    )


@contextlib.contextmanager
def allow_input_error():
    try:
        yield
    except InputError as error:
        assert len(str(error).split()) > 3  # noqa: PT017 - success is also valid


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = ModuleRepository(tmp_path_factory.mktemp("runs"))
    repository.add("run", create_untrained_agent())
    repository.add_alias("alias", "run")
    return repository


@fuzz_settings
@given(
    generate_texts(
        "run", "alias", "cpu", "champion", "@", "@1", "@all", "@every", "-1", "0", "trial-1", ".."
    )
    | generate_texts("~", "exploiters", ".safetensors", "run/", "run")
)
def test_agent_name_resolves_or_is_rejected(repository, name):
    with allow_input_error():
        for agent in repository.get_all(name):
            assert agent.spec.name == "footsies"
    with allow_input_error():
        assert RunDirectory.for_training(name, repository.root).path.parent == repository.root


def play_replay(path):
    match, source = read_replay(path).start()
    for _ in range(70):
        match.play_frame(source)
    assert match.names[0] in match.format_summary()
    match.draw()


@fuzz_settings
@given(generate_corruptions((DATA / "format-1.replay").read_bytes()))
def test_corrupt_replay_is_unchanged_or_rejected(tmp_path, content):
    (path := tmp_path / "match.replay").write_bytes(content)
    with allow_input_error():
        assert read_replay(path) == read_replay(DATA / "format-1.replay")


REPLAYS = [
    {"game": "footsies", "settings": {"wins": 1, "round_frames": 5}, "players": ["a", "b"]}
    | {"rules_version": 1, "inputs": [[3, 2, 4], [1, 0, 7]]},
    {"game": "crossy_road", "settings": {"seed": 0, "game": {"columns": 9, "mask": "xo"}}}
    | {"rules_version": 1, "players": ["a"], "inputs": [[3, 0], [1, 4]]},
]


@fuzz_settings
@given(st.sampled_from(REPLAYS), st.lists(st.integers(0, 9), min_size=1, max_size=3), VALUES)
def test_mutated_replay_with_valid_checksum_plays_or_is_rejected(
    tmp_path, original, choices, value
):
    values = node = copy.deepcopy(original)
    for choice in choices:
        if node and isinstance(node, dict | list):
            parent, key = node, list(node if isinstance(node, dict) else range(len(node)))
            node = parent[key := key[choice % len(key)]]
    parent[key] = value
    (path := tmp_path / "match.replay").write_bytes(Replay(**values).encode())
    with allow_input_error():
        play_replay(path)


@fuzz_settings
@given(generate_texts("#####/", "#o.o#/", "#####/#o.o#/#####", "#", "x", "o", "h", "\n", ".txt"))
def test_map_text_parses_or_is_rejected(text):
    with allow_input_error():
        grid = clean_map(text, 2)
        assert clean_map(grid, 2) == grid
        assert len(make_arena(grid).spawns) >= 2


@fuzz_settings
@given(generate_texts("o", "x", ".", "xox/", "x.x/", "\n", "O", ".txt"))
def test_mask_text_parses_or_is_rejected(text):
    with allow_input_error():
        grid = normalize_mask(text)
        assert normalize_mask(grid) == grid
        observations = make_batch("crossy_road", mask=text).reset().observations
        assert observations.shape[-1] == len(get_observed_cells(grid)) == grid.count("x") + 1
        assert np.all((observations >= 0) & (observations <= 1))


@fuzz_settings
@given(
    generate_corruptions(b"######\r\n#o..o#\r\n######\r\n") | generate_corruptions(b".x.\nxox\n")
)
def test_corrupt_map_or_mask_file_parses_or_is_rejected(tmp_path, content):
    (path := tmp_path / "grid.txt").write_bytes(content)
    for game, key in (("tee_arena", "map"), ("crossy_road", "mask")):
        with allow_input_error():
            assert "o" in describe_game(game, **{key: path}).settings[key]


def encode_stat(key, value):
    return side_channels.encode_record(
        side_channels.STATS, side_channels.encode_string(key) + value
    )


@fuzz_settings
@given(
    generate_corruptions(
        encode_stat("speed", struct.pack("<fi", 2, 0))
        + side_channels.encode_engine_config(1, 1, 1, 2)
    )
)
@example(encode_stat("speed", struct.pack("<f", np.nan)))
def test_corrupt_side_channel_parses_or_is_rejected(payload):
    with allow_input_error():
        json.dumps(
            side_channels.read_stats(payload), allow_nan=False
        )  # as they are sent to a client


KEYS = sorted(flatten_config(to_dict(load_settings())))


@settings(fuzz_settings, max_examples=40)
@given(st.sampled_from([*KEYS, *{key.partition(".")[0]: 0 for key in KEYS}]), VALUES)
@example(key="algorithm.clip", value=10**400)
def test_config_value_loads_or_is_rejected(tmp_path, key, value):
    (path := tmp_path / "custom.yaml").write_text(json.dumps({key: value}))
    with allow_input_error():
        assert dataclasses.is_dataclass(load_settings([], path))


YAML = generate_texts(
    "!!int ", "!!bool ", "!!set ", "&a ", "*a", "0x_", "[", "{", ": ", "\n", "${", "1"
)


@fuzz_settings
@given(
    YAML.map(lambda text: f"seed: {text}".encode(errors="replace"))
    | generate_corruptions(b"stop:\n  a: 1")
)
@example(b"seed: 0x_")
@example(b"seed: !!bool x")
def test_config_text_parses_or_is_rejected(tmp_path, content):
    (path := tmp_path / "custom.yaml").write_bytes(content)
    with allow_input_error():
        assert isinstance(read_config(path), dict)


@settings(fuzz_settings, max_examples=40)
@given(
    generate_texts(
        "seed", "env", "stop.minutes", "=", "=1", ".", "[", "]", "${", "}", "'", ",", "~", "+"
    )
)
def test_override_loads_or_is_rejected(text):
    with allow_input_error():
        assert dataclasses.is_dataclass(load_settings([text]))
