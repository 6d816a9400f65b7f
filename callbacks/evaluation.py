"""Evaluates and rates the latest weights periodically and at the end of a run."""

import dataclasses
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from callbacks.timer import IntervalTimer
from components.config.run import RunConfig
from components.evaluation.elo_tracker import EloTracker
from components.evaluation.evaluator import EvaluationResult, Evaluator
from components.evaluation.remote import EvaluationRunners
from components.league.snapshot_store import SnapshotReference
from footsiesgym.registry import WorkerContext
from models.agent import scripted_agents


class EvaluationCallback(RLlibCallback):
    """Sets result["evaluation"] to an `EvaluationResult` whenever an evaluation completes.

    With evaluation runners, that is some iterations after the weights were saved. The final
    evaluation always runs in the driver, since training has ended and a runner may be down.
    """

    def __init__(self, run: RunConfig) -> None:
        self._run = run
        self._timer = IntervalTimer(run.logging.evaluation_seconds)
        self._runners: EvaluationRunners | None = None
        self._evaluated_snapshots: dict[str, SnapshotReference] = {}  # by identity
        self._evaluator = Evaluator(run.get_server_config(WorkerContext(evaluation=True)))

    def on_algorithm_init(self, *, algorithm: Any, **kwargs: Any) -> None:
        run, logging_config = self._run, self._run.logging
        self._elo_tracker = EloTracker(
            algorithm.snapshot_store, scripted_agents(run.get_game_spec())
        )
        if runner_count := algorithm.plan.evaluation_runners:
            self._runners = EvaluationRunners(run, runner_count, algorithm.config.imports)
        else:
            self._evaluator.prepare_envs(
                run.get_game_spec(), logging_config.evaluation_games or logging_config.final_games
            )

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        logging_config = self._run.logging
        game_count = (
            logging_config.final_games if result["done"] else logging_config.evaluation_games
        )
        if result["done"]:
            self._stop_runners()  # releases their game servers
        runners = self._runners
        if runners is not None and (completed := runners.poll_result()):
            result["evaluation"] = self._add_rating(completed)
        if (
            not game_count
            or (runners and not runners.has_idle_runner)
            or not self._timer.is_due(result)
        ):
            return
        snapshot = algorithm.league.store_snapshot()  # keeps the evaluated weights loadable
        self._evaluated_snapshots[snapshot.identity] = snapshot
        agent = algorithm.snapshot(snapshot.name)
        past_snapshots = self._elo_tracker.load_past_snapshots()
        seed = algorithm.get_evaluation_seed()
        if runners is None:
            result["evaluation"] = self._add_rating(
                self._evaluator.evaluate_agent(agent, past_snapshots, game_count, seed)
            )
        else:
            runners.submit_evaluation(agent, past_snapshots, game_count, seed)

    def close(self) -> None:
        """Stop the evaluation runners and close the evaluator's environments."""
        self._stop_runners()
        self._evaluator.close()

    def _add_rating(self, evaluation: EvaluationResult) -> EvaluationResult:
        if evaluation.score is not None:  # a single-team game has no ratings
            return evaluation
        snapshot, results = self._evaluated_snapshots[evaluation.identity], evaluation.rated_games
        rated = self._elo_tracker.rate_agent(snapshot, evaluation.env_steps, results)
        rating, anchor = rated or (None, None)
        return dataclasses.replace(evaluation, rating=rating, anchor=anchor)

    def _stop_runners(self) -> None:
        if self._runners is not None:
            self._runners.close()
            self._runners = None
