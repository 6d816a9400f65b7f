"""Schedules periodic work in callbacks."""

from typing import Any


class IntervalTimer:
    """Expires every `interval_seconds` of training, and on the final iteration."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._last_due_seconds = 0.0

    def is_due(self, result: dict[str, Any]) -> bool:
        """Return whether the timer has expired at the iteration `result`, and restart it if so."""
        elapsed_seconds = result["seconds_since_launch"] - self._last_due_seconds
        if not result["done"] and elapsed_seconds < self._interval_seconds:
            return False
        self._last_due_seconds = result["seconds_since_launch"]
        return True
