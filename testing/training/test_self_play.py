"""Opponent selection: history, PFSP, the league, sparring and weighted matchups."""

import collections
import gc
import json
import shutil
import weakref
from unittest import mock

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from components.config.self_play import FOCAL_POLICY
from components.evaluation.elo_tracker import EloTracker
from components.league import snapshot_store
from components.league.league import OPPONENTS_PER_RUNNER
from components.league.opponent_pool import PayoffTable, sample_opponents
from components.league.snapshot_store import SnapshotStore
from components.learning.checkpoints import Checkpoint, load_latest_checkpoint
from components.module_repository import ModuleRepository
from components.results import OutcomeCounts
from components.storage.run_directory import RunDirectory
from experimentation import agents, train
from footsiesgym import describe_game
from footsiesgym.utils import plugins
from models.agent import NetworkAgent, ScriptedAgent
from testing.support.helpers import (
    ONE_THREAD,
    REPOSITORY,
    build_algorithm,
    create_fixed_policy_agent,
    create_small_config,
    create_untrained_agent,
    run_command,
    run_network,
    train_until,
)

ROCK_PAPER_SCISSORS = {"name": "hands"}
NO_SCRIPTED = "self_play.scripted_share=0"
TINY = [
    "model.precision=fp32",
    "experiment=footsies_quick",
    "model.hidden=[8]",
    "algorithm.games=16",
    "logging.final_games=0",
    *ONE_THREAD,
]


def train_run(name, *overrides):
    return run_command(train.main, "--experiment-name", name, *overrides)


def create_toy_config(*overrides):
    small = "model.hidden=[16]", "algorithm.games=64", "algorithm.steps=4", NO_SCRIPTED
    return create_small_config(*small, *overrides, env=ROCK_PAPER_SCISSORS)


def measure_opponent_fractions(algorithm, iteration_count, warm_up_count=0):
    """Train, and return the fraction of episodes played against each opponent, by name."""
    episode_counts, record_outcomes = collections.Counter(), algorithm.league.record_outcomes

    def count_outcomes(outcomes):
        for key, counts in outcomes.items():
            pool, index = algorithm.league.pool, key.pool_index
            name = key.label if index is None else pool[index].agent.name
            episode_counts[name] += counts.games
        record_outcomes(outcomes)

    for iteration in range(warm_up_count + iteration_count):
        algorithm.league.record_outcomes = (
            count_outcomes if iteration >= warm_up_count else record_outcomes
        )
        algorithm.train()
    total = iteration_count * algorithm.run.algorithm.games * algorithm.run.algorithm.steps
    return {name: count / total for name, count in episode_counts.items()}


def get_action_probs(agent):
    logits = run_network(agent.network, np.ones((1, 1), np.float32))[0][0]
    return np.exp(logits) / np.exp(logits).sum()


@pytest.mark.parametrize(
    ("overrides", "formula"),
    [
        (["self_play=pfsp"], lambda x: (1 - x) ** 2),
        (["self_play=pfsp", "self_play.weighting=even"], lambda x: x * (1 - x)),
        (["self_play=history"], np.ones_like),
    ],
)
def test_opponent_frequencies_match_weighting_formula(overrides, formula):
    no_learning = "algorithm.lr=1e-12", "self_play.freeze_steps=1e9"
    run = create_toy_config(*overrides, *no_learning, "self_play.pool=[rock,paper,scissors]")
    with build_algorithm(run) as algorithm:
        algorithm.resume(Checkpoint.from_agent(create_fixed_policy_agent([0.8, 0.2, 0]), run))
        fractions = measure_opponent_fractions(algorithm, 1000, warm_up_count=30)
    # Its win rates against itself, rock, paper and scissors.
    weights = formula(np.array([0.5, 0.6, 0.1, 0.8]))
    expected = (0.2 if "history" in overrides[0] else 0.5) * weights / weights.sum()
    actual = [fractions[name] for name in ("run@1", "rock", "paper", "scissors")]
    assert actual == pytest.approx(expected, abs=0.1 * expected.max())


def test_sample_opponents_matches_weights():
    rng, weights = np.random.default_rng(0), np.array([0, 7, 1, 0, 1, 0.5, 0.5, 0])
    samples = [sample_opponents(weights, 2, rng) for _ in range(5000)]
    totals = collections.Counter()
    for sample in samples:
        totals.update(sample)
    assert max(map(len, samples)) == 2
    assert [totals[index] / 5000 for index in range(8)] == pytest.approx(weights / 10, abs=0.01)


def test_payoff_table_decays_old_outcomes_toward_even():
    payoffs = PayoffTable([[998, 0, 0], [0, 0, 0]])
    assert payoffs.compute_scores().tolist() == [0.999, 0.5]
    payoffs.record_outcomes(1, OutcomeCounts(0, 20_000, 0))
    assert payoffs.compute_scores() == pytest.approx([0.5, 0.5], abs=0.001)


def test_matchups_mode_plays_any_agent_by_weight(results_directory):
    ModuleRepository().add("always-paper", create_fixed_policy_agent([0, 1, 0]))
    weights = "self_play.opponents={self:1,always-paper@1:6,rock:1}"
    with build_algorithm(
        create_toy_config("self_play=matchups", weights, "algorithm.lr=0.03")
    ) as algorithm:
        fractions = measure_opponent_fractions(algorithm, 60)
        assert get_action_probs(algorithm.snapshot("trained"))[2] > 0.9
    assert fractions == pytest.approx({"always-paper@1": 6 / 8, "rock": 1 / 8}, abs=0.015)


def test_exploiters_learn_best_response_join_pool_and_reset():
    settings = "self_play.freeze_steps=1e9", "self_play.exploiter_steps=40000", "algorithm.lr=0.02"
    run = create_toy_config(
        "self_play=league", "self_play.pool=[scissors]", "algorithm.entropy=0", *settings
    )
    with build_algorithm(run) as algorithm:
        algorithm.train()
        # A deterministic policy has no gradient, so it stays exploitable.
        algorithm.restart(FOCAL_POLICY, create_fixed_policy_agent([1, 0, 0]).weights)
        league = algorithm.league
        result = train_until(algorithm, lambda _: len(league.pool) > 2)
        # It was frozen for its win rate, before its step limit.
        assert result["num_env_steps_sampled_lifetime"] < 20_000
        assert [entry.kind for entry in league.pool[:3]] == ["past", "guests", "exploiters"]
        frozen = algorithm.snapshot_store.load(league.pool[2].agent)
        assert (frozen.name, frozen.origin["member"]) == ("run/exploiters@1", "main_exploiter_1")
        assert get_action_probs(frozen)[1] > 0.9
        assert get_action_probs(algorithm.snapshot("other", "league_exploiter_1"))[0] > 0.9
        assert (
            algorithm.snapshot("reset", "main_exploiter_1").identity
            == league.pool[0].agent.identity
        )
        tensors = algorithm.learners.export_tensors()
        optimizer_keys = [key for key in tensors if key.startswith("main_exploiter_1/optimizer/")]
        assert len(optimizer_keys) == 3 * 4  # Adam's three fields, for four weights
        assert not any(tensors[key].any() for key in optimizer_keys)
        assert tensors["league_exploiter_1/optimizer/step/head.bias"] > 0


def test_opponents_stay_frozen_keep_their_seats_and_are_bounded_in_number():
    run = create_small_config(
        "self_play=pfsp", "self_play.freeze_steps=1", "algorithm.steps=1", "env.max_t=9"
    )
    with build_algorithm(run) as algorithm:
        algorithm.train()
        driver, networks = algorithm.env_runner.collector.driver, {}

        def get_seated_ids():
            return np.array([id(player) for player in driver.players])[driver.player_indices]

        for _ in range(100):
            before = get_seated_ids()
            algorithm.train()
            assert (get_seated_ids() == before)[~driver.latest.game_over].all()
            assert len(driver.players) <= 1 + 3 + 2 * 2
            agents = algorithm.env_runner.collector.matchmaker.players
            pairs = zip(agents[1:], driver.players[1:], strict=True)
            networks |= {a.name: player.network for a, player in pairs if a.name.startswith("run@")}
        pool = {entry.agent.name: entry.agent.identity for entry in algorithm.league.pool}
        assert len(networks) > 10
        for name, network in networks.items():
            rebuilt = NetworkAgent(
                name, run.get_game_spec(), run.model, network.export_weights(), {}
            )
            assert rebuilt.identity == pool[name]


def test_pool_memory_and_load_count_do_not_grow_with_pool_size(monkeypatch):
    """Memory and time depend on how many networks are held, loaded and run."""
    live_networks, load = weakref.WeakSet(), snapshot_store.load_agent

    def load_and_track(*arguments):
        live_networks.add((agent := load(*arguments)).network)
        return agent

    monkeypatch.setattr(
        snapshot_store, "load_agent", mock_load := mock.Mock(side_effect=load_and_track)
    )
    tiny = "algorithm.games=4", "algorithm.steps=1", "env.max_t=2", "model.hidden=[4]"
    with build_algorithm(
        create_small_config("self_play=pfsp", "self_play.freeze_steps=1", *tiny)
    ) as algorithm:
        for size in (100, 500):
            while len(algorithm.league.pool) < size:
                mock_load.reset_mock()
                algorithm.train()
                assert mock_load.call_count <= OPPONENTS_PER_RUNNER
                assert (
                    len(algorithm.env_runner.collector.driver.players)
                    <= 1 + 3 + 2 * OPPONENTS_PER_RUNNER
                )
            gc.collect()
            assert (
                snapshot_store.AGENT_CACHE_SIZE
                <= len(live_networks)
                <= snapshot_store.AGENT_CACHE_SIZE + 2 * OPPONENTS_PER_RUNNER
            )


def test_league_state_survives_resume_and_directory_rename(results_directory, capsys, caplog):
    ModuleRepository().add("other", create_untrained_agent())
    league = "self_play=league", "self_play.freeze_steps=2000", "self_play.exploiter_steps=3000"
    for name in ("first", "twin"):
        assert train_run(name, *TINY, *league, "self_play.pool=[other]", "stop.env_steps=8192") == 0
    saved, repeated = (
        load_latest_checkpoint(RunDirectory(results_directory / name)) for name in ("first", "twin")
    )
    assert (
        saved.league.members[FOCAL_POLICY].payoffs == repeated.league.members[FOCAL_POLICY].payoffs
    )
    assert collections.Counter(entry.kind for entry in saved.league.pool) == {
        "past": 5,
        "guests": 1,
        "exploiters": 4,
    }
    assert np.sum(saved.league.members[FOCAL_POLICY].payoffs) > 5
    with build_algorithm(
        create_small_config(*TINY, *league, "self_play.pool=[other]", "algorithm.minibatch=2048")
    ) as copy:
        copy.resume(saved)
        assert copy.checkpoint().compute_sha256() == saved.compute_sha256()

    shutil.rmtree(results_directory / "other")
    (results_directory / "first").rename(results_directory / "moved")
    for snapshot in (results_directory / "moved/exploiters/agents").glob("*.safetensors"):
        snapshot.write_bytes(b"corrupt")
    assert train_run("moved", "stop.env_steps=30000") == 0
    pool = load_latest_checkpoint(RunDirectory(results_directory / "moved")).league.pool
    assert [e.agent for e in pool[:10]] == [e.agent for e in saved.league.pool]
    assert "was removed from the pool" in caplog.text
    capsys.readouterr()
    assert run_command(agents.main, "pool", "moved") == 0
    assert {"other@1", "guests", "lost"} <= set(capsys.readouterr().out.split())
    tags = EventAccumulator(str(results_directory / "moved/tensorboard")).Reload().Tags()["scalars"]
    assert {"training/past/win_rate", "exploiters/main_exploiter_1/win_rate"} <= set(tags)


def test_elo_tracker_follows_true_rating_over_long_run_with_reloads(tmp_path):
    anchor_agent = ScriptedAgent("rock", describe_game("hands"))
    rng, true_elos, errors = np.random.default_rng(0), {anchor_agent.identity: 0}, []
    store = SnapshotStore(RunDirectory(tmp_path / "run"), describe_game("hands"))
    for step in range(1, 201):
        tracker = EloTracker(store, [anchor_agent])
        entry = store.add(create_untrained_agent(game="hands", seed=step), is_exploiter=False)
        # The true rating grows far above the anchor's.
        true_elos[entry.identity] = elo = 300 * np.log(min(step, 100))
        results = {}
        for opponent in [
            agent.identity for agent in (anchor_agent, *tracker.load_past_snapshots())
        ]:
            wins = rng.binomial(200, 1 / (1 + 10 ** ((true_elos[opponent] - elo) / 400)))
            results[opponent] = OutcomeCounts(int(wins), 0, int(200 - wins))
        rating, anchor = tracker.rate_agent(entry, step, results)
        errors.append(rating.elo - elo)
    assert anchor == "rock"
    assert np.abs(errors).max() < 100
    assert abs(np.mean(errors[150:]) - np.mean(errors[100:150])) < 20
    assert len(json.loads(store.run_directory.elo_history_file.read_text())["milestones"]) < 25


def test_elo_stays_constant_without_learning_in_three_team_game(results_directory):
    overrides = (
        "logging.evaluation_seconds=0",
        "logging.evaluation_games=150",
        "logging.final_games=150",
    )
    assert (
        train_run(
            "still", "env=quiz", "algorithm.lr=1e-9", "stop.env_steps=5000", *overrides, *ONE_THREAD
        )
        == 0
    )
    assert (
        abs(json.loads((results_directory / "still/result.json").read_text())["rating"]["elo"]) < 50
    )


def test_matchups_are_resampled_despite_long_episodes():
    run = create_small_config(
        "env.max_t=4000", "self_play=pfsp", "algorithm.lr=1e-9", "self_play.scripted=[noop]"
    )
    with build_algorithm(run) as algorithm:
        algorithm.resume(Checkpoint.from_agent(create_idle_agent(run), run))
        league, iterations = algorithm.league, []
        sample_matchups = league.sample_matchups

        def record_iteration(rng):
            iterations.append(algorithm.iteration)
            return sample_matchups(rng)

        league.sample_matchups = record_iteration
        for _ in range(20):
            algorithm.train()
        assert iterations[-1] >= 10


def create_idle_agent(run):
    agent = create_untrained_agent(model=run.model)
    agent.weights["head.bias"][0] = 60
    return agent


def test_external_opponent_code_is_named_once_and_trusted_on_resume(
    results_directory, tmp_path, capsys
):
    code_file = shutil.copy(REPOSITORY / "testing/support/own_code.py", tmp_path / "net.py")
    shared = "env=classic/rps-v2", "logging.final_games=0", *ONE_THREAD
    assert train_run("own", *shared, f"model={code_file}:Encoder", "stop.env_steps=1") == 0
    opponent_file = shutil.copy(results_directory / "own/agents/000001.safetensors", tmp_path)
    host = *shared, "self_play=pfsp", f"self_play.pool=[{opponent_file}]", "stop.env_steps=1"
    for arguments, code_exists, status in [
        (host, True, 2),
        ((*host, "--code", f"{code_file}:Encoder"), True, 0),
        (["stop.env_steps=2000"], False, 2),
        (["stop.env_steps=2000"], True, 0),
    ]:
        plugins.TRUSTED_CODE.clear()
        moved = code_file.rename(code_file if code_exists else tmp_path / "away")
        assert train_run("host", *arguments) == status
        assert ("you have not named" in capsys.readouterr().err) == bool(status)
        moved.rename(code_file)


CALLBACKS = """
from ray.rllib.callbacks.callbacks import RLlibCallback
class Mine(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **kwargs):
        if "summary" in result:
            result["summary"]["mine/iteration"] = algorithm.iteration
class Episodic(RLlibCallback):
    def on_episode_end(self, **kwargs): ...
class Plain: ...
"""


def test_custom_callback_logs_metric_before_and_after_resume(results_directory, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(CALLBACKS)
    for name, message in [
        ("Episodic", "on_episode_end, which is never"),
        ("Plain", "a subclass of"),
    ]:
        assert train_run("own", *TINY, f"logging.callbacks=[{tmp_path}/mine.py:{name}]") == 2
        assert message in capsys.readouterr().err
    assert (
        train_run("own", *TINY, f"logging.callbacks=[{tmp_path}/mine.py:Mine]", "stop.env_steps=1")
        == 0
    )
    plugins.TRUSTED_CODE.clear()
    assert train_run("own", "stop.env_steps=1024") == 0
    points = (
        EventAccumulator(str(results_directory / "own/tensorboard"))
        .Reload()
        .Scalars("mine/iteration")
    )
    assert [point.step for point in points] == [512, 1024]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("self_play=matchups", "must give agents and their weights"),
        ("self_play=matchups self_play.opponents={othr:1}", "Did you mean 'other'"),
        ("self_play=matchups self_play.opponents={other:0}", "must be above 0"),
        ("self_play=pfsp self_play.pool=[other] env.frame_skip=2", "other@1 has frame_skip=4"),
        ("self_play=history self_play.power=1", "Unknown key 'self_play.power'"),
        ("self_play=league self_play.main_exploiters=0 self_play.league_exploiters=0", "pfsp"),
        ("self_play=pfsp self_play.pool=[cpu]", "held out of training"),
        ("self_play=history env=aim", "has one team"),
    ],
)
def test_train_rejects_invalid_self_play_config_without_writing(
    results_directory, capsys, overrides, message
):
    ModuleRepository().add("other", create_untrained_agent())
    assert train_run("bad", *overrides.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (results_directory / "bad").exists()


def test_sparring_trains_both_policies_on_shared_episodes_and_copies_exploiter():
    fractions = "self_play.latest_share=1", "self_play.exploiter_share=0.95"
    rates = "algorithm.lr=1e-12", "self_play.exploiter_lr=0.03", "algorithm.magnet_kl=10"
    run = create_toy_config(
        "self_play=sparring", "self_play.exploiter_steps=10240", *fractions, *rates
    )
    with build_algorithm(run) as algorithm:
        algorithm.resume(Checkpoint.from_agent(create_fixed_policy_agent([0.8, 0.1, 0.1]), run))
        league, policy_id = algorithm.league, "main_exploiter_1"
        warm_up = [algorithm.train() for _ in range(40)]
        assert not any(result["env_runners"].get("exploiters") for result in warm_up)
        assert [entry.kind for entry in league.pool] == ["past"]
        assert algorithm.snapshot("copy", policy_id).identity == algorithm.snapshot("main").identity
        result = train_until(algorithm, lambda _: len(league.pool) == 2)
        assert get_action_probs(algorithm.snapshot_store.load(league.pool[1].agent))[1] > 0.9
        assert result["env_runners"]["exploiters"][policy_id]["wins"] > 0.6 * 256
        assert result["learners"][policy_id]["lr"] == 0.03
        assert algorithm.snapshot("copy", policy_id).identity == algorithm.snapshot("main").identity
        main, exploiter = (fragment.agent_steps() for fragment in algorithm.env_runner.sample())
        assert (main + exploiter, exploiter) == (512, pytest.approx(0.95 * 256, abs=12))


def test_sparring_resets_losing_exploiter_early():
    run = create_toy_config(
        "self_play=sparring", "self_play.exploiter_steps=10240", "algorithm.lr=1e-12"
    )
    with build_algorithm(run) as algorithm:
        algorithm.resume(Checkpoint.from_agent(create_fixed_policy_agent([1, 0, 0]), run))
        for _ in range(40):
            algorithm.train()
        algorithm.restart("main_exploiter_1", create_fixed_policy_agent([0, 0, 1]).weights)
        result = train_until(algorithm, lambda _: len(algorithm.league.pool) == 2)
        assert result["num_env_steps_sampled_lifetime"] == 1.25 * 10240
