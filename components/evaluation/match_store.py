"""An SQLite cache of tournament games.

Only the games of versioned agents (see `Agent.is_versioned`) outlive the store. The SQL needs no
more than SQLite 3.15.2, the oldest version that Python supports.
"""

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from components.matches import MatchOutcomes
from footsiesgym.errors import InputError
from models.agent import Agent

FILE_NAME = ".matches.sqlite"
FORMAT_VERSION = 1
BUSY_TIMEOUT_SECONDS = 60
# A row holds a pair's consecutive games from `first_game` on, with one byte per outcome.
SCHEMA = """
CREATE TABLE IF NOT EXISTS series (
    rules TEXT, seed INTEGER, a TEXT, b TEXT, first_game INTEGER,
    outcomes BLOB, steps INTEGER, a_events TEXT, b_events TEXT,
    PRIMARY KEY (rules, seed, a, b, first_game)
)"""
EMPTY_OUTCOMES = MatchOutcomes(np.zeros(0, np.uint8), 0, {}, {})


class MatchStore:
    """The stored outcomes for one seed. Each completed match request is committed immediately."""

    def __init__(
        self, persistent: sqlite3.Connection, transient: sqlite3.Connection, seed: int
    ) -> None:
        self._persistent, self._transient, self._seed = persistent, transient, seed

    @classmethod
    @contextlib.contextmanager
    def open(cls, root: Path | None, seed: int) -> Iterator[MatchStore]:
        """Open the store for `seed` in the results directory `root`, or in memory if that is None.

        Raises:
            InputError: the database is unusable, or has a later format version.
        """
        path = ":memory:" if root is None else root / FILE_NAME
        try:
            if root is not None:
                root.mkdir(parents=True, exist_ok=True)
            with (
                contextlib.closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as database,
                contextlib.closing(sqlite3.connect(":memory:")) as transient,
            ):
                transient.execute(SCHEMA)
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise InputError(f"{path} is from a later release. Upgrade footsiesgym.")
                if not version:
                    database.executescript(f"{SCHEMA}; PRAGMA user_version = {FORMAT_VERSION}")
                yield cls(database, transient, seed)
        except (sqlite3.Error, PermissionError) as error:
            raise InputError(
                f"Cannot use the match results in {path}: {error}. Add --fresh to ignore them, "
                "or move that file if it is corrupt."
            ) from None

    def get(self, a: Agent, b: Agent) -> MatchOutcomes:
        """Return the stored outcomes of `a` against `b`, consecutive from game 0."""
        rows = self._get_database(a, b).execute(
            "SELECT first_game, outcomes, steps, a_events, b_events FROM series "
            "WHERE (rules, seed, a, b) = (?, ?, ?, ?) ORDER BY first_game",
            self._make_key(a, b),
        )
        stored = EMPTY_OUTCOMES
        for first_game, outcomes, steps, a_events, b_events in rows:
            if first_game == len(stored.outcomes):  # concurrent tournaments may store overlaps
                stored = MatchOutcomes(
                    np.concatenate([stored.outcomes, np.frombuffer(outcomes, np.uint8)]),
                    stored.steps + steps,
                    _sum_events(stored.a_events, json.loads(a_events)),
                    _sum_events(stored.b_events, json.loads(b_events)),
                )
        return stored

    def add(self, a: Agent, b: Agent, first_game: int, outcomes: MatchOutcomes) -> None:
        """Store the `outcomes` of `a` against `b`, which start at game index `first_game`.

        If a concurrent tournament has stored the same start, the longer sequence is kept.
        """
        key = (*self._make_key(a, b), first_game)
        events = map(json.dumps, (outcomes.a_events, outcomes.b_events))
        with self._get_database(a, b) as database:  # one transaction
            database.execute(
                "DELETE FROM series "
                "WHERE (rules, seed, a, b, first_game) = (?, ?, ?, ?, ?) AND length(outcomes) < ?",
                (*key, len(outcomes.outcomes)),
            )
            database.execute(
                "INSERT OR IGNORE INTO series VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*key, outcomes.outcomes.tobytes(), outcomes.steps, *events),
            )

    def _get_database(self, a: Agent, b: Agent) -> sqlite3.Connection:
        return self._persistent if a.is_versioned and b.is_versioned else self._transient

    def _make_key(self, a: Agent, b: Agent) -> tuple[str, int, str, str]:
        contract = json.dumps(vars(a.contract), sort_keys=True)
        return hashlib.sha256(contract.encode()).hexdigest(), self._seed, a.identity, b.identity


def _sum_events(totals: dict[str, int], increments: dict[str, int]) -> dict[str, int]:
    return {name: totals.get(name, 0) + increments.get(name, 0) for name in totals | increments}
