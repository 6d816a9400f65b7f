"""Implements `footsies compare`: trains recipes × seeds, then evaluates and exploits each run."""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Sequence
from os.path import isfile  # Path.is_file raises for a name that is too long
from pathlib import Path
from typing import Annotated

import numpy as np
import torch

from components.evaluation.match_store import MatchStore
from components.evaluation.tournament import RoundRobin
from components.matches import MatchLength, play_for_score
from components.results import OutcomeCounts
from components.storage.run_directory import get_results_directory
from components.storage.trusted_code import restore_trusted_code
from experimentation.analysis.best_responses import BestResponsePlan, get_env_steps
from experimentation.analysis.comparison_report import write_report
from experimentation.analysis.comparison_results import Comparison, RunResult
from experimentation.analysis.learning_curves import read_learning_curves
from experimentation.common.seeds import BEST_RESPONSE_SEED
from experimentation.config import (
    CONFIG_DIRECTORY,
    read_overrides,
    reject_overrides,
    resolve_config,
)
from experimentation.parsing.config_files import read_config
from experimentation.parsing.overrides import Overrides
from experimentation.training.search_space import MAX_TRIALS
from experimentation.training.trial_cache import TrialCache, TrialSpec
from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.registry import DEFAULT_GAME
from footsiesgym.utils import plugins
from footsiesgym.utils.validation import Range, validate_value
from models.agent import scripted_agents

DEFAULT_RECIPE = "default"
BUILT_IN_RECIPES = [
    *(f"footsies_{name}" for name in ("plain", "entropy", "mmd", "sparring")),
    DEFAULT_RECIPE,
]
DEFAULT_ENV_STEPS = 50_000_000
CURVE_OVERRIDES = [("logging.evaluation_seconds", 15)]  # for denser learning curves
RESERVED_SECTIONS = {"seed": "Use --seeds.", "stop": "Use --steps or --minutes."}


def compare_recipes(options: argparse.Namespace) -> None:
    """Run `footsies compare` with its parsed command-line `options`."""
    validate_value(Annotated[int, Range(1, 100)], options.seeds, "--seeds")
    validate_value(Annotated[int, Range(0, 100)], options.attempts, "--attempts")
    validate_value(MatchLength, options.games, "--games")
    assignments = [text for text in options.recipes if "=" in text and not isfile(text)]  # noqa: PTH113
    reject_overrides(shared := read_overrides(assignments, options.config), RESERVED_SECTIONS)
    references = [text for text in options.recipes if text not in assignments]
    if not references and (game := resolve_config(shared).game_name) != DEFAULT_GAME:
        raise InputError(
            f"The built-in recipes are for Footsies. For {game}, pass default or YAML files."
        )
    recipes = _read_recipes(references or BUILT_IN_RECIPES)
    if len(recipes) * options.seeds > MAX_TRIALS:
        raise InputError(f"A comparison has at most {MAX_TRIALS:,} runs. Use fewer seeds.")
    recipes = {name: [*CURVE_OVERRIDES, *recipe, *shared] for name, recipe in recipes.items()}
    torch.set_num_threads(1)
    with TrialCache(options.experiment_name) as cache:
        runs = _train_recipes(cache, recipes, options)
        _evaluate_runs(runs, options.games)
        _exploit_runs(cache, runs, options)
        write_report(Comparison(runs, options.games), cache.directory.path / "report")


def _read_recipes(references: Sequence[str]) -> dict[str, Overrides]:
    """Return the overrides by recipe name. A reference is `default`, an experiment or a path."""
    experiments = [path.stem for path in (CONFIG_DIRECTORY / "experiment").glob("*.yaml")]
    recipes: dict[str, Overrides] = {}
    trusted_code: list[plugins.CodeReference] = []
    for reference in references:
        if reference == DEFAULT_RECIPE or reference in experiments:
            name, overrides = reference, [("experiment", reference)] * (reference != DEFAULT_RECIPE)
        elif (path := Path(reference)).is_file():
            # Every run stores a config.yaml, so only its directory's name identifies it.
            name = path.absolute().parent.name if path.stem == "config" else path.stem
            restore_trusted_code(get_results_directory(), path)
            overrides = list(read_config(path).items())
            trusted_code += plugins.TRUSTED_CODE.values()
        else:
            error = make_unknown_name_error("recipe", reference, [DEFAULT_RECIPE, *experiments])
            raise InputError(f"{error} No file has that path either.")
        if name in recipes:
            raise InputError(f"Two recipes are named {name!r}. Rename a file, or omit one.")
        recipes[name] = overrides
    plugins.check_distinct_names(trusted_code)  # a later run's file would replace an earlier one's
    return recipes


def _train_recipes(
    cache: TrialCache, recipes: dict[str, Overrides], options: argparse.Namespace
) -> list[RunResult]:
    games = {cache.validate_trial(TrialSpec(*recipe)).run.game_name for recipe in recipes.items()}
    if len(games) > 1:
        raise InputError(f"The recipes must be for one game, not {' and '.join(sorted(games))}.")
    default_steps = get_env_steps(games.pop(), DEFAULT_ENV_STEPS)
    steps = options.steps or (default_steps if options.minutes is None else None)
    limits = [("stop.env_steps", steps), ("stop.minutes", options.minutes)]
    # Seed-major order, so that an interrupted comparison is complete for its first seeds.
    grid = [(recipe, seed) for seed in range(options.seeds) for recipe in recipes]
    specs = [
        TrialSpec(f"{recipe}, seed {seed}", [*recipes[recipe], *limits, ("seed", seed)])
        for recipe, seed in grid
    ]
    return [
        RunResult(recipe, seed, cache.get_agent(directory), read_learning_curves(directory))
        for (recipe, seed), directory in zip(grid, cache.train(specs), strict=True)
    ]


def _evaluate_runs(runs: Sequence[RunResult], episode_count: int) -> None:
    """Fill in the match results. Only runs with the same contract play each other."""
    print("Playing the agents against the scripted opponents and each other.", flush=True)
    groups = defaultdict(list)
    for run in runs:
        if run.agent.spec.num_teams == 1:
            run.score = play_for_score(run.agent, episode_count, seed=0).mean
        else:
            groups[repr(run.agent.contract), run.agent.game_source].append(run)
    if len(groups) > 1:
        print("The recipes have different rules. Only those with the same rules play each other.")
    with MatchStore.open(get_results_directory(), seed=0) as store:
        for group in groups.values():
            _evaluate_group(group, episode_count, store)


def _evaluate_group(runs: Sequence[RunResult], episode_count: int, store: MatchStore) -> None:
    scripted = scripted_agents(spec := runs[0].agent.spec)
    # Recipes that resolve to the same config share their agents.
    agents = {agent.identity: agent for agent in [*(run.agent for run in runs), *scripted]}
    indices = {identity: index for index, identity in enumerate(agents)}
    run_pairs = [(a, b) for a, b in itertools.permutations(runs, 2) if a.recipe != b.recipe]
    agent_pairs = [(a.agent, b.agent) for a, b in run_pairs]
    agent_pairs += itertools.product((run.agent for run in runs), scripted)
    index_pairs = [(indices[a.identity], indices[b.identity]) for a, b in agent_pairs]
    pairs = sorted({(min(pair), max(pair)) for pair in index_pairs})
    tournament = RoundRobin(list(agents.values()), episode_count, store, pairs)
    for _ in tournament.play_missing_games(seed=0):
        pass
    counts: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(3, int))
    for match in (result.match for result in tournament.get_pair_results()):
        counts[match.a_identity, match.b_identity] += match.tally
        if spec.num_teams == 2:  # with more teams, the reverse order is a separate match
            counts[match.b_identity, match.a_identity] += match.tally[::-1]
    for run, opponent in itertools.product(runs, scripted):
        outcomes = OutcomeCounts(*counts[run.agent.identity, opponent.identity].tolist())
        run.scripted_outcomes[opponent.name] = outcomes
    for a, b in run_pairs:
        outcomes = OutcomeCounts(*counts[a.agent.identity, b.agent.identity].tolist())
        a.cross_play_outcomes[b.recipe, b.seed] = outcomes


def _exploit_runs(
    cache: TrialCache, runs: Sequence[RunResult], options: argparse.Namespace
) -> None:
    """Fill in the best responses, whose settings are independent of the run's recipe."""
    if not options.attempts or runs[0].agent.spec.num_teams == 1:
        return
    plan_arguments = options.attempts, options.response_steps, BEST_RESPONSE_SEED
    response_plans = [BestResponsePlan(run.agent, *plan_arguments, []) for run in runs]
    directories = cache.train(
        [spec for plan in response_plans for spec in plan.create_trial_specs()]
    )
    batches = itertools.batched(directories, options.attempts, strict=True)
    for run, plan, batch in zip(runs, response_plans, batches, strict=True):
        run.responses = plan.evaluate_runs(cache, batch, options.games)
