"""The wheel contains every file that the package reads."""

import sys
import zipfile

import pytest

from footsiesgym.utils.paths import PACKAGES
from testing.support.helpers import FOOTSIES, REPOSITORY, run_subprocess


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    build = sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={directory}"
    assert run_subprocess(*build, cwd=REPOSITORY).returncode == 0
    with zipfile.ZipFile(*directory.glob("*.whl")) as archive:
        yield archive


def test_wheel_contains_exactly_the_package_files(wheel):
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == {
        path.relative_to(REPOSITORY).as_posix()
        for package in (*PACKAGES, "footsiesgym", "configs")
        for path in (REPOSITORY / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.slow  # it compiles its kernels from an empty cache
def test_wheel_trains_and_evaluates_outside_checkout(wheel, tmp_path, monkeypatch):
    wheel.extractall(site := tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(site))
    for command in ("train --experiment-name run --debug", "evaluate run champion --games 2"):
        process = run_subprocess(FOOTSIES, *command.split(), cwd=tmp_path)
        assert process.returncode == 0, process.stderr
    assert list(site.glob("footsiesgym/footsies/__pycache__/engine.*.nbc"))
