"""Shared helpers of the Unity tests."""

import contextlib

import psutil

# An explicit layout avoids launching a player for discovery.
BASIC_CONFIG = {
    "env_id": "StandInBasic",
    "layout": [
        {
            **{"key": "Basic?team=0", "agents": 1, "floats": 21},
            **{"cameras": [], "continuous": 0, "branches": [3]},
        }
    ],
}


def find_player_processes(parent=None):
    """Return the stand-in players among the descendants of `parent` (default: this process)."""
    players = []
    for child in (parent or psutil.Process()).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            players += [child] * ("footsiesgym.unity.stand_in" in child.cmdline())
    return players
