"""Unity ML-Agents scenes. See docs/unity.md."""

from typing import Any

OPENENV_NAMES = ("UnityAction", "UnityEnv", "UnityObservation", "UnityState")


def __getattr__(name: str) -> Any:
    """Import `OPENENV_NAMES` lazily, because the openenv extra is optional and slow to import."""
    if name not in OPENENV_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from footsiesgym.unity.openenv import client

    return getattr(client, name)
