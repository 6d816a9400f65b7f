"""The package works without the Unix-only calls that Windows lacks."""

import os
import sys

import pytest

from footsiesgym.errors import ServerError
from footsiesgym.utils.processes import ManagedProcess
from testing.support.helpers import REPOSITORY, run_subprocess


@pytest.mark.slow
def test_import_train_evaluate_and_play_without_unix_calls(tmp_path, results_directory):
    result = run_subprocess(
        sys.executable, "-P", REPOSITORY / "testing/support/without_unix.py", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert (results_directory / "run/result.json").exists()
    assert {"evaluation.json", "match.replay"} <= {path.name for path in tmp_path.iterdir()}


def test_managed_process_explains_missing_process_groups(monkeypatch):
    monkeypatch.delattr(os, "killpg")
    with pytest.raises(ServerError, match="needs process groups"):
        ManagedProcess([sys.executable, "-V"])
