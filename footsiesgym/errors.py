"""Errors that a user can fix. Commands print these as a message, without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A setting, action, name or file is invalid. The message gives the cause and the fix."""


class ResetNeededError(InputError, RuntimeError):
    """An env was used while no episode was running."""


class ServerError(InputError):
    """A game server is unavailable, or violates its protocol."""


def make_unknown_name_error(
    kind: str, name: object, valid: Iterable[str], max_suggestions: int = 1
) -> InputError:
    """Return the error for a `name` that is not in `valid`.

    It suggests up to `max_suggestions` similar names.
    """
    choices = sorted(valid)
    nearest = difflib.get_close_matches(str(name)[:200], choices, n=max_suggestions, cutoff=0.6)
    # A key without its section, such as lr for algorithm.lr, has a low similarity ratio.
    nearest = [choice for choice in choices if choice.endswith(f".{name}")] or nearest
    suggestions = " or ".join(map(repr, nearest[:max_suggestions]))
    hint = f"Did you mean {suggestions}?" if nearest else f"Choose from: {', '.join(choices)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def import_extra(module: str, purpose: str, extra: str, alternative: str = "") -> Any:
    """Import `module`, which the optional dependency group `extra` installs.

    If it is missing, the `InputError` starts with `purpose` and ends with `alternative`.
    """
    try:
        return importlib.import_module(module)
    except ImportError:
        install = f"pip install '.[{extra}]' in the footsiesgym directory"
        raise InputError(f"{purpose} needs {module}. Run {install}{alternative}.") from None
