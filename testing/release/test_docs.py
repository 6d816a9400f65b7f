"""The docs' examples run, and their tables are complete."""

import dataclasses
import json
import re
import shlex

import pytest

from components.distributed import cluster
from components.module_repository import ModuleRepository
from experimentation import evaluate, train
from experimentation.config import load_settings, read_overrides, resolve_config
from experimentation.training.search_space import SearchSpace
from footsiesgym.footsies.env import FootsiesEnvConfig
from footsiesgym.registry import GAMES
from testing.support.docs import PAGES, extract_examples, save_named_examples
from testing.support.helpers import (
    REPOSITORY,
    create_run_directory,
    create_untrained_agent,
    run_command,
)

pytestmark = pytest.mark.fixed_ports


def read_pages(*names):
    return "".join((REPOSITORY / f"docs/{name}.md").read_text() for name in names)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda p: p.name
)
def test_python_examples_run(page, results_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_run_directory(results_directory, "my-run")
    ModuleRepository().add("my-run", create_untrained_agent())
    games, namespace = dict(GAMES), {"__name__": __name__}
    try:
        for example in extract_examples(page):
            exec(compile(example, page.name, "exec"), namespace)
    finally:
        GAMES.clear()
        GAMES.update(games)


def test_custom_code_page_runs_and_its_agent_beats_random(tmp_path, monkeypatch):
    page = REPOSITORY / "docs/own-code.md"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster, "count_usable_cores", lambda: 1)
    save_named_examples(page, tmp_path)
    for line in "".join(extract_examples(page, "sh")).splitlines():
        _, command, *arguments = shlex.split(line, comments=True)
        assert run_command({"train": train, "evaluate": evaluate}[command].main, *arguments) == 0
    agent, random = json.loads((tmp_path / "scores.json").read_text())["scores"]
    assert agent["mean"] > random["mean"] + random["deviation"] / 2  # five standard errors


def test_yaml_and_map_examples_are_valid_configs(tmp_path):
    def read_example_overrides(name):
        (text,) = extract_examples(REPOSITORY / f"docs/{name}.md", "yaml")
        (tmp_path / "mine.yaml").write_text(text)
        return read_overrides([], tmp_path / "mine.yaml")

    assert resolve_config(read_example_overrides("training")).model.hidden == (256, 256)
    space, overrides = SearchSpace.split_overrides(read_example_overrides("sweeps"))
    assert (
        len(
            {
                resolve_config([*overrides, *trial.items()]).algorithm
                for trial in space.sample_trials()
            }
        )
        == 8
    )
    (grid,) = re.findall(r"```\n(####.*?)```", read_pages("tee-arena"), re.DOTALL)
    assert GAMES["tee_arena"].config(map=grid).map == "/".join(grid.split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_every_setting_is_documented():
    environments = read_pages("environments", "servers")
    assert [
        f.name for f in dataclasses.fields(FootsiesEnvConfig) if f"`{f.name}`" not in environments
    ] == []
    for game in ("crossy_road", "polyterra", "tee_arena", "unity"):
        page, fields = read_pages(game.replace("_", "-")), dataclasses.fields(GAMES[game].config)
        assert [field.name for field in fields if f"`{field.name}`" not in page] == []
    training = read_pages("training", "scaling", "self-play")
    groups = dataclasses.asdict(load_settings(["algorithm=appo", "self_play=league"]))
    groups["self_play"] |= vars(load_settings(["self_play=sparring"]).self_play)
    keys = [
        f"{g}.{key}"
        for g in groups.keys() - {"env", "seed", "start_from"}
        for key in groups[g]
        if key != "name"
    ]
    assert [key for key in keys if f"`{key}`" not in training] == []
