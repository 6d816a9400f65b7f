"""Agent files and the module repository."""

import dataclasses
import json
import os
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from components.learning.checkpoints import Checkpoint
from components.module_repository import FootsiesModuleSpec, ModuleRepository
from experimentation import agents, evaluate
from experimentation.config import load_settings
from footsiesgym import InputError, describe_game, make_batch
from models.agent_file import load_agent, save_agent
from models.architecture import PREPROCESSOR_KEYS
from models.contract import Contract
from models.tensor_files import compute_digest
from testing.support.helpers import (
    DATA,
    SMALL_LSTM,
    create_fixed_policy_agent,
    create_run_directory,
    create_untrained_agent,
    run_command,
    run_network,
    run_subprocess,
)

OBSERVATIONS = make_batch("footsies", 50).reset().observations.reshape(100, 86).copy()
EPISODE_STARTS = np.ones(100, bool)
NO_PREPROCESSING = [f"model.{key}=false" for key in PREPROCESSOR_KEYS]


@pytest.fixture
def agent_file(tmp_path):
    save_agent(create_untrained_agent(), tmp_path / "agent.safetensors")
    return tmp_path / "agent.safetensors"


@pytest.fixture
def snapshot_identities(results_directory):
    """Store three snapshots of the run "my-run", and return their identities."""
    create_run_directory(results_directory, "my-run")
    agents = [create_untrained_agent(seed=seed) for seed in range(3)]
    for agent in agents:
        ModuleRepository().add("my-run", agent)
    return [agent.identity for agent in agents]


def rewrite_agent_file(path, modify):
    with safetensors.safe_open(path, "pt") as file:
        metadata = json.loads(file.metadata()["footsiesgym"])
    tensors = safetensors.torch.load(path.read_bytes())
    modify(metadata, tensors)
    safetensors.torch.save_file(tensors, path, {"footsiesgym": json.dumps(metadata)})


def test_load_agent_restores_saved_policy(agent_file):
    original, loaded = create_untrained_agent().fork(3), load_agent(agent_file, seed=3)
    assert (loaded.identity, loaded.origin) == (original.identity, {"seed": 0})
    actions = loaded.act(OBSERVATIONS, EPISODE_STARTS)
    np.testing.assert_array_equal(actions, original.act(OBSERVATIONS, EPISODE_STARTS))
    assert len(set(actions)) == 6  # it samples


def test_identity_covers_weights_and_contract_but_not_training_only_settings():
    identity = create_untrained_agent().identity
    assert create_untrained_agent("renamed", max_t=9, guard_break_reward=0.1).identity == identity
    assert create_untrained_agent(seed=1).identity != identity
    assert create_untrained_agent(action_delay=4).identity != identity


def test_contract_converts_tuples_to_lists():
    spec = dataclasses.replace(describe_game("footsies"), settings={"mask": ("xox",)})
    assert Contract.from_spec(spec).settings == {"mask": ["xox"]}


def test_format_1_run_loads_with_expected_outputs():
    directory = DATA / "format-1"
    expected = json.loads((directory / "expected.json").read_text())
    agent = ModuleRepository(DATA).get("format-1")
    outputs, values = run_network(agent.network, OBSERVATIONS[:2])
    assert agent.identity == expected["identity"]
    np.testing.assert_allclose(outputs, expected["logits"], atol=1e-5)
    np.testing.assert_allclose(values, expected["values"], atol=1e-5)
    run = load_settings(config_file=directory / "config.yaml")
    assert run.model.to_architecture() == agent.network.architecture


@given(st.data())
def test_load_agent_rejects_corrupt_file_unless_identity_is_unchanged(tmp_path_factory, data):
    path, agent = tmp_path_factory.mktemp("corrupt") / "agent.safetensors", create_untrained_agent()
    save_agent(agent, path)
    content = bytearray(path.read_bytes())
    offset = data.draw(st.integers(0, 1200) | st.integers(0, len(content) - 1))
    path.write_bytes(content[:offset])
    with pytest.raises(InputError, match="corrupt"):
        load_agent(path)
    content[offset] ^= 1 << data.draw(st.integers(0, 7))
    path.write_bytes(content)
    try:
        outcome = load_agent(path).identity  # the flip was in the origin, or in padding
    except InputError as error:
        outcome = str(error)
    assert outcome == agent.identity or str(path) in outcome


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda metadata, tensors: tensors["head.bias"].add_(1), "do not match its hash"),
        (lambda metadata, tensors: tensors.pop("head.bias"), "do not match its hash"),
        (
            lambda metadata, tensors: metadata["contract"]["settings"].update(frame_skip=2),
            "its hash",
        ),
        (lambda metadata, tensors: metadata["network"].update(hidden=[10**9]), "corrupt"),
        (lambda metadata, tensors: tensors.update(extra=torch.tensor(1.0)), "its hash"),
        (lambda metadata, tensors: metadata.pop("network"), "network is missing"),
        (lambda metadata, tensors: metadata.update(format_version=2), "format version 2.*Upgrade"),
    ],
)
def test_load_agent_rejects_modified_file(agent_file, modify, message):
    rewrite_agent_file(agent_file, modify)
    with pytest.raises(InputError, match=message):
        load_agent(agent_file)


def save_with_dtype(agent, path, dtype):
    """Write a file of `agent` whose tensors have `dtype`, with a valid identity."""

    def convert(metadata, tensors):
        tensors.update({key: tensor.to(dtype) for key, tensor in tensors.items()})
        metadata["identity"] = compute_digest(
            tensors, network=agent.network.architecture, contract=agent.contract
        )

    save_agent(agent, path)
    rewrite_agent_file(path, convert)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.float8_e5m2])
def test_load_agent_converts_floating_point_tensors_to_fp32(tmp_path, dtype):
    original = create_untrained_agent(model=SMALL_LSTM)
    save_with_dtype(original, path := tmp_path / "agent.safetensors", dtype)
    loaded = load_agent(path)
    expected = {key: tensor.to(dtype).float() for key, tensor in original.weights.items()}
    torch.testing.assert_close(loaded.network.export_weights(), expected, rtol=0, atol=0)
    assert len(set(loaded.act(OBSERVATIONS, EPISODE_STARTS))) == 6
    run = load_settings(["model=lstm", "model.hidden=[16]", "model.memory=8", *NO_PREPROCESSING])
    assert {t.dtype for t in Checkpoint.from_agent(loaded, run).tensors.values()} == {torch.float32}


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint16, torch.bool, torch.complex64])
def test_load_agent_rejects_other_dtypes(tmp_path, dtype):
    save_with_dtype(create_untrained_agent(), path := tmp_path / "agent.safetensors", dtype)
    with pytest.raises(InputError, match=f"has dtype {dtype}, but its network needs torch.float32"):
        load_agent(path)


@pytest.mark.parametrize(
    "value", ["\ud800", [1], {"name": "\ud800"}, -1, 10**400, float("nan")], ids=range(6)
)
def test_load_agent_ignores_malformed_origin_fields(value, caplog):
    agent = create_fixed_policy_agent([1, 0, 0])
    keys = "run", "env_steps", "seed", "member", "parent"
    agent.origin = dict.fromkeys(keys, value) | {"note": "kept"}
    ModuleRepository().add("run", agent)
    assert ModuleRepository().get("run").origin == {"note": "kept"}
    assert "origin.env_steps in" in caplog.text
    assert run_command(agents.main, "list", "run") == 0


def test_html_report_accepts_agent_with_non_numeric_env_steps(tmp_path):
    agent = create_fixed_policy_agent([1, 0, 0])
    agent.origin["env_steps"] = "many"
    ModuleRepository().add("run", agent)
    assert run_command(evaluate.main, "run", "--games", 2, "--html", tmp_path / "report.html") == 0


def test_load_agent_rejects_other_file_formats(tmp_path):
    safetensors.torch.save_file({"x": torch.zeros(1)}, tmp_path / "foreign")
    torch.save({"x": torch.zeros(1)}, tmp_path / "pickled")
    with pytest.raises(InputError, match="not an agent file"):
        load_agent(tmp_path / "foreign")
    with pytest.raises(InputError, match="corrupt"):
        load_agent(tmp_path / "pickled")


def test_load_agent_rejects_other_rules_version(agent_file, monkeypatch):
    monkeypatch.setattr("footsiesgym.footsies.config.RULES_VERSION", 2)
    with pytest.raises(
        InputError, match="rules_version=1, but the installed game has rules_version=2"
    ):
        load_agent(agent_file)


def test_save_agent_failure_leaves_only_original_file(agent_file, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    original_bytes = agent_file.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*agent\.safetensors"):
        save_agent(create_untrained_agent(seed=1), agent_file)
    assert agent_file.read_bytes() == original_bytes
    assert list(agent_file.parent.iterdir()) == [agent_file]


def test_repository_get_resolves_every_kind_of_reference(results_directory, snapshot_identities):
    get, file = ModuleRepository().get, results_directory / "my-run/agents/000002.safetensors"
    assert (get("my-run").name, get("my-run").identity) == ("my-run@3", snapshot_identities[2])
    assert (
        get("my-run@-1").identity
        == get(results_directory / "my-run").identity
        == snapshot_identities[2]
    )
    assert (
        get("my-run@2").identity
        == get(file).identity
        == get(str(file)).identity
        == snapshot_identities[1]
    )
    first = get(FootsiesModuleSpec("earliest", "my-run", checkpoint_number=1))
    assert (first.name, first.identity) == ("earliest", snapshot_identities[0])
    trial = FootsiesModuleSpec("trial", results_directory.name, trial_id="my-run")
    assert ModuleRepository(results_directory.parent).get(trial).identity == snapshot_identities[2]
    assert get("back").act(OBSERVATIONS, EPISODE_STARTS).tolist() == [1] * 100


def test_repository_get_returns_independent_players(snapshot_identities):
    first, second = (ModuleRepository().get("my-run", seed=5) for _ in range(2))
    np.testing.assert_array_equal(
        first.act(OBSERVATIONS, EPISODE_STARTS), second.act(OBSERVATIONS, EPISODE_STARTS)
    )


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("my_run", "Did you mean 'my-run'"),
        ("cpuu", "Did you mean 'cpu'"),
        ("", "Unknown agent"),
        ("my-run@4", "no snapshot 4. It has 1 to 3"),
        ("my-run@last", "number must follow the @"),
        ("~no-such-user", "no agent file at"),
        ("missing/agent.safetensors", "no agent file at"),
        (FootsiesModuleSpec("x", "my-rum"), "Did you mean 'my-run'"),
    ],
)
def test_repository_get_explains_unknown_reference(snapshot_identities, reference, message):
    with pytest.raises(InputError, match=message):
        ModuleRepository().get(reference)


def test_repository_get_rejects_incompatible_contract(snapshot_identities):
    with pytest.raises(
        InputError, match="my-run@3 has frame_skip=4, but the game has frame_skip=2"
    ):
        ModuleRepository().get("my-run", describe_game("footsies", frame_skip=2))


def test_act_rejects_invalid_inputs():
    with pytest.raises(InputError, match=r"shape \(1, 86\).*not \(86,\)"):
        create_untrained_agent().act(OBSERVATIONS[0], [True])
    with pytest.raises(InputError, match="first must hold one bool for each row"):
        create_untrained_agent().act(OBSERVATIONS[0], True)
    with pytest.raises(InputError, match="NaN"):
        create_untrained_agent().act(OBSERVATIONS * np.nan, EPISODE_STARTS)


def test_loading_and_acting_do_not_import_ray(snapshot_identities):
    program = (
        "import sys, numpy; from components.module_repository import ModuleRepository;"
        "ModuleRepository().get('my-run').act(numpy.zeros((1, 86)), [True]);"
        "print('ray' in sys.modules)"
    )
    assert run_subprocess(sys.executable, "-c", program).stdout == "False\n"
