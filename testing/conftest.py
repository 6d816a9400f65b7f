import importlib
import os
import signal

# A test that made Ray start by itself would listen beyond loopback. Make that an error instead.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
# At Ray's default niceness of 15, a worker gets little CPU time beside two busy test processes.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112

import pytest
import torch
from hypothesis import settings

from footsiesgym.footsies.game import unity_builds
from footsiesgym.server import run_server
from footsiesgym.utils import plugins
from testing.support import toy_games  # noqa: F401 - registers them

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
# A shell's background job ignores SIGINT, and the tests' subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file's tests in one xdist process, and all tests with fixed ports in one."""
    for item in items:
        group = "fixed_ports" if item.get_closest_marker("fixed_ports") else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True)
def results_directory(tmp_path, monkeypatch):
    """Use an empty results directory for each test, so that none touches the user's runs."""
    directory = tmp_path / "results"
    monkeypatch.setenv("FOOTSIES_RESULTS_DIR", str(directory))
    return directory


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Use an empty cache directory, with no download sources."""
    monkeypatch.setenv("FOOTSIES_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(unity_builds, "SOURCES", ())
    return tmp_path / "cache"


@pytest.fixture
def server_port():
    """Yield the port of a new game server in this process."""
    with run_server("127.0.0.1", 0) as (_, address):
        yield int(address.split(":")[1])


@pytest.fixture
def pygame(monkeypatch):
    """Return pygame, with a video driver that renders to memory."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    return importlib.import_module("pygame")


@pytest.fixture
def skip_device_env_check(monkeypatch):
    """Skip the start-up comparison with the host engine, which is most of a small run's time."""
    monkeypatch.setattr("components.learning.learner.find_device_mismatch", lambda *_, **__: None)


@pytest.fixture(autouse=True)
def clear_trusted_code():
    """Start each test with no trusted code, as a new process does."""
    plugins.TRUSTED_CODE.clear()
