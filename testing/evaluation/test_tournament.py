"""Tests `footsies evaluate`, its stored results and its reports, and `footsies agents`."""

import base64
import csv
import html.parser
import io
import json
import re
import shutil
import sqlite3
import sys

import numpy as np
import pytest
from PIL import Image, ImageSequence

from components.evaluation.match_store import FILE_NAME, MatchStore
from components.matches import MatchOutcomes
from components.module_repository import FootsiesModuleSpec, ModuleRepository
from experimentation import agents, evaluate, train
from experimentation.tournament import html_report
from footsiesgym import InputError
from testing.support.helpers import (
    DATA,
    FOOTSIES,
    SMALL_LSTM,
    create_fixed_policy_agent,
    create_untrained_agent,
    run_command,
    run_subprocess,
)
from testing.support.toy_games import FixedActionPlayer


@pytest.fixture
def run_evaluate(tmp_path, capsys):
    """Return a function that runs the command, and returns its JSON report and its stdout."""

    def run_and_read(*arguments):
        capsys.readouterr()
        assert run_command(evaluate.main, *arguments, "--json", tmp_path / "report.json") == 0
        return json.loads((tmp_path / "report.json").read_text()), capsys.readouterr().out

    return run_and_read


@pytest.fixture
def five_snapshots():
    """Store a run named `run` whose snapshots play paper with increasing probability."""
    for paper in range(5):
        agent = create_fixed_policy_agent([1 - paper / 4, paper / 4, 0])
        agent.origin = {"run": "run", "env_steps": paper * 10**6}
        ModuleRepository().add("run", agent)


def get_outcomes(report):
    return {(m["a"], m["b"]): (m["wins"], m["draws"], m["losses"]) for m in report["matches"]}


def test_evaluate_reports_equal_ratings_mixed_nash_and_cycle(five_snapshots, run_evaluate):
    report, output = run_evaluate("run@1", "paper", "scissors", "--games", 10, "--anchor", "paper")
    assert get_outcomes(report) == {
        ("run@1", "paper"): (0, 0, 10),
        ("run@1", "scissors"): (10, 0, 0),
        ("paper", "scissors"): (0, 0, 10),
    }
    assert report["anchor"] == "paper"
    assert [r["elo"] for r in report["ratings"].values()] == pytest.approx([0] * 3, abs=1e-6)
    assert [n["weight"] for n in report["nash"].values()] == pytest.approx([1 / 3] * 3)
    assert "run@1 beats scissors (100%), which beats paper (100%), which beats run@1" in output
    assert [report["agents"][name]["moves"] for name in ("run@1", "paper")] == [
        {"rocks": 1},
        {"rocks": 0},
    ]


def test_evaluate_expands_snapshot_ranges_and_skips_corrupt_files(
    five_snapshots, run_evaluate, results_directory, caplog
):
    report, _ = run_evaluate("run@all", "run", "--games", 400)
    assert list(report["ratings"]) == [f"run@{number}" for number in (5, 4, 3, 2, 1)]
    assert (report["anchor"], report["nash"]["run@5"]["weight"]) == ("run@1", 1)
    assert run_evaluate("run@every3")[0]["ratings"].keys() == {"run@2", "run@5"}
    (results_directory / "run/agents/000003.safetensors").write_bytes(b"corrupt")
    assert run_evaluate("run@every2")[0]["ratings"].keys() == {"run@1", "run@5"}
    assert "run@3 is skipped" in caplog.text


def test_evaluate_plays_only_missing_episodes(
    five_snapshots, run_evaluate, results_directory, monkeypatch
):
    first, output = run_evaluate("run@2", "run@3", "--games", 100)
    assert "Playing 100 of 100 games" in output
    shutil.copytree(results_directory / "run", results_directory / "copy")
    swapped, output = run_evaluate("copy@3", "copy@2", "--games", 100)
    assert "Playing 0 of 100 games" in output
    assert get_outcomes(swapped)["copy@3", "copy@2"] == get_outcomes(first)["run@2", "run@3"][::-1]
    more, output = run_evaluate("run@2", "run@3", "rock", "--games", 200)
    assert "Playing 500 of 600 games" in output
    assert sum(get_outcomes(more)["run@2", "run@3"]) == 200
    assert get_outcomes(more)["run@2", "run@3"] != tuple(
        2 * n for n in get_outcomes(first)["run@2", "run@3"]
    )
    assert get_outcomes(run_evaluate("run@2", "run@3", "--games", 100)[0]) == get_outcomes(first)
    for options in (["--seed", 1], ["--fresh"]):
        assert "Playing 100 of" in run_evaluate("run@2", "run@3", "--games", 100, *options)[1]
    monkeypatch.setattr(FixedActionPlayer, "version", 2)
    assert "Playing 400 of 600" in run_evaluate("run@2", "run@3", "rock", "--games", 200)[1]


def test_match_store_separates_contracts(run_evaluate):
    for delay in (0, 8):
        ModuleRepository().add(f"delay{delay}", create_untrained_agent(action_delay=delay))
        assert "Playing 6 of 6" in run_evaluate(f"delay{delay}", "random", "cpu", "--games", 2)[1]


def test_evaluate_keeps_finished_pairs_after_interrupt(five_snapshots, run_evaluate, monkeypatch):
    add, added = MatchStore.add, []

    def add_four(*arguments):
        if len(added) == 4:
            raise KeyboardInterrupt
        added.append(add(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(MatchStore, "add", add_four)
        assert run_command(evaluate.main, "run@all", "--games", 10) == 130
    assert "Playing 60 of 100 games" in run_evaluate("run@all", "--games", 10)[1]


def test_match_store_reads_format_1(run_evaluate, results_directory):
    results_directory.mkdir()
    shutil.copy(DATA / "matches-1.sqlite", results_directory / FILE_NAME)
    report, output = run_evaluate("cpu", "random", "--games", 100)
    assert "Playing 0 of 100" in output
    assert get_outcomes(report)["cpu", "random"] == (42, 0, 58)


def test_match_store_keeps_longer_sequence_without_upsert(results_directory):
    a, b = create_fixed_policy_agent([1, 0, 0]), create_fixed_policy_agent([0, 1, 0])
    statements = []
    with MatchStore.open(results_directory, seed=0) as store:
        store._persistent.set_trace_callback(statements.append)
        for steps, episode_count in enumerate([2, 4, 4, 3]):
            store.add(a, b, 0, MatchOutcomes(np.zeros(episode_count, np.uint8), steps, {}, {}))
        stored = store.get(a, b)
    assert (len(stored.outcomes), stored.steps) == (4, 1)
    assert not re.search("ON CONFLICT|RETURNING", " ".join(statements))  # SQLite 3.24 and 3.35


def test_evaluate_reports_corrupt_or_newer_store_and_runs_with_fresh(
    five_snapshots, results_directory, capsys
):
    with sqlite3.connect(results_directory / FILE_NAME) as database:
        database.execute("PRAGMA user_version = 2")
    database.close()
    assert run_command(evaluate.main, "run") == 2
    assert "from a later release" in capsys.readouterr().err
    (results_directory / FILE_NAME).write_bytes(b"corrupt" * 100)
    assert run_command(evaluate.main, "run") == 2
    assert "Add --fresh" in capsys.readouterr().err
    assert run_command(evaluate.main, "run", "--fresh") == 0


def test_evaluate_plays_both_orders_with_three_teams(run_evaluate):
    ModuleRepository().add("guess", create_untrained_agent(game="quiz"))
    report, _ = run_evaluate("guess", "right", "wrong", "--games", 30)
    assert (
        get_outcomes(report)["right", "wrong"]
        == get_outcomes(report)["wrong", "right"][::-1]
        == (30, 0, 0)
    )
    assert list(report["ratings"]) == ["right", "guess@1", "wrong"]


def test_evaluate_plays_mixed_networks_with_and_without_ray(run_evaluate):
    ModuleRepository().add("mlp", create_untrained_agent())
    ModuleRepository().add("lstm", create_untrained_agent(model=SMALL_LSTM))
    arguments = "mlp", "lstm", "noop", "cpu", "--games", "20"
    assert (
        "Playing 120 of"
        in run_subprocess(FOOTSIES, "evaluate", *arguments, "--runners", "2").stdout
    )
    remote_report, output = run_evaluate(*arguments)
    assert "Playing 0 of" in output
    assert [get_outcomes(remote_report)[name, "noop"] for name in ("mlp@1", "lstm@1")] == [
        (20, 0, 0)
    ] * 2
    program = "import sys; from experimentation import evaluate; evaluate.main(sys.argv[1:])"
    local_process = run_subprocess(
        sys.executable, "-c", f"{program}; print('ray' in sys.modules)", *arguments, "--fresh"
    )
    assert local_process.stdout.endswith("False\n")


class ParsedPage(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.attributes = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_reports_escape_agent_names(five_snapshots, run_evaluate, results_directory, tmp_path):
    names = ["<b>=1+1", '=SUM(1,"2")', "<img src=x onerror=alert(1)>$x^$[red]"]
    for index, name in enumerate(names):
        agent = create_fixed_policy_agent([0.1 * (index + 1), 0.2, 0.5])
        agent.origin = {"run": name, "env_steps": 5}
        ModuleRepository().add(name, agent)
    outputs = [
        part for kind in ("csv", "matches-csv", "html") for part in (f"--{kind}", tmp_path / kind)
    ]
    report, output = run_evaluate(*names, "run@all", "rock", "--games", 20, *outputs)
    assert "<b>=1+1@1" in output

    ranking, matches = (
        list(csv.DictReader((tmp_path / kind).read_text().splitlines()))
        for kind in ("csv", "matches-csv")
    )
    assert [row["agent"].removeprefix("'") for row in ranking] == list(report["ratings"])
    assert [float(row["low"]) for row in ranking] == [r["low"] for r in report["ratings"].values()]
    assert (len(matches), matches[0]["a"], matches[0]["b"]) == (36, "<b>=1+1@1", f"'{names[1]}@1")
    assert not any(cell.startswith("=") for row in ranking + matches for cell in row.values())

    page = ParsedPage((tmp_path / "html").read_text())
    assert {f"{name}@1" for name in names} | {"<b>=1+1", "Elo over training"} <= set(page.texts)
    assert "svg" in page.tags
    assert not page.tags & {"img", "script", "link"}
    assert all(
        value.startswith("#") for key, value in page.attributes if key.endswith(("href", "src"))
    )
    assert ("title", "run@5 against rock: 20, 0, 0") in page.attributes


def test_html_report_embeds_replay_of_top_pair(run_evaluate, tmp_path, monkeypatch):
    monkeypatch.setattr(html_report, "REPLAY_SECONDS", 3)
    run_evaluate("noop", "champion", "random", "--games", 40, "--html", tmp_path / "report.html")
    page = ParsedPage((tmp_path / "report.html").read_text())
    assert any(re.search(r"Rounds won: champion@4 \d, random 0", text) for text in page.texts)
    (source,) = (value for key, value in page.attributes if key == "src")
    gif = Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/gif;base64,"))))
    assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 3000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rnu@all"], "Did you mean 'run'"),
        (["run3"], "Did you mean 'run' or 'run2'"),
        (["run@every0"], "number must follow the @"),
        (["run", "paper", "--anchor", "rock"], "must be in the tournament"),
        (["run", "--runners", "-1"], "--runners must be at least 0"),
    ],
)
def test_evaluate_rejects_bad_input_in_one_line(five_snapshots, capsys, arguments, message):
    ModuleRepository().add("run2", create_fixed_policy_agent([1, 1, 1]))
    assert run_command(evaluate.main, *arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_nickname_pins_one_snapshot(five_snapshots, results_directory, tmp_path, capsys):
    repository = ModuleRepository()
    assert run_command(agents.main, "nickname", "best", "run") == 0
    repository.add("run", create_fixed_policy_agent([0, 0, 1]))
    assert repository.get("best").identity == repository.get("run@5").identity
    assert (
        ModuleRepository(shutil.copytree(results_directory, tmp_path / "moved")).get("best").name
        == "best"
    )
    for name in ("best", "run", "cpu", "a@b", "../up"):
        assert run_command(agents.main, "nickname", name, "run@1") == 2
    assert run_command(train.main, "--experiment-name", "best", "--debug") == 2
    assert "is an agent's nickname" in capsys.readouterr().err
    shutil.copy(
        results_directory / "run/agents/000001.safetensors",
        results_directory / "run/agents/000005.safetensors",
    )
    with pytest.raises(InputError, match="no longer contains the weights that were nicknamed"):
        repository.get("best")
    assert [run_command(agents.main, "forget", "best") for _ in range(2)] == [0, 2]


def test_nickname_follows_weights_after_run_is_renamed(five_snapshots, results_directory, capsys):
    repository = ModuleRepository()
    repository.add_alias("first", "run@1")
    identity = repository.get("first").identity
    (results_directory / "run").rename(results_directory / "renamed")
    assert repository.get("first").identity == identity
    repository.add("run", create_fixed_policy_agent([0, 0, 1]))  # another run@1
    assert repository.get("first").identity == identity
    assert run_command(agents.main, "list") == 0
    assert re.search(r"first +renamed@1", capsys.readouterr().out)
    assert run_command(agents.main, "show", "first") == 0
    assert json.loads(capsys.readouterr().out)["identity"] == identity


def test_agents_command_shows_provenance_and_tolerates_corrupt_files(results_directory, capsys):
    def run_agents(*arguments):
        capsys.readouterr()
        assert run_command(agents.main, *arguments) == 0
        return capsys.readouterr().out

    overrides = (
        "--debug",
        "logging.final_games=0",
        "logging.snapshot_seconds=0",
        "stop.env_steps=3072",
    )
    assert run_command(train.main, "--experiment-name", "old", *overrides) == 0
    assert (
        run_command(
            train.main, "--experiment-name", "new", *overrides, "start_from=old@2", "seed=7"
        )
        == 0
    )
    shown = json.loads(run_agents("show", "new@1"))
    parent = {"name": "old@2", "identity": ModuleRepository().get("old@2").identity}
    assert [shown["origin"][key] for key in ("run", "env_steps", "parent")] == ["new", 1024, parent]
    assert (shown["origin"]["settings"]["seed"], shown["network"]["hidden"]) == (7, [128, 128])

    (results_directory / "new/agents/000002.safetensors").write_bytes(b"corrupt")
    (results_directory / "old/agents/000003.safetensors").write_bytes(b"")
    rows = [line.split() for line in run_agents("list", "new").splitlines() if " new@" in line]
    assert rows[0] == ["new@1", shown["identity"][:12], "old@2", "1,024"]
    assert (rows[1], rows[2][2]) == (["new@2", "unreadable"], "new@2")
    assert ["old", "unreadable", "3"] in [line.split() for line in run_agents("list").splitlines()]


def test_module_spec_selects_trial_by_name_or_number(results_directory):
    repository = ModuleRepository()
    for trial, probs in [(1, [1, 0, 0]), (2, [0, 1, 0]), (2, [0, 0, 1])]:
        repository.add(f"sweep/trial-00{trial}", create_fixed_policy_agent(probs))
    for trial, number, action in [("trial-001", -1, 0), (2, 1, 1), ("2", -1, 2)]:
        agent = repository.get(FootsiesModuleSpec("mine", "sweep", trial, number))
        assert (agent.name, agent.act([[1]], [True])) == ("mine", action)
    with pytest.raises(InputError, match="Did you mean 'trial-00"):
        repository.get(FootsiesModuleSpec("mine", "sweep", 3))
