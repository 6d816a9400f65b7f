"""Aggregates iteration results into the scalar metrics that are logged and displayed."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    LEARNER_RESULTS,
    NUM_ENV_STEPS_SAMPLED,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)

from callbacks.timer import IntervalTimer
from components.config.self_play import FOCAL_POLICY
from components.results import OutcomeCounts

SUMMARY_SECONDS = 1.0
OUTCOME_TAG_PREFIXES = {
    "results": "training",
    "exploiters": "exploiters",
}  # result section: tag prefix


class MetricsCallback(RLlibCallback):
    """Sets result["summary"] to {tag: value}, aggregated since the previous summary.

    A summary is produced after the first iteration, then every `SUMMARY_SECONDS`, and with each
    evaluation.
    """

    def __init__(self) -> None:
        self._timer = IntervalTimer(SUMMARY_SECONDS)
        self._counts: Counter[str] = Counter()
        self._last_summary_seconds = 0.0

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        runner_results = result[ENV_RUNNER_RESULTS]
        for section in ("rounds", "events", *OUTCOME_TAG_PREFIXES, NUM_ENV_STEPS_SAMPLED):
            self._counts.update(dict(_flatten_metrics(section, runner_results.get(section, {}))))
        if not (
            self._timer.is_due(result) or "evaluation" in result or not self._last_summary_seconds
        ):
            return
        seconds = result["seconds_since_launch"]
        steps_per_second = self._counts[NUM_ENV_STEPS_SAMPLED] / (
            seconds - self._last_summary_seconds
        )
        learner_results = result.get(LEARNER_RESULTS, {}).get(FOCAL_POLICY, {})
        # RLlib reports NaN for an iteration without trainable transitions.
        keys = [key for key, value in learner_results.items() if not math.isnan(value)]
        summary = {"speed/env_steps_per_second": steps_per_second}
        summary |= {f"learner/{key}": learner_results[key] for key in keys}
        summary |= self._compute_episode_metrics()
        for section, prefix in OUTCOME_TAG_PREFIXES.items():
            for name in runner_results.get(section, {}):
                outcome_counts = OutcomeCounts(
                    *(self._counts[f"{section}/{name}/{key}"] for key in OutcomeCounts._fields)
                )
                summary |= _compute_outcome_rates(f"{prefix}/{name}", outcome_counts)
        if pool_size := len(algorithm.league.pool):
            summary["league/pool_size"] = pool_size
        result["summary"] = summary
        self._counts.clear()
        self._last_summary_seconds = seconds

    def _compute_episode_metrics(self) -> dict[str, float]:
        counts = self._counts
        if not (episode_count := counts["rounds/count"]):
            return {}
        events = {tag: counts[tag] for tag in counts if tag.startswith("events/")}
        return {
            "rounds/mean_steps": counts["rounds/steps"] / episode_count,
            "rounds/timeout_rate": counts["rounds/timeouts"] / episode_count,
            "rounds/mean_score": counts["rounds/score"] / counts["rounds/learner_seats"],
            **{tag: total / counts["rounds/learner_seats"] for tag, total in events.items()},
        }


def iterate_curve_points(result: dict[str, Any]) -> Iterator[tuple[int, dict[str, float]]]:
    """Yield (env_steps, {tag: value}) for the summary and the evaluation in `result`, if present.

    An evaluation is reported at the env steps for which its weights had been trained.
    """
    if "summary" in result:
        yield int(result[NUM_ENV_STEPS_SAMPLED_LIFETIME]), result["summary"]
    if evaluation := result.get("evaluation"):
        values = {"evaluation/mean_score": evaluation.score.mean} if evaluation.score else {}
        for opponent, outcome_counts in evaluation.tallies.items():
            values |= _compute_outcome_rates(f"evaluation/{opponent}", outcome_counts)
        if rating := evaluation.rating:
            elo_by_suffix = {"": rating.elo, "_low": rating.low, "_high": rating.high}
            values |= {
                f"elo/over_{evaluation.anchor}{suffix}": elo
                for suffix, elo in elo_by_suffix.items()
            }
        yield evaluation.env_steps, values


def _flatten_metrics(tag: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _flatten_metrics(f"{tag}/{key}", child)
    elif not math.isnan(value):
        yield tag, value


def _compute_outcome_rates(tag: str, outcome_counts: OutcomeCounts) -> dict[str, float]:
    if not outcome_counts.games:
        return {}
    names = ("win_rate", "draw_rate", "loss_rate")
    return {
        f"{tag}/{name}": count / outcome_counts.games
        for name, count in zip(names, outcome_counts, strict=True)
    }
