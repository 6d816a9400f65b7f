"""Imports every module, then trains, evaluates and plays, with Unix-only calls removed.

They are removed only for this project's code. Libraries choose their calls by `sys.platform`, so on
Linux they still need them. Run it as a script, in an empty working directory.
"""

import builtins
import importlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
PACKAGES = ("footsiesgym", "models", "components", "callbacks", "experimentation")
PACKAGE_PREFIXES = tuple(f"{REPOSITORY / package}{os.sep}" for package in PACKAGES)
UNIX_MODULES = "curses fcntl grp posix pty pwd readline resource syslog termios tty"
UNIX_ATTRIBUTES = {
    os: """O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK WNOHANG chown fdatasync fork forkpty getegid
        geteuid getgid getloadavg getpgid getpgrp getpriority getuid killpg lockf mkfifo nice
        pathconf pipe2 posix_fadvise posix_fallocate pread pwrite register_at_fork sched_getaffinity
        sched_setaffinity sched_yield setpgid setpriority setsid statvfs sync sysconf uname wait
        wait4 waitid""",
    signal: """SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGTSTP SIGUSR1
        SIGUSR2 SIGWINCH alarm pause pthread_kill pthread_sigmask setitimer siginterrupt sigwait""",
    socket: "AF_UNIX MSG_DONTWAIT SO_REUSEPORT TCP_USER_TIMEOUT",
    time: "clock_gettime clock_gettime_ns tzset",
}


def is_called_by_project():
    """Return whether the caller of the calling function is in one of `PACKAGES`."""
    return sys._getframe(2).f_code.co_filename.startswith(PACKAGE_PREFIXES)


def hide_attributes(module, names):
    """Make `module` raise `AttributeError` when the project's code reads one of `names`."""

    class RestrictedModule(type(module)):
        def __getattribute__(self, name):
            if name in names and is_called_by_project():
                raise AttributeError(f"{module.__name__}.{name} is Unix-only")
            return super().__getattribute__(name)

    module.__class__ = RestrictedModule


def reject_calls(owner, name, is_unix_only, error_type):
    """Make `owner.name` raise `error_type` for project calls that satisfy `is_unix_only`."""
    function = getattr(owner, name)

    def call_unless_unix_only(*arguments, **options):
        if is_called_by_project() and is_unix_only(*arguments, **options):
            raise error_type(f"{name}{arguments} is Unix-only")
        return function(*arguments, **options)

    setattr(owner, name, call_unless_unix_only)


def remove_unix_calls():
    """Hide the Unix-only modules, attributes and arguments from the project's code."""
    for module, names in UNIX_ATTRIBUTES.items():
        hide_attributes(module, set(names.split()))
    modules, popen_options = UNIX_MODULES.split(), {"pass_fds", "preexec_fn", "process_group"}
    reject_calls(builtins, "__import__", lambda name, *_, **__: name in modules, ImportError)
    reject_calls(os, "open", lambda path, *_, **__: Path(path).is_dir(), PermissionError)
    reject_calls(subprocess.Popen, "__init__", lambda *_, **o: popen_options & o.keys(), ValueError)


def import_all_modules():
    """Import every module in `PACKAGES`."""
    for package in PACKAGES:
        for path in sorted((REPOSITORY / package).rglob("[!_]*.py")):
            parts = path.relative_to(REPOSITORY).with_suffix("").parts
            if parts[-1] not in ("mlagents_client", "peer_client"):  # they run in other venvs
                importlib.import_module(".".join(parts))


def run_commands():
    """Step each game, then train, resume, evaluate and record a match."""
    import footsiesgym
    from experimentation import evaluate, play, train

    for game in ("footsies", "crossy_road", "polyterra", "tee_arena"):
        env = footsiesgym.OneSeatEnv(game)
        env.reset(seed=0)
        env.step(env.action_space.sample() * 0)
        env.close()
    overrides = ["algorithm.games=32", "model.hidden=[8]", "logging.final_games=2"]
    for step_count in (2048, 4096):  # the second resumes
        train.main(["--experiment-name=run", "--debug", f"stop.env_steps={step_count}", *overrides])
    evaluate.main(["run", "cpu", "--games=2", "--json=evaluation.json"])
    play.main(["run", "cpu", "--record=match.replay"])


if __name__ == "__main__":
    remove_unix_calls()
    import_all_modules()
    run_commands()
