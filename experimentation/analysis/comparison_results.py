"""The results of a comparison: each run's metrics, and each recipe's across its seeds."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from components.evaluation.confidence_intervals import ConfidenceInterval, compute_seed_interval
from components.results import OutcomeCounts
from experimentation.analysis.best_responses import (
    BestResponseResult,
    are_undertrained,
    get_highest_payoff,
    get_highest_win_rate,
    has_cardinal_payoffs,
)
from experimentation.analysis.learning_curves import LearningCurve
from models.agent import Agent

# Column names. SCORE and BEST_PAYOFF are in the game's own units, and all others in percent.
CROSS_PLAY, BEST_RESPONSE, RESPONSE_DRAWS = "cross-play", "best response", "its draws"
SCORE, BEST_PAYOFF = "score", "best payoff"


@dataclass
class RunResult:
    """One recipe trained with one seed. Evaluation fills in the fields that have defaults."""

    recipe: str
    seed: int
    agent: Agent
    curves: dict[str, LearningCurve]  # by tag
    score: float | None = None  # only in a game of one team
    scripted_outcomes: dict[str, OutcomeCounts] = field(default_factory=dict)  # by opponent
    # By the opponent's recipe and seed.
    cross_play_outcomes: dict[tuple[str, int], OutcomeCounts] = field(default_factory=dict)
    responses: list[BestResponseResult] = field(default_factory=list)

    def compute_metrics(self) -> dict[str, float]:
        """Return this run's values by column name."""
        if self.score is not None:
            return {SCORE: self.score}
        rates = {name: o.wins / o.games for name, o in self.scripted_outcomes.items()}
        if self.cross_play_outcomes:
            rates[CROSS_PLAY] = _compute_mean_win_rate(self.cross_play_outcomes.values())
        if self.responses:
            best = get_highest_win_rate(self.responses)
            rates[BEST_RESPONSE] = best.win_rate.mean
            rates[RESPONSE_DRAWS] = best.outcomes.draws / best.outcomes.games
        metrics = {column: 100 * rate for column, rate in rates.items()}
        if has_cardinal_payoffs(self.responses):
            metrics[BEST_PAYOFF] = get_highest_payoff(self.responses).payoff.mean
        return metrics

    @property
    def warning(self) -> str | None:
        """The reason why the best response may underestimate exploitability, if there is one."""
        if not self.responses:
            return None
        if are_undertrained(self.responses, self.agent):
            return "did worse than a copy of the agent would"
        if (best := get_highest_win_rate(self.responses)).has_stalled:
            return "mostly drew, which proves little"
        return "was still improving" if best.is_still_learning else None


class Comparison:
    """Aggregates evaluated `runs` into `table`, which maps recipe and column to an interval."""

    def __init__(self, runs: Sequence[RunResult], episode_count: int) -> None:
        self.runs, self.episode_count = runs, episode_count
        self.runs_by_recipe: dict[str, list[RunResult]] = {}
        for run in runs:
            self.runs_by_recipe.setdefault(run.recipe, []).append(run)
        self.seed_count = len(runs) // len(self.runs_by_recipe)
        self.is_single_team = runs[0].score is not None
        # A recipe may lack a column, such as cross-play if no other recipe has its contract.
        present = dict.fromkeys(column for run in runs for column in run.compute_metrics())
        last = [CROSS_PLAY, BEST_RESPONSE, RESPONSE_DRAWS, BEST_PAYOFF]
        self.columns = [c for c in present if c not in last] + [c for c in last if c in present]
        self.table = {name: _aggregate_seeds(group) for name, group in self.runs_by_recipe.items()}

    def compute_cross_play(self, recipe: str, opponent_recipe: str) -> float | None:
        """Return the win rate of `recipe` over all pairs of seeds, or None if none played."""
        matches = [
            outcomes
            for run in self.runs_by_recipe[recipe]
            for (other_recipe, _), outcomes in run.cross_play_outcomes.items()
            if other_recipe == opponent_recipe
        ]
        return _compute_mean_win_rate(matches) if matches else None


def _aggregate_seeds(runs: Sequence[RunResult]) -> dict[str, ConfidenceInterval]:
    rows = [run.compute_metrics() for run in runs]
    columns = [column for column in rows[0] if all(column in row for row in rows)]
    return {column: compute_seed_interval([row[column] for row in rows]) for column in columns}


def _compute_mean_win_rate(matches: Iterable[OutcomeCounts]) -> float:
    """Count a draw as half a win."""
    return statistics.fmean(outcomes.points / outcomes.games for outcomes in matches)
