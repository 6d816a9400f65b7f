"""Tests the composition of a run's config."""

import pytest

from components.storage.run_directory import RunDirectory
from experimentation.config import CONFIG_DIRECTORY, load_settings, read_overrides, resolve_config
from experimentation.parsing.config_files import read_config
from experimentation.parsing.overrides import apply_overrides, parse_override
from footsiesgym import InputError
from footsiesgym.utils.validation import to_dict
from testing.support.unity import BASIC_CONFIG

CONFIG_TEXT = "seed: 7\n\n# wider\nmodel:\n  hidden: [64, 64]\nalgorithm:\n  lr: 3e-4\n"


def load_from_text(tmp_path, content, *overrides):
    path = tmp_path / "custom.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(overrides, path)


@pytest.mark.parametrize(
    "path", sorted(CONFIG_DIRECTORY.glob("*/[!_]*.yaml")), ids=lambda path: path.stem
)
def test_resolve_config_loads_every_bundled_option(path):
    required = ["self_play.opponents={self:1}"] * (path.stem == "matchups")
    game = path.stem if path.parent.name == "env" else "footsies"
    overrides = read_overrides([f"{path.parent.name}={path.stem}", *required], None)
    if path.stem.startswith("unity"):
        teams = [BASIC_CONFIG["layout"][0] | {"key": f"Basic?team={team}"} for team in (0, 1)]
        game, overrides = "unity", [*overrides, ("env.layout", teams)]
    assert resolve_config(overrides).game_name == game


def test_zero_magnet_kl_disables_magnet_rate():
    rates = [load_settings([f"algorithm.magnet_kl={kl}"]).algorithm.magnet_rate for kl in (0, 1)]
    assert rates == [0, 0.01]


def test_overrides_apply_to_every_group():
    run = load_settings(
        ["env.frame_skip=2", "env.backend=embedded", "model.hidden=[8,9]", "+stop.env_steps=2e6"]
    )
    assert run.get_game_spec().settings["frame_skip"] == 2
    assert (run.model.hidden, run.stop.env_steps) == ((8, 9), 2_000_000)


def test_name_in_file_selects_group_and_later_choice_wins(tmp_path):
    run = load_from_text(tmp_path, "algorithm: {name: appo}\nmodel: {name: mlp}", "model=lstm")
    assert (run.algorithm.vtrace_rho, run.model.name, run.model.memory) == (1, "lstm", 64)


def test_overrides_take_precedence_over_file_and_file_over_groups(tmp_path):
    run = load_from_text(tmp_path, CONFIG_TEXT + "experiment: footsies_wide\n", "seed=8")
    assert (run.seed, run.model.hidden, run.algorithm.lr) == (8, (64, 64), 3e-4)
    assert run.stop.minutes == 10


@pytest.mark.parametrize(
    "content",
    [CONFIG_TEXT.replace("\n", "\r\n"), "\ufeff" + CONFIG_TEXT, "\n\n---\n" + CONFIG_TEXT.rstrip()],
)
def test_config_file_tolerates_crlf_bom_and_document_marker(tmp_path, content):
    assert load_from_text(tmp_path, content) == load_from_text(tmp_path, CONFIG_TEXT)


def test_empty_file_or_section_keeps_defaults(tmp_path):
    assert (
        load_from_text(tmp_path, "")
        == load_from_text(tmp_path, "model:\n#  hidden: [1]\n")
        == load_settings()
    )


ALIAS_BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{new}: &{new} [{','.join(['*' + old] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


def make_reference_chain(template, first_value="x"):
    """Return YAML in which each of 9 keys holds `template`, with @ as the previous key."""
    lines = (f"a{level + 1}: " + template.replace("@", f"${{a{level}}}") for level in range(9))
    return "\n".join([f"a0: {first_value}", *lines])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: [1", "not valid YAML"),
        ("seed: 1\nseed: 2\n", "duplicate key seed"),
        ("- seed", "must hold keys and values"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("sead: 1", "Did you mean 'seed'"),
        ("seed:\xa03\nstop:\n  minutes: 1", "Line 1 has a tab or a non-breaking space"),
        ("stop:\n\tminutes: 1", "Line 2 has a tab"),
        ("seed: 1".encode("utf-16"), "not UTF-8"),
        ("#" * 200_000, "too large"),
        (ALIAS_BOMB, "too many"),
        ("a: !!pairs\n- ? " + ALIAS_BOMB.replace("\n", "\n    ") + "\n  : 1", "too many"),
        ("a: &a " + "x" * 60_000 + "\nb: *a", "too many"),
        ("a: &a [*a]", "nested over 32 levels"),
        ("? " + "a." * 2000 + "a\n: 1", "nested too deeply"),
        ("!!set {seed}", "must hold keys and values"),
        (make_reference_chain("@" * 9), "expand to over"),
        (make_reference_chain("@" * 9, "''"), "expand to over"),
        (make_reference_chain(str(["@"] * 9)), "expand to over"),
        (make_reference_chain("@" * 9) + "\na9.b: 1\nseed: ${a8}", "expand to over"),
        ("seed: " + "${" * 20_000, "over 1,000 characters"),
        ("seed: ${seed}", "refers to itself"),
        ("seed: ${oc.create:1}", "not a supported resolver"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_load_settings_explains_bad_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load_from_text(tmp_path, content)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algorithm.epoch=2", "Unknown key 'algorithm.epoch'. Did you mean 'algorithm.epochs'?"),
        ("algoritm.epochs=2", "Did you mean 'algorithm'?"),
        ("env.frameskip=2", "Did you mean 'env.frame_skip'?"),
        ("env.num_envs=2", "Unknown key 'env.num_envs'"),
        ("lr=0.1", "Did you mean 'algorithm.lr'?"),
        ("max_t=5", "Did you mean 'env.max_t'?"),
        ("algorithm=null", "algorithm must be a mapping"),
        ("env@other=footsies", "Cannot read the override"),
        ("model=mpl", "Unknown model 'mpl'. Did you mean 'mlp'?"),
        ("env.action_delay=6", "multiple of frame_skip"),
        ("algorithm.gamma=1.5", "algorithm.gamma must be at least 0 and at most 1, not 1.5."),
        ("algorithm.lr=0", "algorithm.lr must be above 0"),
        ("algorithm.lr=nan", "algorithm.lr must be above 0"),
        ("algorithm.epochs=two", "algorithm.epochs must be a whole number, not 'two'."),
        ("algorithm.steps=1e5", "algorithm.games × algorithm.steps must be at most"),
        ("model.hidden=64", "model.hidden must be a list"),
        ("model.hidden=[]", "model.hidden must list 1 to 16 widths"),
        ("model.hidden=64,64", "Cannot read the override"),
        ("model.precision=fp16", "'auto' or 'fp32' or 'bf16'"),
        ("stop.minutes=-1", "stop.minutes must be above 0"),
        ("stop=5", "stop must be a mapping"),
        ("seed", "Cannot read the override"),
        ("seed=${nowhere}", "Cannot resolve"),
        ("seed=${oc.env:FOOTSIES_UNSET}", "FOOTSIES_UNSET is not set"),
        pytest.param("seed=" + "[" * 1000, "Cannot read the override", id="nested"),
        ("self_play.scripted=[cpu]", "'cpu' is held out of training"),
        ("self_play.scripted=[nop]", "Did you mean 'noop'?"),
        ("algorithm.vtrace_c=2", "Unknown key 'algorithm.vtrace_c'"),
        ("algorithm.name=apo", "Did you mean 'appo'?"),
        ("model.memory=8", "above 0 with model=lstm"),
        ("model.kwargs.width=8", "requires a custom module"),
        ("tune.samples=2", "Add --tune"),
        ("resources.runners=600", "must be at least resources.runners"),
    ],
)
def test_load_settings_explains_bad_overrides(override, message):
    with pytest.raises(InputError) as error:
        load_settings([override])
    assert message in str(error.value)


def test_reference_expansion_in_overrides_is_limited():
    with pytest.raises(InputError, match="expand to over"):
        load_settings(make_reference_chain("@" * 9).replace(": ", "=").splitlines())


def test_references_resolve_in_user_files_and_overrides(tmp_path, monkeypatch):
    monkeypatch.setenv("FOOTSIES_SECRET", "${seed}")
    (path := tmp_path / "config.yaml").write_text(
        "a: {b: [1, '${..c}'], c: '${seed}'}\nd: ${a}\ne: ${d.b[1]}-\\${seed}\n"
        "f: ${oc.env:FOOTSIES_SECRET}"
    )
    overrides = [*read_config(path).items(), *map(parse_override, ["seed=7", "g=${a.b.0}"])]
    section = {"b": [1, 7], "c": 7}
    expected = {"a": section, "d": section, "e": "7-${seed}", "f": "${seed}", "seed": 7, "g": 1}
    assert apply_overrides({}, overrides) == expected


@pytest.mark.parametrize(
    ("text", "has_format_version"),
    [
        ("${oc.env:FOOTSIES_SECRET}", True),
        ("${oc.env:FOOTSIES_SECRET}", False),
        ("${seed}${", True),
    ],
)
def test_stored_config_is_never_interpolated(tmp_path, monkeypatch, text, has_format_version):
    monkeypatch.setenv("FOOTSIES_SECRET", "secret")
    directory = RunDirectory(tmp_path)
    directory.write_config(stored := to_dict(load_settings()) | {"start_from": text})
    if not has_format_version:
        directory.config_file.write_text(directory.config_file.read_text().partition("\n")[2])
        directory.agents_directory.mkdir()
        (directory.agents_directory / "000001.safetensors").touch()
    assert resolve_config([], read_config(directory.config_file)).start_from == text  # resuming
    assert load_settings([], directory.config_file).start_from == text  # --config
    assert resolve_config([], stored).start_from == text  # from sweep.json
    assert resolve_config([("start_from", text)]).start_from == text  # from an agent file


def test_user_config_beside_agents_package_is_interpolated(tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "config.yaml").write_text("seed: 7\nalgorithm:\n  epochs: ${seed}")
    assert load_settings([], tmp_path / "config.yaml").algorithm.epochs == 7


def test_debug_forces_single_process(tmp_path):
    (tmp_path / "big.yaml").write_text("resources: {runners: 8}")
    assert load_settings([], tmp_path / "big.yaml", debug=True).resources.runners == 0
    with pytest.raises(InputError, match="--debug runs in one process"):
        load_settings(["resources.runners=2"], debug=True)
