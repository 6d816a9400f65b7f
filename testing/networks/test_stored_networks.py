"""Agents and a run that release 0.1.0 stored, against the outputs that it computed from them."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from components.learning.checkpoints import load_latest_checkpoint
from components.learning.policy_trainer import PolicyTrainer
from components.module_repository import ModuleRepository
from components.storage.run_directory import RunDirectory
from experimentation import train
from experimentation.config import load_settings
from models.agent_file import load_agent
from models.policy import compute_outputs, create_policy_state
from models.tensors import to_tensors
from testing.support.helpers import DATA, build_algorithm, create_small_config, run_command

DIRECTORY = DATA / "format-1-networks"
AGENT_FILES = {"lstm": "lstm/agents/000001.safetensors", "scorer": "scorer.safetensors"}


def load_stored_agent(name):
    if name in AGENT_FILES:
        return load_agent(DIRECTORY / AGENT_FILES[name])
    return ModuleRepository().get(name)


@pytest.fixture
def run_directory(results_directory):
    return RunDirectory(shutil.copytree(DIRECTORY / "lstm", results_directory / "run"))


@pytest.mark.parametrize("name", ["lstm", "scorer", "champion"])
@torch.no_grad()
def test_stored_agent_keeps_its_identity_logits_and_values(name):
    agent, expected = load_stored_agent(name), dict(np.load(DIRECTORY / f"{name}.npz"))
    assert agent.identity == expected["identity"]
    network, row_count = agent.network, expected["values"].shape[1]
    state = create_policy_state(network, row_count)
    for step, actions in enumerate(to_tensors(expected["actions"])):
        parts = {key[4:]: array[step] for key, array in expected.items() if key.startswith("obs")}
        outputs = compute_outputs([(network, row_count)], to_tensors(parts.get("", parts)), state)
        for key, column in [("logits", "action_dist_inputs"), ("values", "vf_preds")]:
            np.testing.assert_allclose(outputs[column], expected[key][step], rtol=1e-5, atol=1e-5)
        if "action_history" in state:
            history = network.preprocessor.push_actions(state["action_history"], actions)
            state["action_history"] = history
        if "state_in" in state:
            state["state_in"] = outputs["state_out"]


@pytest.mark.parametrize("name", ["lstm", "scorer", "champion"])
def test_network_exports_the_stored_tensors_exactly(name):
    agent = load_stored_agent(name)
    stored = safetensors.torch.load_file(agent.path)
    for weights in (agent.weights, agent.network.export_weights()):
        torch.testing.assert_close(weights, stored, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "lstm_names"),
    [("mlp", []), ("lstm", ["from_input.weight", "from_input.bias", "from_hidden.weight"])],
)
def test_new_agents_weights_have_the_documented_names(model, lstm_names):
    with build_algorithm(create_small_config(f"model={model}", "model.hidden=[4,4]")) as algorithm:
        weights = algorithm.snapshot("new").weights
    layers = "trunk.0", "trunk.1", "head"
    expected = [f"{layer}.{field}" for layer in layers for field in ("weight", "bias")]
    assert set(weights) == {*expected, *(f"lstm.{name}" for name in lstm_names)}
    if lstm_names:  # the gates are input, forget, output, candidate, and only forget starts at 1
        assert weights["lstm.from_input.bias"].view(4, -1).mean(1).tolist() == [0, 1, 0, 0]


def test_stored_checkpoint_is_exported_exactly_as_it_was_imported(run_directory):
    checkpoint = load_latest_checkpoint(run_directory)
    with build_algorithm(load_settings(config_file=run_directory.config_file)) as algorithm:
        algorithm.resume(checkpoint)
        assert algorithm.checkpoint().compute_sha256() == checkpoint.compute_sha256()
        assert algorithm.snapshot("resumed").identity == load_stored_agent("lstm").identity


def test_stored_adam_moments_update_the_matching_lstm_gates(run_directory):
    """With a zero gradient, each weight's step is a function of its own stored moments."""
    run = load_settings(config_file=run_directory.config_file)
    stored = load_latest_checkpoint(run_directory).tensors
    trainer = PolicyTrainer(run.build_network(), run.algorithm)
    trainer.import_tensors(stored)
    size = sum(parameter.numel() for parameter in trainer.optimizer.parameters)
    trainer.optimizer.apply_gradient(torch.zeros(size), max_norm=1)
    for name, actual in trainer.network.export_weights().items():
        step_count = stored[f"optimizer/step/{name}"].item() + 1
        mean = 0.9 * stored[f"optimizer/exp_avg/{name}"] / (1 - 0.9**step_count)
        variance = 0.999 * stored[f"optimizer/exp_avg_sq/{name}"] / (1 - 0.999**step_count)
        expected = -run.algorithm.lr * mean / (variance.sqrt() + 1e-5)
        assert expected.abs().max() > 1e-3
        torch.testing.assert_close(actual - stored[f"weights/{name}"], expected, rtol=0, atol=1e-6)


def test_stored_run_resumes(run_directory):
    step_key = "optimizer/step/lstm.from_hidden.weight"
    step_count = load_latest_checkpoint(run_directory).tensors[step_key]
    assert run_command(train.main, "--experiment-name", "run", "stop.env_steps=2304") == 0
    origin = ModuleRepository().get("run@2").origin
    assert origin["env_steps"] == 2304
    assert origin["parent"]["identity"] == load_stored_agent("lstm").identity
    assert step_count < load_latest_checkpoint(run_directory).tensors[step_key] <= step_count + 8
