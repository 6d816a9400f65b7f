"""python -m testing.gpu [BENCHMARK OPTIONS]: the GPU tests, then `footsies benchmark gpu`.

It installs nothing, and needs only pytest beside the package's own dependencies.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from experimentation import benchmark, cli
from footsiesgym.device.validation import resolve_device

MAX_PROCESSES = 8  # most of the tests' time goes into compilation, on the CPU


def main(arguments):
    """Run the GPU tests and the benchmark, and exit with pytest's status."""
    resolve_device("cuda")  # without a GPU, pytest would skip every test and succeed
    files = sorted(Path(__file__).parent.glob("device/test_gpu*.py"))
    command = [sys.executable, "-m", "pytest", *files]
    if importlib.util.find_spec("xdist"):
        command += ["--numprocesses", str(min(MAX_PROCESSES, os.process_cpu_count()))]
    status = subprocess.run(command, check=False).returncode
    benchmark.main(["gpu", *arguments])
    sys.exit(status)


if __name__ == "__main__":
    cli.run(main)
