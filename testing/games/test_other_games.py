"""The games other than Footsies with the shared code: states, training, evaluation and play."""

import json
import pickle

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from stable_baselines3 import PPO

from components.matches import play_for_score, play_matches
from components.module_repository import ModuleRepository
from experimentation import benchmark, evaluate, play, train
from experimentation.analysis.best_responses import BestResponsePlan
from experimentation.config import load_settings, resolve_config
from experimentation.interactive.match_viewer import MatchViewer
from experimentation.interactive.replays import read_replay
from footsiesgym import InputError, describe_game, make_batch, make_opponent
from footsiesgym.batch import allocate_zeros
from footsiesgym.driver import EnvDriver, take_rows
from footsiesgym.registry import get_live_match_class
from footsiesgym.screen.stepped import SteppedRules
from footsiesgym.screen.window import FrameLimiter
from models.agent import ScriptedAgent
from models.architecture import Architecture
from models.onnx_export import export_agent
from testing.support.fake_window import FakeWindow
from testing.support.helpers import (
    ONE_THREAD,
    create_untrained_agent,
    run_command,
    run_network,
    train_until_done,
)

GAMES = {
    "crossy_road": {"num_players": 2},
    "polyterra": {"num_players": 2, "map_size": 8, "max_turns": 4},
    "tee_arena": {"num_players": 2, "max_steps": 40},
}
SCORER_MODEL = Architecture(name="lstm", hidden=(8,), memory=4, scorer=(8, 8))
CUSTOM_MODULE = """
import torch

class Net(torch.nn.Linear):
    def __init__(self, space):
        assert sorted(space) == ["map", "scalars"]
        super().__init__(40, 4)

    def forward(self, observations):
        return super().forward(observations["scalars"])
"""
parametrize_games = pytest.mark.parametrize("name", GAMES)


def play_trajectory(game, step, steps=60, idle=None):
    """Return the pickled results of `steps` steps of seeded random play, starting at `step`."""
    player, trajectory = make_opponent("random", game.spec, 0), []
    driver = EnvDriver(game, [player], np.zeros(step.acting.shape, int))
    driver.latest = step
    for _ in range(steps):
        step = driver.step(idle)
        obs = take_rows(step.observations, np.flatnonzero(step.acting))
        results = obs, step.acting, step.rewards, step.scores[step.game_over]
        trajectory.append(pickle.dumps(results))
    return trajectory


@parametrize_games
def test_seed_state_and_pickle_reproduce_trajectory(name):
    game = make_batch(name, 5, **GAMES[name])
    first = play_trajectory(game, game.reset(seed=1))
    state, copy = game.get_state(), pickle.loads(pickle.dumps(game))
    later = play_trajectory(game, game.set_state(state))
    assert play_trajectory(copy, copy.reset(np.zeros(5, bool))) == later != first
    other = make_batch(name, 5, **GAMES[name])
    assert play_trajectory(other, other.set_state(state)) == later
    assert play_trajectory(game, game.reset(seed=1)) == first
    assert play_trajectory(game, game.reset(seed=2)) != first


@parametrize_games
def test_set_state_rejects_modified_or_mismatched_state(name):
    game, other = (make_batch(name, size, **GAMES[name]) for size in (2, 3))
    game.reset()
    changed = game.get_state()
    changed["records"].flat[40] ^= 1
    for target, state in ((other, game.get_state()), (game, changed), (game, {})):
        with pytest.raises(InputError, match="was modified, or is from an incompatible batch"):
            target.set_state(state)


@parametrize_games
def test_step_changes_nothing_for_idle_envs_or_invalid_actions(name):
    game = make_batch(name, 2, seed=0, **GAMES[name])
    step, (idle, active) = game.reset(), game.get_state()["records"].reshape(2, -1)
    invalid_actions = allocate_zeros(game.spec.action_space, (2, 2))
    invalid_actions[1] = 512
    with pytest.raises(InputError, match="of env 1 are outside the action space"):
        game.step(invalid_actions)
    assert np.array_equal(game.get_state()["records"].reshape(2, -1), [idle, active])
    play_trajectory(game, step, idle=np.array([True, False]))
    after = game.get_state()["records"].reshape(2, -1)
    assert (np.array_equal(after[0], idle), np.array_equal(after[1], active)) == (True, False)


def test_crossy_road_agent_learns_to_double_always_up_score():
    small = ["model.hidden=[32]", "algorithm.games=128", "algorithm.minibatch=512"]
    quick = ["algorithm.lr=0.01", "stop.env_steps=200000"]
    agent, _ = train_until_done(load_settings(["env=crossy_road", *small, *quick, *ONE_THREAD]))
    trained, baseline = (
        play_for_score(a, 300, 0) for a in (agent, ScriptedAgent("always_up", agent.spec))
    )
    assert trained.mean + 1 > 2 * (baseline.mean + 1)


@pytest.mark.parametrize("algorithm", ["ppo", "appo"])
def test_polyterra_agent_learns_to_beat_random_from_slot_features(algorithm):
    game = ["env=polyterra", "env.map_size=8", "env.max_turns=6", f"algorithm={algorithm}"]
    small = ["model.hidden=[8]", "model.scorer=[16]", "algorithm.games=32", "algorithm.steps=32"]
    quick = ["algorithm.minibatch=256", "algorithm.lr=0.01", "stop.env_steps=30000"]
    agent, results = train_until_done(load_settings([*game, *small, *quick, *ONE_THREAD]))
    assert play_matches([(agent, ScriptedAgent("random", agent.spec))], 400, 0)[0].tally.wins >= 240
    assert not any(
        result["env_runners"].get("events", {}).get("illegal_actions", 0) > 0 for result in results
    )


def test_tee_arena_agent_learns_to_beat_random_by_self_play():
    small = ["model.hidden=[32]", "algorithm.games=128", "algorithm.minibatch=512"]
    quick = ["algorithm.lr=0.01", "self_play.scripted_share=0", "stop.env_steps=250000"]
    agent, _ = train_until_done(load_settings(["env=tee_arena", *small, *quick, *ONE_THREAD]))
    assert play_matches([(agent, ScriptedAgent("random", agent.spec))], 200, 0)[0].tally.wins >= 170


def test_stable_baselines3_trains_on_one_tee_arena_seat():
    model = PPO("MlpPolicy", gymnasium.make("TeeArena-v0"), n_steps=256, n_epochs=1, seed=0)
    model.learn(512)
    assert {episode["r"] for episode in model.ep_info_buffer} == {-1}  # the bot wins them all


def test_scorer_is_permutation_equivariant_and_matches_onnx():
    agent = create_untrained_agent(game="polyterra", model=SCORER_MODEL, **GAMES["polyterra"])
    step = make_batch("polyterra", 5, seed=0, **GAMES["polyterra"]).reset()
    obs, mask = (take_rows(a, np.flatnonzero(step.acting)) for a in (step.observations, step.masks))
    state = np.zeros((5, 8), np.float32)
    logits, _ = run_network(agent.network, obs, state)
    reversed_slots = {"slots": obs["slots"][:, ::-1].copy()}
    reversed_logits, _ = run_network(agent.network, obs | reversed_slots, state)
    assert reversed_logits[:, ::-1] == pytest.approx(logits, abs=1e-7)
    assert len(set(logits[0, mask[0]].tolist())) == mask[0].sum()
    shifted_logits, _ = run_network(agent.network, obs | {"scalars": obs["scalars"] + 1}, state)
    assert (shifted_logits != logits)[mask].all()
    session = onnxruntime.InferenceSession(export_agent(agent).SerializeToString())
    inputs = {f"observation.{key}": obs[key] for key in obs} | {
        "memory": state,
        "action_mask": mask,
    }
    (exported,) = session.run(["logits"], inputs)
    assert torch.allclose(
        torch.tensor(exported), torch.tensor(np.where(mask, logits, -1e9)).float(), atol=1e-6
    )


def test_custom_module_gets_state_features_and_builtin_scorer(tmp_path):
    (module := tmp_path / "net.py").write_text(CUSTOM_MODULE)
    network = load_settings(["env=polyterra", f"model={module}:Net"]).build_network()
    step = make_batch("polyterra", num_players=2, map_size=11).reset()
    logits, _ = run_network(network, take_rows(step.observations, np.flatnonzero(step.acting)))
    assert np.array_equal(logits[0] != 0, step.masks[step.acting][0])


def test_best_response_plan_keeps_reward_scale():
    target = ScriptedAgent("always_up", describe_game("crossy_road", num_players=2))
    plans = BestResponsePlan(target, attempts=2, steps=1, seed=0, overrides=[]).create_trial_specs()
    assert [resolve_config(plan.overrides).env["reward_scale"] for plan in plans] == [0.01, 0.01]


def test_scorer_is_rejected_without_action_features():
    with pytest.raises(InputError, match="footsies does not describe its actions"):
        create_untrained_agent(model=SCORER_MODEL)


def test_evaluate_reports_scores_for_one_player_and_elo_for_two(tmp_path, capsys):
    report = tmp_path / "report.json"
    for run, players in (("solo", 1), ("race", 2)):
        settings = "env=crossy_road", f"env.num_players={players}"
        assert run_command(train.main, "--experiment-name", run, "--debug", *settings) == 0
    assert "with random at 0" in capsys.readouterr().out
    assert run_command(evaluate.main, "solo", "--games", 50, "--json", report) == 0
    rows = json.loads(report.read_text())["scores"]
    assert [row["agent"] for row in rows] == ["solo@1", "random", "always_up"]
    assert all(row["low"] < row["mean"] < row["high"] for row in rows)
    assert "95% interval" in capsys.readouterr().out
    assert run_command(evaluate.main, "race", "--games", 50, "--json", report) == 0
    assert json.loads(report.read_text())["ratings"].keys() == {"race@1", "random", "always_up"}


@pytest.mark.parametrize("players", [3, 4])
def test_polyterra_tournament_rates_more_than_two_players(players, tmp_path):
    config = {"num_players": players, "map_size": 11, "max_turns": 10}
    ModuleRepository().add(
        "fresh", create_untrained_agent(game="polyterra", model=SCORER_MODEL, **config)
    )
    report, page = tmp_path / "report.json", tmp_path / "report.html"
    outputs = "--json", report, *(("--html", page) * (players == 3))
    assert run_command(evaluate.main, "fresh", "greedy", "random", "--games", 12, *outputs) == 0
    ratings = json.loads(report.read_text())["ratings"]
    assert ratings["greedy"]["low"] > max(ratings["fresh@1"]["elo"], ratings["random"]["elo"])
    assert players == 4 or "data:image/gif" in page.read_text()


@pytest.mark.parametrize(
    ("arguments", "seats"),
    [
        (["always_up", "env=crossy_road"], 1),
        (["always_up", "random", "env=crossy_road", "env.num_players=2"], 2),
        (["greedy", "random", "env=polyterra", "env.num_players=3", "env.max_turns=3"], 3),
        (["bot", "random", "env=tee_arena", "env.loadout=all"], 2),
    ],
)
def test_replay_reproduces_recorded_match(arguments, seats, tmp_path, capsys):
    gif, replay, replayed_gif = (tmp_path / name for name in ("a.gif", "a.replay", "b.gif"))
    assert run_command(play.main, *arguments, "--seed", 1, "--record", gif, "--record", replay) == 0
    summary = capsys.readouterr().out.splitlines()[1]
    assert "unfinished" not in summary
    assert len(read_replay(replay).players) == seats
    assert run_command(play.main, "--replay", replay, "--record", replayed_gif) == 0
    assert capsys.readouterr().out.splitlines()[0] == summary
    assert gif.read_bytes() == replayed_gif.read_bytes()
    with Image.open(gif) as animation:
        assert animation.n_frames > 5


def test_benchmark_covers_every_game(tmp_path):
    report = tmp_path / "speed.json"
    assert run_command(benchmark.main, "games", "other_games", "--quick", "--json", report) == 0
    rows = [row for part in json.loads(report.read_text()).values() for row in part]
    assert {row["interface"].split(",")[0] for row in rows} >= {"make_batch", *GAMES}
    assert all(row["steps/s"] > 0 for row in rows)


def play_human_match(name, frames, monkeypatch, **config):
    """Play a match in which seat 0 is a human who presses `frames`, and the others are random."""
    monkeypatch.setattr(FrameLimiter, "wait", lambda _: None)
    spec = describe_game(name, **config)
    match = get_live_match_class(name)(SteppedRules(seed=0, game=config), spec.seats, {})
    seats = range(len(spec.seats))
    window = FakeWindow([("", "")] * match.frame_rate + frames + [("", "ESCAPE")])
    viewer = MatchViewer(window, match, overlay=False)
    controllers = [
        viewer.create_human_controller(0, seats),
        *(match.create_controller(s, ScriptedAgent("random", spec, 0), spec) for s in seats[1:]),
    ]
    viewer.run(lambda: tuple(controller() for controller in controllers))
    return match


def test_crossy_road_match_hops_once_per_key_press(monkeypatch):
    match = play_human_match(
        "crossy_road", [("W", "W"), ("W", ""), ("", "LEFT"), ("", "")], monkeypatch
    )
    assert match.inputs == [(0,), (4,), (1,), (4,)]


def test_tee_arena_match_applies_tap_between_steps_once_and_aims_by_mouse(monkeypatch):
    frames = [("", ""), ("D", "SPACE"), *[("D", "")] * 3, ("", "MOUSE_1"), *[("", "")] * 5]
    match = play_human_match("tee_arena", frames, monkeypatch)
    actions = [np.unravel_index(value, (3, 2, 2, 2, 7, 16))[:4] for value, _ in match.inputs]
    assert actions == [(1, 0, 0, 0), (1, 1, 0, 1), (1, 0, 0, 0)]
    tee = match.game.get_last_state()["tees"][0]
    assert tee["aim_y"] < -0.9  # the pointer is at the top left, almost directly above the tee


def test_polyterra_match_waits_for_human_and_hides_unexplored_tiles(monkeypatch):
    frames = [("", "")] * 30 + [
        ("", key) for key in ("RIGHT", "DOWN", "DOWN", "UP", "", "RETURN", "E")
    ]
    match = play_human_match("polyterra", frames, monkeypatch, num_players=2, map_size=16)
    assert match.inputs[-2:] == [(2, 0), (0, 0)]
    assert len(match.inputs) < 12
    visible, full = (np.array(image)[:600, :600] for image in (match.draw(), match.game.draw()))
    assert (visible != full).mean() > 0.7


@pytest.mark.parametrize(
    ("command", "arguments", "cause"),
    [
        (play, ["always_up", "env=crossy_road", "--wins", 2], "Leave out --wins"),
        (play, ["always_up", "env=crossy_road", "--port", 50051], "has no game server"),
        (play, ["random", "random", "env=crossy_road"], "crossy_road has 1 seat"),
        (play, ["champion", "random", "env=polyterra"], "Leave out env=polyterra"),
        (evaluate, ["greedy", "random"], "as with env=polyterra"),
        (evaluate, ["random", "env=crossy_road", "env.max_steps=5"], "Leave out env.max_steps"),
        (evaluate, ["random", "env=polyterra", "env.map_size=5"], "map_size=5 is too small"),
    ],
)
def test_command_rejects_options_incompatible_with_game(
    command, arguments, cause, tmp_path, capsys
):
    output = ["--record", tmp_path / "a.gif"] * (command is play)
    assert run_command(command.main, *arguments, *output) == 2
    assert cause in capsys.readouterr().err
