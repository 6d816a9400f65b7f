"""Tests custom games and networks, and the trust that importing them requires."""

import json
import shutil

import numpy as np
import pytest
import torch

from components.learning.checkpoints import Checkpoint
from components.module_repository import ModuleRepository
from experimentation import evaluate, train
from experimentation.analysis.best_responses import _get_model_overrides
from experimentation.config import load_settings, resolve_config
from footsiesgym import InputError, make_batch, name_code
from footsiesgym.utils import plugins
from models.architecture import Architecture
from testing.support.helpers import (
    ONE_THREAD,
    REPOSITORY,
    build_algorithm,
    create_untrained_agent,
    get_learner_metric,
    get_local_learner,
    run_command,
)

CUSTOM = REPOSITORY / "testing/support/own_code.py"


def train_run(name, *arguments):
    return run_command(train.main, "--experiment-name", name, *ONE_THREAD, *arguments)


def clear_trusted_code():
    plugins.TRUSTED_CODE.clear()


def test_imported_parallel_env_follows_original_rules():
    game = make_batch(name_code("classic/rps-v2"), 2, kwargs={"max_cycles": 2})
    game.reset()
    step = game.step([[0, 1], [2, 2]])  # rock loses to paper
    assert step.rewards.tolist() == [[-1, 1], [0, 0]]
    assert (step.observations.tolist(), step.game_over.any()) == ([[1, 0], [2, 2]], False)
    step = game.step([[0, 1], [0, 0]], idle=[False, True])
    assert step.game_over.tolist() == [True, False]
    assert (step.scores[0].tolist(), step.ranks[0].tolist()) == ([-2, 2], [1, 0])
    assert step.truncated.tolist() == [[True, True], [False, False]]
    assert (step.final_observations[0].tolist(), step.observations[0].tolist()) == ([1, 0], [3, 3])


def test_imported_aec_env_follows_original_rules():
    game = make_batch(name_code("classic/tictactoe-v3"), 2)
    step = game.reset()
    for turn, square in enumerate([0, 3, 1, 4, 2]):
        assert step.acting[0].tolist() == [turn % 2 == 0, turn % 2 == 1]
        assert step.masks[0, turn % 2].sum() == 9 - turn
        assert not step.rewards.any()
        step = game.step([[square] * 2, [8, 8]], idle=[False, True])
    assert (step.rewards.tolist(), step.ranks[0].tolist()) == ([[1, -1], [0, 0]], [0, 1])
    assert step.terminated.tolist() == [[True, True], [False, False]]
    assert step.final_observations["observation"][0].sum() == 2 * 5
    assert (step.acting.tolist(), step.masks[:, 0].all()) == ([[True, False]] * 2, True)


def test_imported_aec_env_truncates_all_seats_unless_last_action_terminates():
    for squares, is_won in (([0, 3, 1, 4, 8], False), ([0, 3, 1, 4, 2], True)):
        game = make_batch(name_code("classic/tictactoe-v3"), max_t=5)
        game.reset()
        *_, step = (game.step([[square] * 2]) for square in squares)
        assert (step.terminated == is_won).all()
        assert (step.truncated != is_won).all()
        assert step.scores.tolist() == [[is_won, -is_won]]


def test_imported_env_pads_and_masks_unequal_spaces_and_ends_seats_early():
    game = make_batch(name_code(f"{CUSTOM}:AsymmetricEnv"))
    step = game.reset()
    assert step.observations[0].tolist() == [[0, 1, 0, 1, 0], [1, 0, 0, 0, 1]]
    assert step.masks[0].tolist() == [[1, 1, 0, 0], [1, 1, 0, 1]]
    step = game.step([[1, 3]])
    assert (step.rewards.tolist(), step.terminated.tolist()) == ([[6, 3]], [[True, False]])
    assert step.acting.tolist() == [[False, True]]
    assert not game.step([[0, 3]]).terminated.any()
    step = game.step([[0, 1]])
    assert (step.truncated.tolist(), step.acting.all()) == ([[False, True]], True)
    assert (step.scores.tolist(), step.ranks.tolist()) == ([[6, 7]], [[1, 0]])
    assert step.final_observations[0, 1].tolist() == [1, 0, 3, 0, 1]


def test_imported_envs_get_distinct_reproducible_seeds():
    def collect_observations(seed):
        game = make_batch(name_code(f"{CUSTOM}:Parity"), 3, seed)
        game.reset()
        return np.hstack([game.step([[0]] * 3).observations.copy() for _ in range(20)]).tolist()

    first, second, _ = collect_observations(1)
    assert first != second
    assert first[:5] != first[5:10]
    assert collect_observations(1) == collect_observations(1) != collect_observations(2)


@pytest.mark.parametrize("actions", ["binary", "shifted", "endless"])
def test_training_supports_other_action_spaces_and_truncates_endless_env(actions, tmp_path):
    overrides = f"env={CUSTOM}:StrictEnv", f"env.kwargs.actions={actions}", "env.max_t=7"
    assert train_run("picky", *overrides, "stop.env_steps=1") == 0
    assert run_command(evaluate.main, "picky", "--games", 70, "--json", tmp_path / "out") == 0
    scores = json.loads((tmp_path / "out").read_text())["scores"]
    assert [(s["agent"], s["games"], s["mean"]) for s in scores] == [
        ("picky@1", 70, 7),
        ("random", 70, 7),
    ]


def test_training_learns_env_with_unequal_seat_spaces(results_directory):
    settings = "stop.env_steps=16000", "algorithm.lr=0.01", "env.teams=[0,0]"
    assert train_run("uneven", f"env={CUSTOM}:AsymmetricEnv", *settings) == 0
    assert (
        json.loads((results_directory / "uneven/result.json").read_text())["score"]["mean"] > 7.3
    )  # of 7.5


def test_training_learns_cartpole(results_directory):
    assert train_run("pole", "env=CartPole-v1", "stop.env_steps=60000", "algorithm.lr=0.003") == 0
    assert json.loads((results_directory / "pole/result.json").read_text())["score"]["mean"] > 100


def test_training_accepts_custom_game_entry():
    assert train_run("aim", f"env={CUSTOM}:AIM", "env.continuous=true", "stop.env_steps=1") == 0
    assert ModuleRepository().get("aim").contract.game == "own_code.py:AIM"


def test_custom_network_learns_and_resumes_deterministically(results_directory):
    custom = (
        f"env={CUSTOM}:Parity",
        f"model={CUSTOM}:Encoder",
        "model.kwargs.width=8",
        "model.memory=4",
    )
    hyperparameters = "algorithm.lr=0.005", "algorithm.gamma=0"  # no action affects a later reward
    for name in ("first", "twin"):
        assert train_run(name, *custom, *hyperparameters, "stop.env_steps=18432") == 0
        clear_trusted_code()
        assert train_run(name, "stop.env_steps=20480") == 0
    clear_trusted_code()
    agent = ModuleRepository().get("first", seed=0)
    assert agent.identity == ModuleRepository().get("twin").identity
    assert agent.weights["trunk.layers.1.num_batches_tracked"] == 20
    assert np.mean([agent.act([n % 4], [True])[0] == n % 2 for n in range(100)]) > 0.9
    assert (
        str(CUSTOM.parent).encode()
        not in (results_directory / "first/agents/000002.safetensors").read_bytes()
    )


@pytest.mark.parametrize("memory", [0, 4])
def test_dropout_and_batch_norm_leave_ppo_ratios_at_one(memory):
    custom = f"env={CUSTOM}:Parity", f"model={CUSTOM}:Encoder", f"model.memory={memory}"
    # Episodes end with the rollout, so that no transition is carried over from an earlier policy.
    aligned = "env.kwargs.length=4", "algorithm.steps=32"
    fixed_weights = "algorithm.lr=1e-12", "model.precision=fp32"
    run = load_settings([*custom, *aligned, *fixed_weights, *ONE_THREAD])
    with build_algorithm(run) as algorithm:
        network = get_local_learner(algorithm).trainers["focal_policy"].network
        linear, batch_norm, *_ = network.trunk.layers
        network.head.weight.data *= 300  # so that the logits depend strongly on the features
        batch_norm.momentum = 0.5
        divergences = [get_learner_metric(algorithm.train(), "kl") for _ in range(8)]
    assert max(divergences) < 1e-7
    # The four observations are equally likely.
    expected_mean = linear(torch.eye(4)).mean(0).detach()
    torch.testing.assert_close(batch_norm.running_mean, expected_mean, atol=0.05, rtol=0)


def test_custom_network_drops_default_conv():
    unity = "env=unity", "env.env_id=StandInBasic"
    assert load_settings(unity).model.conv
    custom = [*unity, f"model={CUSTOM}:Encoder"]
    assert not load_settings(custom).model.conv
    assert not load_settings([*custom, "model.conv=[16,32]"]).model.conv  # as a stored config has


def test_custom_network_stored_with_conv_can_start_a_run():
    architecture = Architecture(name=name_code(f"{CUSTOM}:Encoder"), conv=(8,))
    agent = create_untrained_agent(game=name_code(f"{CUSTOM}:Parity"), model=architecture)
    run = resolve_config([("env", f"{CUSTOM}:Parity"), *_get_model_overrides(agent)])
    assert "weights/head.weight" in Checkpoint.from_agent(agent, run).tensors


@pytest.mark.parametrize(
    "layer",
    [
        "nn.BatchNorm1d(space.shape[0], track_running_stats=False)",
        "type('Noisy', (nn.Module,), {'forward': lambda _, x: nn.functional.dropout(x)})()",
    ],
)
def test_train_rejects_network_that_is_not_a_function_of_each_row(layer, tmp_path, capsys):
    (tmp_path / "net.py").write_text(f"from torch import nn\ndef create(space): return {layer}")
    assert train_run("bad", f"model={tmp_path}/net.py:create") == 2
    assert "would corrupt PPO's ratios" in capsys.readouterr().err


def test_untrusted_run_imports_nothing_until_code_is_named(
    results_directory, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    marker = tmp_path / "imported"
    (tmp_path / "net.py").write_text(CUSTOM.read_text() + f"\nopen({str(marker)!r}, 'w').close()")
    assert train_run("mine", "env=net.py:Parity", "model=net.py:Encoder", "stop.env_steps=1") == 0
    shutil.copytree(results_directory / "mine", results_directory / "theirs")
    shutil.copytree(results_directory, tmp_path / "download")
    marker.unlink()
    (tmp_path / "net.py").write_text((tmp_path / "net.py").read_text() + "\n")  # not yet imported
    clear_trusted_code()

    for repository, name in [
        (ModuleRepository(), "theirs"),
        (ModuleRepository(), tmp_path / "download/mine"),
        (ModuleRepository(tmp_path / "download"), "mine"),
    ]:
        with pytest.raises(InputError, match=r"net\.py:Parity is code that you have not named"):
            repository.get(name)
    assert train_run("theirs", "stop.env_steps=9999") == 2
    assert "you have not named" in capsys.readouterr().err
    assert not marker.exists()

    code_options = "--code", "net.py:Parity", "--code", "net.py:Encoder"
    assert run_command(evaluate.main, "theirs", "--games", 2, *code_options) == 0
    assert marker.exists()


def test_run_with_changed_code_is_rejected_until_old_code_is_named(tmp_path, capsys):
    (tmp_path / "old").mkdir()
    net, old = (shutil.copy(CUSTOM, tmp_path / directory / "net.py") for directory in ("", "old"))
    assert (
        train_run("edited", f"env={CUSTOM}:Parity", f"model={net}:Encoder", "stop.env_steps=1") == 0
    )
    net.write_text(CUSTOM.read_text().replace("width=16", "width=17"))
    clear_trusted_code()
    assert train_run("edited", "stop.env_steps=9999") == 2
    assert "weights do not fit net.py:Encoder" in capsys.readouterr().err
    assert run_command(evaluate.main, "edited", "--games", 2, "--code", f"{old}:Encoder") == 0

    overrides = f"model={net}:Encoder,{old}:Encoder", f"env={CUSTOM}:Parity"
    assert run_command(train.main, "--experiment-name", "sweep", "--tune", *overrides) == 2
    assert "would both be stored as net.py:Encoder" in capsys.readouterr().err


def test_error_in_custom_code_keeps_traceback():
    with pytest.raises(FileNotFoundError, match=r"length\.txt"):
        train_run("lost", f"env={CUSTOM}:FromFile")


def test_training_supports_turn_based_env_wrapped_as_parallel(tmp_path):
    (tmp_path / "turns.py").write_text(
        "import pettingzoo.utils\n"
        "def make(): return pettingzoo.utils.turn_based_aec_to_parallel("
        "pettingzoo.make('aec', 'classic/tictactoe-v3'))"
    )
    assert train_run("turns", f"env={tmp_path}/turns.py:make", "stop.env_steps=1") == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=nowhere.py:Env", "There is no file at"),
        ("env=nowhere:Env", "Cannot import nowhere"),
        ("env={}:Partiy", "Did you mean 'Parity'?"),
        ("env=CartPole-v9", "Unknown env"),
        ("env={}:NOT_AN_ENV", "must be an env's class"),
        ("env={}:Parity env.kwargs.lenght=3", "unexpected keyword argument 'lenght'"),
        ("env={}:Parity env.length=3", "env.kwargs"),
        ("env={}:StrictEnv env.kwargs.actions=tuple", "Wrap the env"),
        ("env={}:AsymmetricEnv env.teams=[0,2]", "numbered from 0"),
        ("env=builtins:dict", "but it made a dict"),
        ("env={}:Parity model={}:Encoder model.kwargs.widht=3", "'widht'"),
        ("env={}:Parity model={}:Encoder model.hidden=[8]", "Use model.kwargs"),
        ("env={}:Parity model={}:Encoder model.conv=[8]", "model.conv has no effect"),
        ("model={}:create_tuple_encoder", "must return one tensor"),
        ("env={}:Parity model={}:UnsavedTensorEncoder", "use register_buffer"),
        ("env={}:Parity env.kwargs.pay=[{{0:1}}]", "Each key in env.kwargs.pay must be text"),
        ("model={}:create_float64_encoder", "weight in torch.float64"),
        ("model={}:Parity", "must make a torch.nn.Module"),
    ],
)
def test_train_reports_invalid_input_in_one_line_and_writes_nothing(
    results_directory, capsys, overrides, message
):
    assert train_run("bad", *(part.format(CUSTOM) for part in overrides.split())) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not results_directory.exists()


def test_imported_env_rejects_observation_of_wrong_shape():
    with pytest.raises(InputError, match=r"shape \(2,\), but"):
        make_batch(name_code(f"{CUSTOM}:StrictEnv"), kwargs={"shape": [2]}).reset()
