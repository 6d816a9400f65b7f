"""The original game's Unity builds: downloaded on first use, verified, and cached."""

import dataclasses
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import filelock
import pooch

from footsiesgym.errors import InputError
from footsiesgym.utils.paths import get_cache_directory
from footsiesgym.utils.sockets import LOOPBACK

SOURCES = (
    "https://footsiesgym.chasemcd.com/v0.7.0/",
    "https://github.com/como-research/FootsiesGym/releases/download/binaries-v1/",
)
READ_TIMEOUT_SECONDS = 30  # without data, after which a download fails
SYSTEMS = {"linux": "linux", "mac": "darwin"}  # each platform's value of sys.platform


@dataclasses.dataclass(frozen=True)
class Build:
    """One downloadable build."""

    archive: str
    sha256: str
    executable: str  # relative to the archive's top-level directory


# By platform, and by whether it is headless.
BUILDS = {
    ("linux", True): Build(
        "footsies_linux_headless_9c6b36f.zip",
        "1224a165bce03272e4a01809ed00280cb61b9d0426500e8eb5a72d5692b0a5d1",
        "footsies.x86_64",
    ),
    ("linux", False): Build(
        "footsies_linux_windowed_9c6b36f.zip",
        "c0b6d3510b9f498dabdb93bbe2abee9dfe3da7e62b657a6fa732f0efbfcd5cce",
        "footsies.x86_64",
    ),
    ("mac", True): Build(
        "footsies_mac_headless_bbdb506.zip",
        "8f0d5041dc8e9243997985f35040d1b23a688861abe1daf1edca1212b2aa3750",
        "FOOTSIES",
    ),
    ("mac", False): Build(
        "footsies_mac_windowed_bbdb506.zip",
        "b75680f2a2ac6afe2e14b56a3871729b8f75180616f7e12014f7bc2e8616f91c",
        "Contents/MacOS/FOOTSIES",
    ),
}


def build_unity_command(platform: str | None, headless: bool, binary_path: str | None) -> list[str]:
    """Return the command that starts a build as a server, without --port.

    Args:
        platform: "linux", "mac", or None for this machine's.
        binary_path: an executable or an unpacked build. With None, the build is downloaded if it is
            not cached.
    """
    supported = [name for name, system in SYSTEMS.items() if system == sys.platform]
    if not supported:
        raise InputError(f"Footsies has no Unity build for {sys.platform}. Use backend=server.")
    platform = platform or supported[0]
    if platform not in supported:
        raise InputError(
            f"The {platform} build does not run on {sys.platform}. Leave platform unset, set it to "
            f"{supported[0]}, or use backend=server."
        )
    build = BUILDS[platform, headless]
    if binary_path is None:
        path = _ensure_installed(build, platform)
    else:
        path = _find_executable(Path(binary_path), build)
    emulation = ["arch", "-x86_64"] if platform == "mac" else []
    host = ["--host", LOOPBACK]  # the build's default is 0.0.0.0
    return [*emulation, str(path), *host, *(["-batchmode"] if headless else []), "--grpc"]


def _find_executable(path: Path, build: Build) -> Path:
    executable = path / build.executable if path.is_dir() else path
    if not executable.is_file() or executable.suffix == ".zip":
        raise InputError(
            f"binary_path must be the build's executable, or the unpacked directory that contains "
            f"{build.executable}, but {path} is neither."
        )
    if not os.access(executable, os.X_OK):
        raise InputError(f"{executable} is not executable. Run chmod +x on it.")
    return executable


def _ensure_installed(build: Build, platform: str) -> Path:
    """Return the cached executable. Installation is atomic, so an existing one needs no lock."""
    install_directory = get_cache_directory() / "unity" / Path(build.archive).stem
    if not (executable := install_directory / build.executable).exists():
        install_directory.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(install_directory.with_suffix(".lock")):
            if not executable.exists():
                _install_build(build, platform, install_directory)
    return executable


def _install_build(build: Build, platform: str, install_directory: Path) -> None:
    temporary_directory = install_directory.with_suffix(".partial")
    for path in (temporary_directory, install_directory):  # left by a kill or a partial deletion
        shutil.rmtree(path, ignore_errors=True)
    try:
        archive = _download_archive(build, temporary_directory)
        directory = _unpack_archive(archive, build, temporary_directory / "unpacked")
        (directory / build.executable).chmod(0o755)
        if platform == "mac":
            _sign_build(directory if "/" in build.executable else directory / build.executable)
        directory.rename(install_directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _download_archive(build: Build, directory: Path) -> Path:
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=READ_TIMEOUT_SECONDS)
    failures = []
    for url in (source + build.archive for source in SOURCES):
        try:
            known_hash = f"sha256:{build.sha256}"
            return Path(pooch.retrieve(url, known_hash, build.archive, directory, None, downloader))
        except (OSError, ValueError) as error:
            failures.append(f"\n- {url}: {error}")
    raise InputError(
        "Cannot download the Unity build. Try again, set binary_path to an unpacked copy, or use "
        f"backend=server, which needs no download.{''.join(failures)}"
    )


def _unpack_archive(archive: Path, build: Build, target: Path) -> Path:
    """Extract `archive`. zipfile creates no links and writes nothing outside `target`."""
    with zipfile.ZipFile(archive) as file:
        file.extractall(target)
    for directory in target.iterdir():
        if (directory / build.executable).is_file():
            return directory
    raise InputError(f"{build.archive} has no directory that contains {build.executable}.")


def _sign_build(path: Path) -> None:
    command = ["codesign", "--force", "--deep", "--sign", "-", str(path)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise InputError(f"codesign failed: {result.stderr.strip()}. Use backend=server.")
