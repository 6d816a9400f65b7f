"""Tests evaluation after custom code has changed, and with different files of the same name."""

import copy
import json
import sys

import pytest

from components.distributed.worker_imports import WorkerImports
from components.matches import play_matches
from components.module_repository import ModuleRepository
from components.storage.trusted_code import record_trusted_code
from experimentation import compare, evaluate, train
from experimentation.training.preparation import prepare_run
from footsiesgym import InputError, name_code
from footsiesgym.utils import plugins
from models.architecture import Architecture
from testing.support.helpers import ONE_THREAD, create_untrained_agent, run_command

# Action 0 beats action 1 if winner.txt contains 0, and loses to it otherwise.
GAME = """
from pathlib import Path
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

class Game(ParallelEnv):
    possible_agents = ["a", "b"]
    def observation_space(self, agent): return Discrete(2)
    def action_space(self, agent): return Discrete(2)
    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return dict.fromkeys("ab", 0), {"a": {}, "b": {}}
    def step(self, actions):
        winner = int(Path(__file__).with_name("winner.txt").read_text())
        rewards = {agent: float(action == winner) for agent, action in actions.items()}
        self.agents, flags, infos = [], dict.fromkeys("ab", True), {"a": {}, "b": {}}
        return dict.fromkeys("ab", 0), rewards, flags, dict.fromkeys("ab", False), infos
"""
NETWORK = "from torch.nn import Identity as Net\n"


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("shared_layers", None)


def write_game(directory, winning_action):
    directory.mkdir(exist_ok=True)
    (directory / "game.py").write_text(GAME)
    (directory / "winner.txt").write_text(str(winning_action))
    return f"{directory}/game.py:Game"


def add_run(results, name, agent):
    """Store `agent` as a run that was trained on the trusted code, in a process that then ended."""
    ModuleRepository().add(name, agent)
    record_trusted_code(results, name, plugins.TRUSTED_CODE.values(), append=False)
    plugins.TRUSTED_CODE.clear()


def add_constant_run(results, name, game, action):
    agent = create_untrained_agent(game=name_code(game))
    agent.weights["head.bias"][action] = 1000
    agent = type(agent)(name, agent.spec, agent.network.architecture, agent.weights, {})
    add_run(results, name, agent)


def count_wins(tmp_path, *arguments):
    """Return the wins of the first agent in 10 episodes against the second."""
    plugins.TRUSTED_CODE.clear()
    report = tmp_path / "report.json"
    assert run_command(evaluate.main, *arguments, "--games", 10, "--json", report) == 0
    return json.loads(report.read_text())["matches"][0]["wins"]


def test_evaluate_replays_matches_after_game_data_file_changes(results_directory, tmp_path):
    game = write_game(tmp_path / "v1", winning_action=0)
    add_constant_run(results_directory, "zero", game, 0)
    add_constant_run(results_directory, "one", game, 1)
    assert count_wins(tmp_path, "zero", "one") == 10
    write_game(tmp_path / "v1", winning_action=1)
    assert count_wins(tmp_path, "zero", "one") == 0


def test_evaluate_replays_only_pairs_with_custom_network(results_directory, tmp_path, capsys):
    (tmp_path / "net.py").write_text(NETWORK)
    architecture = Architecture(name=name_code(f"{tmp_path}/net.py:Net"))
    add_run(results_directory, "custom", create_untrained_agent(model=architecture))
    for episode_count in (30, 20):
        count_wins(tmp_path, "custom", "cpu", "random")
        assert f"Playing {episode_count} of 30 games" in capsys.readouterr().out


def test_agents_use_their_own_game_file_when_names_collide(results_directory, tmp_path, capsys):
    games = [write_game(tmp_path / f"v{n}", winning_action=n) for n in (0, 1)]
    for version, game in enumerate(games):
        add_constant_run(results_directory, f"v{version}-zero", game, 0)
        add_constant_run(results_directory, f"v{version}-one", game, 1)
    get_agent = ModuleRepository().get
    pairings = [(get_agent(f"v{n}-zero"), get_agent(f"v{n}-one")) for n in (0, 1)]
    assert [play_matches([pairing], 10)[0].tally.wins for pairing in pairings] == [10, 0]

    assert run_command(evaluate.main, "v0-zero", "v1-one") == 2
    assert f"plays {games[0]}, but v1-one@1 plays {games[1]}" in capsys.readouterr().err
    assert [count_wins(tmp_path, "v0-zero", "v1-one", "--code", g) for g in games] == [10, 0]

    plugins.TRUSTED_CODE.clear()
    (tmp_path / "v0/game.py").unlink()
    get_agent("v1-zero")
    with pytest.raises(InputError, match="code that you have not named"):
        get_agent("v0-zero")


def test_compare_rejects_runs_whose_game_files_collide(results_directory, tmp_path, capsys):
    for version in (0, 1):
        game = write_game(tmp_path / f"v{version}", winning_action=version)
        add_constant_run(results_directory, f"v{version}", game, 0)
        (results_directory / f"v{version}/config.yaml").write_text("env: {name: 'game.py:Game'}")
    assert run_command(compare.main, *sorted(results_directory.glob("v?/config.yaml"))) == 2
    assert "would both be stored as game.py:Game" in capsys.readouterr().err


def test_evaluate_reuses_results_after_worker_imports_are_installed(tmp_path, capsys):
    count_wins(tmp_path, "cpu", "random")
    copy.deepcopy(WorkerImports.from_trusted_code("footsies")).install()  # as RLlib's config does
    count_wins(tmp_path, "cpu", "random")
    assert "Playing 0 of 10 games" in capsys.readouterr().out


def test_train_rejects_opponent_whose_network_file_name_collides(
    results_directory, tmp_path, capsys
):
    for version in ("v1", "v2"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "net.py").write_text(f"{NETWORK}# {version}")
    architecture = Architecture(name=name_code(f"{tmp_path}/v1/net.py:Net"))
    add_run(results_directory, "old", create_untrained_agent(model=architecture))
    overrides = f"model={tmp_path}/v2/net.py:Net", "self_play=pfsp", "self_play.pool=[old]"
    limits = "stop.env_steps=1", "logging.final_games=0", *ONE_THREAD
    assert run_command(train.main, "--experiment-name", "new", *overrides, *limits) == 2
    assert "would both be stored as net.py:Net" in capsys.readouterr().err
    name_code(f"{tmp_path}/v2/net.py:Net")  # as --code does, to use that file for every agent
    assert prepare_run("new", overrides, None, debug=False).external_opponents.keys() == {"old"}


def test_load_code_rejects_same_named_module_from_another_directory(tmp_path):
    def load_width(version, width):
        (directory := tmp_path / version).mkdir()
        (directory / "net.py").write_text(
            f"def get_width():\n import via_{version}\n return via_{version}.WIDTH"
        )
        (directory / f"via_{version}.py").write_text("from shared_layers import WIDTH")
        (directory / "shared_layers.py").write_text(f"WIDTH = {width}")
        return plugins.load_code(plugins.find_code(name_code(f"{directory}/net.py:get_width")))()

    assert load_width("original", 8) == load_width("copy", 8) == 8
    with pytest.raises(InputError, match=r"imports shared_layers, but .* from .*original"):
        load_width("edited", 16)
