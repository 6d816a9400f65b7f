"""Exported ONNX models under onnxruntime, compared with their source agents."""

import dataclasses
import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from components.module_repository import ModuleRepository
from experimentation import export
from footsiesgym import describe_game, make_batch, name_code
from footsiesgym.driver import take_rows
from models.architecture import PREPROCESSOR_KEYS, Architecture
from models.policy import compute_outputs, create_policy_state, reset_policy_state
from models.tensors import to_tensors
from testing.support.helpers import (
    FOOTSIES,
    REPOSITORY,
    SMALL_LSTM,
    SMALL_MLP,
    create_untrained_agent,
    run_command,
    run_network,
    run_subprocess,
)

ENV_COUNT = 5


def create_noisy_agent(**settings):
    """Add noise to an untrained agent, whose near-zero logits would match any other's."""
    agent = create_untrained_agent(**settings)
    generator = torch.Generator().manual_seed(0)
    for name, weight in agent.weights.items():
        if name.startswith("head") or name.endswith("bias"):
            weight += 0.3 * torch.randn(weight.shape, generator=generator)
    return type(agent)(agent.name, agent.spec, agent.network.architecture, agent.weights, {})


@pytest.fixture
def export_agent(tmp_path, capfd):
    def export_and_load(agent):
        name, _ = ModuleRepository().add("mine", agent)
        path = tmp_path / "mine.onnx"
        assert run_command(export.main, name, path) == 0
        assert not capfd.readouterr().err
        assert str(REPOSITORY).encode() not in path.read_bytes()
        return onnxruntime.InferenceSession(path)

    return export_and_load


def run_session(session, inputs):
    return dict(
        zip((o.name for o in session.get_outputs()), session.run(None, inputs), strict=True)
    )


@pytest.mark.parametrize("model", [SMALL_MLP, SMALL_LSTM], ids=["mlp", "lstm"])
def test_export_matches_logits_and_state_over_whole_episodes(export_agent, model):
    agent = create_noisy_agent(
        model=dataclasses.replace(model, **dict.fromkeys(PREPROCESSOR_KEYS, True))
    )
    session, network = export_agent(agent), agent.network
    env = make_batch("footsies", ENV_COUNT, max_t=70)
    step, rows = env.reset(), np.arange(2 * ENV_COUNT)
    recent_actions = np.full((len(rows), 2), -1)
    policy_state = create_policy_state(network, len(rows))
    state = {"memory": np.zeros((len(rows), network.state_size), "f4")} if model.memory else {}
    for actions in np.random.default_rng(0).integers(6, size=(150, len(rows))):
        observations = take_rows(step.observations, rows)
        inputs = {"observation": observations, "recent_actions": recent_actions, **state}
        actual = run_session(session, inputs)
        with torch.no_grad():
            expected = compute_outputs(
                [(network, len(rows))], to_tensors(observations), policy_state
            )
        np.testing.assert_allclose(actual["logits"], expected["action_dist_inputs"], 0, 1e-5)
        np.testing.assert_allclose(actual["value"], expected["vf_preds"], 0, 1e-5)
        step = env.step(actions.reshape(ENV_COUNT, 2))
        is_done = step.game_over.repeat(2)
        recent_actions = np.where(
            is_done[:, None], -1, np.column_stack([actions, recent_actions[:, :-1]])
        )
        policy_state["action_history"] = network.preprocessor.push_actions(
            policy_state["action_history"], to_tensors(actions)
        )
        if model.memory:
            np.testing.assert_allclose(actual["next_memory"], expected["state_out"], 0, 1e-5)
            state = {"memory": actual["next_memory"] * ~is_done[:, None]}
            policy_state["state_in"] = expected["state_out"]
        policy_state = reset_policy_state(policy_state, to_tensors(is_done))
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["footsiesgym"])
    assert metadata["identity"] == agent.identity
    assert metadata["contract"]["settings"]["action_delay"] == 8
    assert metadata["observation_layout"] == list(agent.spec.feature_names)
    assert metadata["actions"][4] == "BACK_ATTACK"


@pytest.mark.parametrize("slots", [7, 9])
def test_feature_names_match_observation_values(slots):
    env = make_batch("footsies", action_slots=slots, action_delay=0)
    env.reset()
    observation = env.step([[3, 0]]).observations[0, 0]
    features = dict(zip(env.spec.feature_names, observation.tolist(), strict=True))
    common = {"vital_health": 1, "guard_health=3": 1, "shake_limit/10": 0.6}
    player = {"position/4": -0.5, "move=N_ATTACK": 1, "move_frame/25": 3 / 25, "faces_right": 1}
    player |= {"move_length/25": 22 / 25, "frames_left/25": 19 / 25, "frame_advantage/10": -2}
    player |= {"special_progress": 4 / 60, "chosen=ATTACK": 1}
    opponent = {"position/4": 0.5, "move=STAND": 1, "move_frame/25": 4 / 25, "is_free": 1}
    opponent |= {"move_length/25": 24 / 25, "frames_left/25": 20 / 25, "frame_advantage/10": 2}
    assert {name: value for name, value in features.items() if value} == pytest.approx(
        {"distance/8": 0.5}
        | {f"own.{name}": value for name, value in (common | player).items()}
        | {f"opponent.{name}": value for name, value in (common | opponent).items()}
    )


def test_export_masks_illegal_actions(export_agent):
    agent = create_noisy_agent(game="quiz")
    step = make_batch("quiz", ENV_COUNT, seed=0).reset()
    observations, mask = (
        {key: part[:, 0] for key, part in step.observations.items()},
        step.masks[:, 0],
    )
    inputs = {f"observation.{key}": part for key, part in observations.items()} | {
        "action_mask": mask
    }
    logits = run_session(export_agent(agent), inputs)["logits"]
    assert np.array_equal(np.exp(logits) > 0, mask)
    np.testing.assert_allclose(
        logits[mask], run_network(agent.network, observations)[0][mask], atol=1e-5
    )


def test_export_outputs_mean_and_log_std_for_continuous_actions(export_agent):
    agent, observations = create_noisy_agent(game="aim", continuous=True), np.float32([[0, 1]])
    actual = run_session(export_agent(agent), {"observation": observations})
    expected = run_network(agent.network, observations)[0]
    np.testing.assert_allclose(np.hstack([actual["mean"], actual["log_std"]]), expected, atol=1e-5)


def test_export_supports_custom_encoder_or_reports_failure(export_agent, tmp_path, capfd):
    game, encoder, branching = (
        name_code(f"{REPOSITORY}/testing/support/own_code.py:{name}")
        for name in ("Parity", "Encoder", "BranchingEncoder")
    )
    agent, observations = (
        create_noisy_agent(game=game, model=Architecture(name=encoder)),
        np.arange(4),
    )
    assert describe_game(game).feature_names == ()
    actual = run_session(
        export_agent(agent), {"observation": observations, "action_mask": np.ones((4, 2), bool)}
    )
    np.testing.assert_allclose(
        actual["logits"], run_network(agent.network, observations)[0], atol=1e-5
    )

    ModuleRepository().add(
        "odd", create_untrained_agent(game=game, model=Architecture(name=branching))
    )
    assert run_command(export.main, "odd", tmp_path / "odd.onnx") == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert "torch cannot export own_code.py:BranchingEncoder" in line


def test_export_rejects_invalid_input_without_writing(tmp_path, capsys, monkeypatch):
    def get_export_error(agent, name):
        assert run_command(export.main, agent, tmp_path / name) == 2
        assert not (tmp_path / name).exists()
        return capsys.readouterr().err

    assert "cpu is scripted" in get_export_error("cpu", "cpu.onnx")
    assert "must end in .onnx" in get_export_error("cpu", "agent.safetensors")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install '.[onnx]'" in get_export_error("cpu", "cpu.onnx")


def test_export_command_prints_one_line_and_no_torch_output(tmp_path):
    process = run_subprocess(FOOTSIES, "export", "champion", tmp_path / "champion.onnx")
    assert (process.returncode, len(process.stdout.splitlines()), process.stderr) == (0, 1, "")
