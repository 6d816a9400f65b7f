"""Runs every shell command in the docs as written, with extra arguments that shorten it."""

import contextlib
import functools
import importlib
import re
import shlex
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import uvicorn

from components.distributed import cluster
from experimentation import train
from experimentation.interactive import live_match
from footsiesgym.screen.window import Keys, Window
from footsiesgym.unity.executables import STAND_IN_COMMAND, write_mock_executable
from testing.support.docs import PAGES, extract_examples, save_named_examples
from testing.support.helpers import REPOSITORY, run_command, run_subprocess

pytestmark = pytest.mark.fixed_ports

TINY_OVERRIDES = (
    "algorithm.games=8 algorithm.steps=8 logging.snapshot_seconds=0 logging.final_games=0"
)
EXTRA_ARGUMENTS = {
    "train": f"{TINY_OVERRIDES} stop.env_steps=192",
    "evaluate": "--games 2",
    "exploit": f"{TINY_OVERRIDES} --steps 64 --attempts 1 --games 2",
    "compare": f"{TINY_OVERRIDES} --steps 64 --seeds 1 --attempts 0 --games 2",
    "q-agent": "--episodes 2",
    "serve": "--port 0",
}
# Patterns of whole lines, and their replacements. An empty replacement skips the line.
REPLACEMENTS = {
    "(docker .*)": "",  # test_unity_openenv.py runs the image's command
    "(ray .*|.*resources.address=auto)": "",  # it would listen beyond loopback: see test_cluster.py
    "(footsies compare .*) --minutes 2(.*)": r"\1\2",  # --steps replaces --minutes
    "(make train)": rf"\1 ARGS='{EXTRA_ARGUMENTS['train']}'",
    "(make play)": r"\1 ARGS='champion cpu --wins 1 --record {directory}/match.replay'",
    "(make test)": r"\1 --dry-run",
}
RAY_PAGES = ("comparing", "exploitability", "scaling", "self-play", "sweeps")
CUSTOM_CODE_PAGE = "own-code"  # test_docs.py runs it at full length
CUSTOM_GAME_SOURCE = "import gymnasium\nGame = MyGame = lambda: gymnasium.make('CartPole-v1')\n"


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    """Return the directory of a run with three snapshots."""
    directory = tmp_path_factory.mktemp("trained")
    with mock.patch.dict("os.environ", FOOTSIES_RESULTS_DIR=str(directory)):
        assert (
            run_command(train.main, "--experiment-name", "run", *EXTRA_ARGUMENTS["train"].split())
            == 0
        )
    return directory / "run"


@pytest.fixture
def docs_workspace(trained_run, results_directory, tmp_path, monkeypatch, pygame):
    """Create the runs and files that the docs assume, and make interactive commands exit early."""
    monkeypatch.chdir(tmp_path)
    for name in ("my-run", "a", "b"):
        shutil.copytree(trained_run, results_directory / name)
    for number, name in enumerate(("mine", "a", "b"), 1):
        (tmp_path / f"{name}.yaml").write_text(f"algorithm:\n  epochs: {number}\n")
    for name in ("mine", "my_game"):
        (tmp_path / f"{name}.py").write_text(CUSTOM_GAME_SOURCE)
    (tmp_path / "builds").mkdir()
    for name in ("MyGame", "SoccerTwos"):
        write_mock_executable(tmp_path / f"builds/{name}.x86_64", "--scene=Tug")
    monkeypatch.setenv("UNITY_CACHE_DIR", str(tmp_path / "builds"))
    monkeypatch.setattr(cluster, "count_usable_cores", lambda: 1)
    monkeypatch.setattr(Window, "read_keys", lambda _: Keys(pressed=frozenset(["ESCAPE"])))
    monkeypatch.setattr(
        live_match, "record_gif", functools.partial(live_match.record_gif, seconds=1)
    )
    monkeypatch.setattr(uvicorn.Server, "main_loop", mock.AsyncMock())


def list_command_pages():
    for page in PAGES:
        if extract_examples(page, "sh") and page.stem != CUSTOM_CODE_PAGE:
            yield pytest.param(
                page, id=page.name, marks=[pytest.mark.slow] * (page.stem in RAY_PAGES)
            )


@pytest.mark.parametrize("page", list(list_command_pages()))
@pytest.mark.usefixtures("docs_workspace")
def test_shell_examples_run(page, tmp_path):
    save_named_examples(page, tmp_path)
    for original_line in "".join(extract_examples(page, "sh")).splitlines():
        line = original_line.partition("# ")[0].strip()
        for pattern, replacement in REPLACEMENTS.items():
            line = re.sub(f"^{pattern}$", replacement.format(directory=tmp_path), line)
        if line:
            assert run_program(*shlex.split(line)) == 0, original_line


def run_program(program, *arguments):
    if program == "footsies":
        return run_footsies(*arguments)
    if program != "python":
        return run_subprocess(program, *arguments, cwd=REPOSITORY).returncode
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as server:
        first_line = server.stdout.readline()
        server.terminate()
    return 0 if first_line.startswith(b"Serving") else 1


def run_footsies(command, *arguments):
    extra_arguments = EXTRA_ARGUMENTS.get(command, "").split()
    if command == "train" and "unity" in " ".join(arguments):
        extra_arguments += ["algorithm.games=1", "stop.env_steps=8"]
    module = importlib.import_module(f"experimentation.{command.replace('-', '_')}")
    with contextlib.ExitStack() as stack:
        if "experiment=unity_editor" in arguments:
            editor = [*STAND_IN_COMMAND, "--wait", "--mlagents-port=5004"]
            stack.callback(stack.enter_context(subprocess.Popen(editor)).kill)
        return run_command(module.main, *arguments, *extra_arguments)
