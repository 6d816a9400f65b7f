"""Tests `footsies compare` and its reports."""

import csv
import json
import re
import signal
import subprocess

import pytest

from components.evaluation.confidence_intervals import ConfidenceInterval, compute_points_interval
from components.learning.checkpoints import load_latest_checkpoint
from components.module_repository import ModuleRepository
from components.results import OutcomeCounts
from components.storage.run_directory import RunDirectory
from experimentation import compare
from experimentation.analysis.best_responses import BestResponseResult
from experimentation.analysis.comparison import BUILT_IN_RECIPES, _evaluate_runs
from experimentation.analysis.comparison_report import write_report
from experimentation.analysis.comparison_results import Comparison, RunResult
from experimentation.config import load_settings
from testing.support.helpers import (
    FOOTSIES,
    create_fixed_policy_agent,
    create_untrained_agent,
    run_command,
)

SPECIAL_NAME = r"=50%_of\{$x$}[red]"


def create_run_result(recipe, seed, agent):
    agent.origin["env_steps"] = 10
    return RunResult(recipe, seed, agent, {})


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_write_report_matches_rock_paper_scissors_payoffs(tmp_path, capsys):
    rock, paper, scissors = [1, 0, 0], [0, 1, 0], [0, 0, 1]
    policies = {SPECIAL_NAME: [rock, rock], "mixed": [paper, scissors], "paper": [paper, paper]}
    runs = [
        create_run_result(recipe, seed, create_fixed_policy_agent(probs))
        for recipe, seeds in policies.items()
        for seed, probs in enumerate(seeds)
    ]
    _evaluate_runs(runs, 10)
    comparison = Comparison(runs, 10)
    write_report(comparison, tmp_path)
    assert comparison.compute_cross_play("paper", SPECIAL_NAME) == 1
    assert comparison.compute_cross_play("mixed", "paper") == 0.75  # paper draws, and scissors wins
    first, mixed, _ = read_csv(tmp_path / "table.csv")
    assert first["recipe"] == f"'{SPECIAL_NAME}"
    assert [float(first[key]) for key in ("rock", "scissors", "cross-play")] == [0, 100, 25]
    assert float(mixed["rock high"]) == pytest.approx(50 + 12.706 * 50, abs=0.1)
    assert [float(row["cross-play"]) for row in read_csv(tmp_path / "runs.csv")][2:4] == [75, 50]
    escaped = r"=50\%\_of\textbackslash{}\{\$x\$\}{[}red] & 0.0 $\pm$ 0.0 & "
    assert escaped in (tmp_path / "table.tex").read_text()
    assert "± 635.3" in capsys.readouterr().out
    plot_names = {path.stem for path in tmp_path.glob("*.png")}
    assert plot_names == {"table", "cross-play", "training"}


def test_evaluate_runs_separates_contracts_and_scores_single_team_games(tmp_path):
    delays = [
        create_run_result(f"delay {n}", 0, create_untrained_agent(action_delay=n)) for n in (0, 8)
    ]
    _evaluate_runs(delays, 2)
    assert Comparison(delays, 2).columns == ["random", "noop", "back", "cpu"]
    _evaluate_runs(
        single_team_runs := [create_run_result("solo", 0, create_untrained_agent(game="aim"))],
        episode_count=2,
    )
    write_report(Comparison(single_team_runs, 2), tmp_path)
    (row,) = read_csv(tmp_path / "table.csv")
    assert (float(row["score"]), row["score low"]) == (single_team_runs[0].score, "")


def test_evaluate_runs_plays_against_two_copies_with_three_teams():
    _evaluate_runs(
        runs := [create_run_result("guesser", 0, create_untrained_agent(game="quiz"))],
        episode_count=600,
    )
    against_random = runs[0].scripted_outcomes["random"]
    assert against_random.games == 600
    assert against_random.wins < 0.6 * against_random.losses


def test_write_report_warns_of_undertrained_responses(tmp_path, capsys):
    def create_response(wins, payoff):
        outcomes = OutcomeCounts(wins, 0, 1000 - wins)
        intervals = compute_points_interval(outcomes), ConfidenceInterval(payoff, 0, 1)
        return BestResponseResult("fresh", "a", 1, outcomes, *intervals, {})

    runs = [
        create_run_result(name, 0, create_fixed_policy_agent([1, 1, 1]))
        for name in ("weak", "close", "poker")
    ]
    for run, response in zip(runs, [(200, -0.6), (495, -0.01), (200, 0.25)], strict=True):
        run.responses = [create_response(*response)]
    write_report(Comparison(runs, 10), tmp_path)
    output = capsys.readouterr().out
    assert re.findall(r"of (\w+)'s seeds, the best response did worse", output) == ["weak"]
    assert [row["best payoff"] for row in read_csv(tmp_path / "table.csv")] == ["", "", "0.25"]


@pytest.mark.slow
def test_compare_resumes_after_interrupt_and_trains_each_run_once(
    results_directory, tmp_path, capsys
):
    (tmp_path / "idle.yaml").write_bytes(b"\xef\xbb\xbfalgorithm:\r\n  lr: 1.0e-9\r\nseed: 9\r\n")
    arguments = ["default", tmp_path / "idle.yaml", "--seeds", "1", "--steps", "800k"]
    arguments += ["model.hidden=[16]", "logging.final_games=0", "logging.evaluation_games=2"]
    arguments += ["--attempts", "1", "--response-steps", "1k", "--games", "20"]
    arguments += ["algorithm.games=16", "algorithm.steps=64"]
    with subprocess.Popen(
        [FOOTSIES, "compare", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if line.startswith("trial-001"))
        process.send_signal(signal.SIGINT)
        assert "The same command resumes" in process.communicate(timeout=120)[0]
    assert process.returncode == 130
    stopped_at = load_latest_checkpoint(
        RunDirectory(results_directory / "comparison/trial-001")
    ).counters.env_steps
    assert 0 < stopped_at < 800_000

    assert run_command(compare.main, *arguments) == 0
    report_directory = results_directory / "comparison/report"
    trained, idle = runs = json.loads((report_directory / "results.json").read_text())["runs"]
    assert [(run["recipe"], run["seed"]) for run in runs] == [("default", 0), ("idle", 0)]
    assert trained["env_steps"] == idle["env_steps"] == 800_768
    settings = [ModuleRepository().get(run["agent"]).origin["settings"] for run in runs]
    assert [values["algorithm.lr"] == 1e-9 for values in settings] == [False, True]
    assert OutcomeCounts(**trained["scripted"]["cpu"]).games == 20
    assert [len(run["responses"]) for run in runs] == [1, 1]
    assert len(list(report_directory.glob("*.p*"))) == 8

    capsys.readouterr()
    assert run_command(compare.main, *arguments[1:]) == 0
    assert capsys.readouterr().out.count("0 of 1 runs to train") == 2
    assert [row["recipe"] for row in read_csv(report_directory / "table.csv")] == ["idle"]
    assert not (report_directory / "cross-play.png").exists()


def test_built_in_recipes_differ():
    runs = [
        load_settings([f"experiment={name}"] * (name != "default")) for name in BUILT_IN_RECIPES
    ]
    assert len({json.dumps(run.get_immutable_settings()) for run in runs}) == len(BUILT_IN_RECIPES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["footsies_plan"], "footsies_plain"),
        (["default", "default"], "Two recipes"),
        (["default", "pole.yaml"], "for one game"),
        (["default", "bad.yaml"], "bad: "),
        (["stop.minutes=1"], "--minutes"),
        (["env=CartPole-v1"], "for Footsies"),
        (["default", f"self_play.pools=[{'a' * 300}]"], "self_play.pool"),
        (["--minutes", "0"], "minutes"),
        (["--seeds", "0"], "--seeds"),
        (["--experiment-name", "champion"], "ships in the package"),
    ],
)
def test_compare_rejects_bad_input_without_writing(
    arguments, message, results_directory, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pole.yaml").write_text("env: CartPole-v1")
    (tmp_path / "bad.yaml").write_text("algorithm: {lr: -1}")
    assert run_command(compare.main, *arguments) == 2
    assert message in capsys.readouterr().err
    assert not results_directory.exists()
