"""Rates a run's snapshots during training, on one Elo scale for the whole run.

The tracker stores the outcomes of the run's reference snapshots against each other and against the
scripted opponents. Each evaluated agent is fitted jointly with those, from the outcomes alone. No
rating is carried forward, so errors do not accumulate.
"""

import dataclasses
import json
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from components.league.snapshot_store import SnapshotReference, SnapshotStore
from components.ratings import Rating, find_reachable, fit_ratings
from components.results import OutcomeCounts, results_table
from components.storage.run_directory import FORMAT_VERSION
from footsiesgym.errors import InputError
from footsiesgym.utils.files import write_atomically
from footsiesgym.utils.validation import validate_value
from models.agent import Agent

# The minimum ratio of env steps between consecutive reference snapshots, so that their number grows
# logarithmically with the length of the run.
REFERENCE_STEP_RATIO = 1.25
PAST_SNAPSHOT_OFFSETS = (1, 2, 4)  # an evaluated agent plays the nth latest reference snapshots
logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReferenceSnapshot:
    """A snapshot that later agents are rated against. The field names are stored in ladder.json."""

    agent: SnapshotReference
    env_steps: int
    results: dict[str, tuple[int, ...]]  # (wins, draws, losses) by opponent identity


class EloTracker:
    """Rates agents, and persists the reference snapshots in the run directory.

    Args:
        snapshot_store: the run's snapshots.
        scripted_opponents: the game's scripted agents. The first is the anchor.
    """

    def __init__(self, snapshot_store: SnapshotStore, scripted_opponents: Sequence[Agent]) -> None:
        self._snapshot_store, self._scripted_opponents = snapshot_store, scripted_opponents
        self._references = (
            self._read_references()
            if snapshot_store.run_directory.elo_history_file.exists()
            else []
        )

    def load_past_snapshots(self) -> list[Agent]:
        """Return the reference snapshots for the next evaluation, skipping unreadable ones."""
        agents = []
        for reference in (
            self._references[-n] for n in PAST_SNAPSHOT_OFFSETS if n <= len(self._references)
        ):
            try:
                agents.append(self._snapshot_store.load(reference.agent))
            except (InputError, FileNotFoundError) as error:
                logger.warning(
                    "%s is excluded from the evaluation. %s", reference.agent.name, error
                )
        return agents

    def rate_agent(
        self, agent: SnapshotReference, env_steps: int, results: Mapping[str, OutcomeCounts]
    ) -> tuple[Rating, str] | None:
        """Rate `agent`, and keep it as a reference snapshot if it is due.

        Args:
            agent: the evaluated snapshot.
            env_steps: the env steps for which it was trained.
            results: its outcomes by opponent identity.

        Returns:
            The rating and the name of its anchor (the first scripted opponent, or else the first
                reference snapshot), or None if no games connect `agent` to the anchor.
        """
        newest = ReferenceSnapshot(agent=agent, env_steps=env_steps, results=dict(results))
        references = [*self._references, newest]
        identities = [
            *(s.identity for s in self._scripted_opponents),
            *(m.agent.identity for m in references),
        ]
        pair_outcomes = (
            (index, identities.index(opponent), OutcomeCounts(*counts))
            for index, reference in enumerate(references, start=len(self._scripted_opponents))
            for opponent, counts in reference.results.items()
            if opponent in identities  # a scripted opponent may have changed since
        )
        table = results_table(len(identities), pair_outcomes)
        if not (is_connected := find_reachable(table.sum(axis=2), 0))[-1]:
            return None
        rating = fit_ratings(table[np.ix_(is_connected, is_connected)], anchor=0)[-1]
        if len(references) == 1 or env_steps >= REFERENCE_STEP_RATIO * references[-2].env_steps:
            self._references = references
            self._write_references()
        return rating, self._scripted_opponents[0].name if self._scripted_opponents else references[
            0
        ].agent.name

    def _write_references(self) -> None:
        references = [dataclasses.asdict(reference) for reference in self._references]
        content = json.dumps({"format_version": FORMAT_VERSION, "milestones": references})
        write_atomically(self._snapshot_store.run_directory.elo_history_file, content.encode())

    def _read_references(self) -> list[ReferenceSnapshot]:
        path = self._snapshot_store.run_directory.elo_history_file
        try:
            stored = json.loads(path.read_bytes())["milestones"]
            return list(validate_value(tuple[ReferenceSnapshot, ...], stored, "milestones"))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is corrupt ({error}). Delete it to reset the ratings."
            ) from None
