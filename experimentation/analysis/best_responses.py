"""Plans best-response runs against one frozen agent, and evaluates the trained responses."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from components.config.run import flatten_config
from components.config.self_play import SELF
from components.evaluation.confidence_intervals import (
    ConfidenceInterval,
    compute_points_interval,
    compute_score_interval,
)
from components.matches import play_for_payoff
from components.results import OutcomeCounts
from components.storage.run_directory import RunDirectory
from experimentation.analysis.learning_curves import LearningCurve, read_learning_curves
from experimentation.config import CONFIG_DIRECTORY
from experimentation.parsing.config_files import read_config
from experimentation.parsing.overrides import Overrides, get_section
from experimentation.training.trial_cache import TrialCache, TrialSpec
from footsiesgym.errors import InputError
from footsiesgym.registry import find_game
from footsiesgym.utils.validation import validate_config
from models.agent import Agent, NetworkAgent

WARM_START_KIND = "own weights"  # the attempt that starts from the target's weights
DEFAULT_ENV_STEPS, UNVECTORIZED_ENV_STEPS = 20_000_000, 500_000
MIN_IMPROVEMENT = 0.03  # of the win rate, between the last two thirds of a run that still learns


@dataclasses.dataclass(frozen=True)
class BestResponseResult:
    """The evaluation of one attempt. Win rates count a draw as half a win."""

    kind: str  # a key of `kinds` in best_responses.yaml
    agent: str
    env_steps: int
    outcomes: OutcomeCounts  # under the standard rules
    win_rate: ConfidenceInterval
    payoff: ConfidenceInterval  # the mean of the game's own score
    curve: LearningCurve  # the win rate in training
    is_only_for_rank: bool = False  # from the game's registry entry

    @property
    def is_still_learning(self) -> bool:
        """Whether the win rate was still rising at the end of training."""
        thirds = np.array_split(list(self.curve.values()), 3)
        return len(thirds[2]) > 0 and thirds[2].mean() - thirds[1].mean() > MIN_IMPROVEMENT

    @property
    def has_stalled(self) -> bool:
        """Whether most episodes were draws, which yield 50% against any passive agent."""
        return self.outcomes.draws > self.outcomes.games / 2

    def to_json(self) -> dict[str, Any]:
        """Return this attempt's entry in the JSON reports."""
        return {
            **{key: getattr(self, key) for key in ("kind", "agent", "env_steps")},
            **self.outcomes._asdict(),
            "score": self.win_rate._asdict(),
            "payoff": self.payoff._asdict(),
            "is_still_learning": bool(self.is_still_learning),
            "curve": list(self.curve.items()),
        }


def get_highest_win_rate(results: Sequence[BestResponseResult]) -> BestResponseResult:
    """Return the result with the highest mean win rate."""
    return max(results, key=lambda result: result.win_rate.mean)


def get_highest_payoff(results: Sequence[BestResponseResult]) -> BestResponseResult:
    """Return the result with the highest mean payoff."""
    return max(results, key=lambda result: result.payoff.mean)


def has_cardinal_payoffs(results: Sequence[BestResponseResult]) -> bool:
    """Return whether the game's scores carry more information than the outcomes."""
    scored = [result for result in results if not result.is_only_for_rank]
    return any(abs(r.payoff.mean - (2 * r.win_rate.mean - 1)) > 1e-9 for r in scored)


def are_undertrained(results: Sequence[BestResponseResult], target: Agent) -> bool:
    """Return whether all win rates are significantly below the 50% of a copy of `target`.

    That baseline applies only to games of two teams without cardinal payoffs.
    """
    is_below_half = all((result.win_rate.high or 0) < 0.5 for result in results)
    return is_below_half and target.spec.num_teams == 2 and not has_cardinal_payoffs(results)


@dataclasses.dataclass(frozen=True)
class BestResponsePlan:
    """Describes `attempts` independent best-response runs against `target`."""

    target: Agent
    attempts: int
    steps: int | None  # env steps per attempt; None is the game's default
    seed: int  # of the first attempt
    overrides: Overrides  # from the user, for every attempt

    def __post_init__(self) -> None:
        if self.target.spec.num_teams == 1:
            raise InputError(f"{self.target.spec.name} has one team, so it has no best response.")

    def create_trial_specs(self) -> list[TrialSpec]:
        """Return one `TrialSpec` per attempt."""
        return [
            TrialSpec(f"{kind}, against {self.target.name}", self._build_overrides(kind, index))
            for index, kind in enumerate(self._list_kinds())
        ]

    def evaluate_runs(
        self, cache: TrialCache, runs: Sequence[RunDirectory], episode_count: int
    ) -> list[BestResponseResult]:
        """Play each attempt's finished run against `target`. The intervals hold simultaneously."""
        results, is_only_for_rank = [], find_game(self.target.spec.name).has_ordinal_scores
        for index, (kind, run) in enumerate(zip(self._list_kinds(), runs, strict=True)):
            agent = cache.get_agent(run)
            outcomes, payoff = play_for_payoff(agent, self.target, episode_count, self.seed + index)
            result = BestResponseResult(
                kind,
                agent.name,
                agent.origin["env_steps"],
                outcomes,
                compute_points_interval(outcomes, len(runs)),
                compute_score_interval(payoff, len(runs)),
                _read_win_rate_curve(run),
                is_only_for_rank,
            )
            results.append(result)
        return results

    def _list_kinds(self) -> list[str]:
        """Return each attempt's kind: at most one warm start, then the other kinds in a cycle."""
        cold_starts = itertools.cycle(k for k in _read_presets()["kinds"] if k != WARM_START_KIND)
        warm_starts = [WARM_START_KIND] * isinstance(self.target, NetworkAgent)
        return list(itertools.islice(itertools.chain(warm_starts, cold_starts), self.attempts))

    def _build_overrides(self, kind: str, attempt_index: int) -> Overrides:
        presets, target = _read_presets(), self.target
        preset = flatten_config(presets["all"]) | flatten_config(presets["kinds"][kind])
        game = _get_game_overrides(target, preset.pop("standard_rules"))
        if experiment := presets["experiments"].get(target.spec.name):
            game.append(("experiment", experiment))
        reference = _get_reference(target)
        required = [
            ("self_play", "matchups"),
            ("self_play.opponents", {reference: 1}),
            ("self_play.scripted_share", 0),
            ("stop.env_steps", self.steps or get_env_steps(target.spec.name, DEFAULT_ENV_STEPS)),
            ("seed", self.seed + attempt_index),
        ]
        if kind == WARM_START_KIND:
            requested = [(k, v) for k, v in self.overrides if get_section(k) != "model"]
            warm_start = [*_get_model_overrides(target), ("start_from", reference)]
            return [*game, *preset.items(), *requested, *warm_start, *required]
        # The built-in networks may not accept the observations that a custom module does.
        is_custom = isinstance(target, NetworkAgent) and target.network.architecture.is_custom
        model = _get_model_overrides(target) if is_custom else []
        return [*game, *preset.items(), *model, *self.overrides, *required]


def get_env_steps(game: str, vectorized_env_steps: int) -> int:
    """Return the default length of a run, which is shorter if `game` is not vectorized."""
    return vectorized_env_steps if find_game(game).is_vectorized else UNVECTORIZED_ENV_STEPS


@functools.cache
def _read_presets() -> dict[str, Any]:
    return read_config(CONFIG_DIRECTORY / "best_responses.yaml")


def _get_reference(agent: Agent) -> str:
    """Return a name for `agent` that is valid in any working directory, and under `matchups`."""
    if agent.path is not None and (agent.name == SELF or Path(agent.name).exists()):
        return str(agent.path.absolute())
    return agent.name


def _get_game_overrides(agent: Agent, standard_rules: bool) -> Overrides:
    """Select the agent's game. `standard_rules` resets training-only settings, such as `max_t`."""
    name, settings = agent.contract.game, agent.contract.settings
    if standard_rules:
        standard = dataclasses.asdict(validate_config(find_game(name).config, settings))
        retained_keys = set(_read_presets()["units"]) - settings.keys()
        settings = {key: value for key, value in standard.items() if key not in retained_keys}
    choice = agent.game_code.reference if agent.game_code else name
    return _get_group_overrides("env", choice, settings | agent.get_server_config())


def _get_model_overrides(agent: Agent) -> Overrides:
    assert isinstance(agent, NetworkAgent)
    settings = dataclasses.asdict(agent.network.architecture)
    name = settings.pop("name")
    if agent.network.architecture.is_custom:
        del settings["conv"]  # which it ignores, and which a new run refuses
    choice = agent.network_code.reference if agent.network_code else name
    return _get_group_overrides("model", choice, settings)


def _get_group_overrides(group: str, choice: str, settings: dict[str, Any]) -> Overrides:
    values = json.loads(json.dumps(settings))  # OmegaConf accepts lists, but no tuples
    return [(group, choice), *((f"{group}.{key}", value) for key, value in values.items())]


def _read_win_rate_curve(run: RunDirectory) -> LearningCurve:
    """Return the training win rate against the run's only opponent, whose name is in the tags."""
    rates = {
        tag.rpartition("/")[2]: curve
        for tag, curve in read_learning_curves(run).items()
        if tag.startswith("training/")
    }
    wins, draws = rates.get("win_rate", {}), rates.get("draw_rate", {})
    return {steps: rate + draws[steps] / 2 for steps, rate in wins.items()}
