"""Evaluation on Ray: actors that evaluate during training, and tasks that play tournaments."""

import collections
import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import ray
import torch
from ray.exceptions import RayError

from components.config.run import RunConfig
from components.distributed.worker_imports import WorkerImports
from components.evaluation.evaluator import EvaluationResult, Evaluator
from components.match_scheduler import EnvCache
from components.matches import (
    MatchOutcomes,
    MatchRequest,
    get_game_source_agent,
    play_match_requests,
)
from components.rollout.env_runner_group import raise_application_error
from footsiesgym.registry import WorkerContext
from models.agent import Agent, NetworkAgent

logger = logging.getLogger(__name__)


class EvaluationRunner(Evaluator):
    """An `Evaluator` actor. Each request carries the weights, so a restart loses no state."""

    def __init__(self, imports: WorkerImports, server_config: Mapping[str, Any]) -> None:
        torch.set_num_threads(1)
        imports.install()
        super().__init__(server_config)

    def prepare_for_run(self, run: RunConfig) -> None:
        """Create the environments for the evaluations of `run`."""
        self.prepare_envs(
            run.get_game_spec(), run.logging.evaluation_games or run.logging.final_games
        )


class EvaluationRunners:
    """A pool of `runner_count` evaluation actors, each of which runs one evaluation at a time."""

    def __init__(self, run: RunConfig, runner_count: int, imports: WorkerImports) -> None:
        actor_class = ray.remote(num_cpus=1, max_restarts=-1)(EvaluationRunner)
        contexts = [
            WorkerContext(evaluation=True, index=index, count=runner_count)
            for index in range(runner_count)
        ]
        self._actors = [
            actor_class.remote(imports, run.get_server_config(context)) for context in contexts
        ]
        self._idle_actors: collections.deque[Any] = collections.deque()
        self._pending_calls = collections.deque(
            (actor, actor.prepare_for_run.remote(run)) for actor in self._actors
        )

    @property
    def has_idle_runner(self) -> bool:
        """Whether `submit_evaluation` may be called."""
        return bool(self._idle_actors)

    def submit_evaluation(
        self, agent: NetworkAgent, past_snapshots: Sequence[Agent], game_count: int, seed: int
    ) -> None:
        """Start `Evaluator.evaluate_agent` with these arguments on an idle runner."""
        actor = self._idle_actors.popleft()
        self._pending_calls.append(
            (actor, actor.evaluate_agent.remote(agent, past_snapshots, game_count, seed))
        )

    def poll_result(self) -> EvaluationResult | None:
        """Return the result of the oldest pending evaluation if it is complete, or else None.

        An evaluation whose runner died is dropped.
        """
        if not self._pending_calls or not ray.wait([self._pending_calls[0][1]], timeout=0)[0]:
            return None
        actor, result_ref = self._pending_calls.popleft()
        self._idle_actors.append(actor)
        try:
            return ray.get(result_ref)
        except RayError as error:
            raise_application_error(error)
            logger.warning("An evaluation runner failed. Ray will restart it when possible.")
            return None

    def close(self) -> None:
        """Kill the actors, discarding any pending evaluations."""
        for actor in self._actors:
            ray.kill(actor)


# Small shards balance the load, but each shard ends by waiting for its longest episode.
MAX_GAMES_PER_SHARD = 100_000


def play_match_requests_remotely(
    runner_count: int, requests: Sequence[MatchRequest], seeds: np.random.SeedSequence
) -> Iterator[tuple[int, MatchOutcomes]]:
    """Like `play_match_requests`, on up to `runner_count` CPUs of a running Ray instance.

    Ray retries the tasks of failed workers.
    """
    cumulative_games = np.cumsum([len(request.games) for request in requests])
    shard_count = runner_count * math.ceil(
        cumulative_games[-1] / MAX_GAMES_PER_SHARD / runner_count
    )
    shard_indices = (cumulative_games - 1) * shard_count // cumulative_games[-1]
    pending_shards = [
        np.flatnonzero(shard_indices == shard).tolist() for shard in np.unique(shard_indices)
    ]
    imports = WorkerImports.from_trusted_code(requests[0].a.spec.name)
    # Two agents' network files can have the same name, of which `imports` has only one.
    agents = [agent for request in requests for agent in request[:2]]
    codes = {agent.network_code for agent in agents if isinstance(agent, NetworkAgent)}
    imports = dataclasses.replace(imports, code=(*filter(None, codes), *imports.code))
    server_config = get_game_source_agent(agents).get_server_config()  # trust is the driver's
    task = ray.remote(num_cpus=1)(_play_shard)
    indices_by_stream: dict[Any, list[int]] = {}
    while pending_shards or indices_by_stream:
        while pending_shards and len(indices_by_stream) < runner_count:
            request_indices = pending_shards.pop(0)
            shard = ray.put([requests[index] for index in request_indices])
            stream = task.remote(imports, server_config, [shard], *seeds.spawn(1))
            indices_by_stream[stream] = request_indices
        (stream,), _ = ray.wait(list(indices_by_stream))
        if (result := next(stream, None)) is None:
            del indices_by_stream[stream]
            continue
        index_in_shard, outcomes = ray.get(result)
        yield indices_by_stream[stream][index_in_shard], outcomes


def _play_shard(
    imports: WorkerImports,
    server_config: dict[str, Any],
    shard: list[Any],
    seeds: np.random.SeedSequence,
) -> Iterator[tuple[int, MatchOutcomes]]:
    """`shard` wraps an object reference, since custom code must be imported before unpickling."""
    torch.set_num_threads(1)
    imports.install()
    with contextlib.closing(EnvCache(server_config)) as env_cache:
        yield from play_match_requests(ray.get(shard[0]), seeds, env_cache)
