"""Scaling: each feature at a typical size and at ten times that, with untuned settings."""

import argparse
import contextlib
import io
import itertools
import json
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import footsiesgym
from components.evaluation.match_store import MatchStore
from components.evaluation.metagame import compute_nash_average, find_strongest_cycles
from components.evaluation.tournament import RoundRobin
from components.module_repository import ModuleRepository
from components.ratings import fit_ratings
from experimentation import agents
from experimentation.benchmarks.baselines.builders import QUICK_RECIPE, open_algorithm
from experimentation.benchmarks.timing import (
    Rows,
    compute_median_ratio,
    measure_interleaved,
    time_command,
    wrap_with_count,
)
from experimentation.config import load_settings
from experimentation.interactive.players import PlayerAssignment
from experimentation.interactive.replays import Replay, read_replay
from experimentation.q_learning.q_table import read_q_table
from footsiesgym.screen.live import record_gif
from models.agent import NetworkAgent

TITLE = "Growth: the time of a job ten times as large, as a multiple. Linear scaling gives 10"
FACTOR = 10
TOTAL_SECONDS = 8  # for all repeats together, unless three take longer
Job = Callable[[], Any]
# Takes a size, an empty directory, and a stack for the resources to close afterwards.
JobFactory = Callable[[int, Path, contextlib.ExitStack], Job]


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each feature, with the ratio of its durations at the two sizes."""
    torch.set_num_threads(1)
    step, train = _prepare_step, _prepare_training
    cases: dict[str, tuple[int, JobFactory]] = {
        "Footsies: games": (1500, partial(step, "footsies", {"frame_skip": 2})),
        "Footsies on a server: games": (1500, partial(step, "footsies", {"backend": "server"})),
        "Crossy Road: games": (1500, partial(step, "crossy_road", {"generator": "lookalike"})),
        "Polyterra: games": (50, partial(step, "polyterra", {"num_players": 3, "map_size": 13})),
        "Polyterra: tiles": (90, _prepare_polyterra),
        "Tee arena: games": (700, partial(step, "tee_arena", {"num_players": 3})),
        "Tee arena: tiles": (3000, _prepare_tee),
        "Unity: agents": (70, _prepare_unity),
        "OpenEnv: clients": (6, _prepare_clients),
        "PPO: games": (300, partial(train, "algorithm.games={size}")),
        "APPO: games": (300, partial(train, "algorithm=appo algorithm.games={size}")),
        "LSTM: steps": (24, partial(train, "model=lstm algorithm.steps={size}")),
        "league training: pool": (100, _prepare_pool),
        "round robin: games": (300, lambda size, *_: _prepare_round_robin(4, size)),
        "round robin: pairs": (21, lambda size, *_: _prepare_round_robin(_count_agents(size), 100)),
        "ratings, Nash and cycles: pairs": (5000, _prepare_ratings),
        "exploit: steps": (600_000, _prepare_exploit),
        "recording: seconds": (12, _prepare_recording),
        "reading a replay: inputs": (10_000, _prepare_replay),
        "reading a Q-table: states": (3000, _prepare_q_table),
        "storing snapshots: snapshots": (300, _prepare_storage),
        "agents list: snapshots": (100, _prepare_listing),
    }
    if options.quick:
        name, (size, create_job) = next(iter(cases.items()))
        cases = {name: (size // 100, create_job)}
    return [_measure_scaling(name, *case, options.quick) for name, case in cases.items()]


def _measure_scaling(
    name: str, size: int, create_job: JobFactory, is_quick: bool
) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        jobs = {
            label: wrap_with_count(
                create_job(n, Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
            )
            for label, n in (("typical", size), ("large", FACTOR * size))
        }
        jobs["typical"]()  # load the kernels
        rates = measure_interleaved(jobs, 1, 0.2)  # only a warm-up, unless the job is too slow
        if not is_quick and (repeats := min(int(TOTAL_SECONDS * rates["large"][0]), 15)):
            rates = measure_interleaved(jobs, max(repeats, 3), 0.2)
    return {
        "feature: what grows": name,
        "usual size": size,
        "ms": 1000 / statistics.median(rates["typical"]),
        "multiple": compute_median_ratio(rates["typical"], rates["large"]),
    }


def _prepare_step(name: str, config: dict[str, Any], env_count: int, _: Path, stack: Any) -> Job:
    """Return a job of one step with random actions, which are legal if the game has masks."""
    env = stack.enter_context(footsiesgym.make_batch(name, env_count, 0, **config))
    rng = np.random.default_rng(0)
    step = env.reset()
    player, episode_starts = footsiesgym.make_opponent("random", env.spec, 0), step.acting.ravel()
    samples = [player.act(step.observations, episode_starts) for _ in range(47)]
    actions = itertools.cycle(
        [sample.reshape(env_count, -1, *sample.shape[1:]) for sample in samples]
    )

    def step_env() -> None:
        if step.masks is None:
            env.step(next(actions))
        else:
            env.step((rng.random(step.acting.shape) * step.masks.argmin(axis=2)).astype(int))

    return step_env


def _prepare_polyterra(tile_count: int, directory: Path, stack: Any) -> Job:
    config = {"num_players": 2, "map_size": round(math.sqrt(tile_count))}
    return _prepare_step("polyterra", config, 50, directory, stack)


def _prepare_tee(tile_count: int, directory: Path, stack: Any) -> Job:
    """Return a job of one step on a square map with randomly placed platforms."""
    side, rng = round(math.sqrt(tile_count)), np.random.default_rng(0)
    grid = np.full((side, side), ".")
    for row, column in rng.integers(side, size=(tile_count // 60, 2)):
        grid[row, column : column + 5] = "#"
    grid[-2, [side // 2 - 8, side // 2 + 8]] = "o"
    grid[[0, -1]] = grid[:, [0, -1]] = "#"
    return _prepare_step("tee_arena", {"map": "/".join(map("".join, grid))}, 200, directory, stack)


def _prepare_unity(agent_count: int, _: Path, stack: Any) -> Job:
    scene = {"env_id": "StandInGlide", "player_args": [f"--arenas={agent_count}"]}
    return _prepare_step("unity", scene, 1, _, stack)


def _prepare_clients(count: int, _: Path, stack: Any) -> Job:
    """Return a job of one step for each of `count` clients."""
    # Imported here because OpenEnv is an optional dependency.
    from experimentation.benchmarks.openenv import open_client, open_server

    server = stack.enter_context(open_server("footsies"))
    steps = [stack.enter_context(open_client(server, {"action": 3})).step for _ in range(count)]
    return lambda: [step() for step in steps]


def _prepare_training(overrides: str, size: int, _: Path, stack: Any) -> Job:
    """Return a job of one training iteration."""
    shared = [QUICK_RECIPE, "resources.runners=0", "resources.threads=1", "stop.minutes=1000"]
    shared += "resources.device=cpu", "algorithm.games=300", "model.hidden=[96,96]"
    run = load_settings([*shared, *overrides.format(size=size).split()])
    return stack.enter_context(open_algorithm(run)).train


def _prepare_pool(snapshot_count: int, directory: Path, stack: Any) -> Job:
    _store_snapshots(snapshot_count, directory)
    return _prepare_training(
        f"self_play=league self_play.pool=['{directory}/run@all']", 0, directory, stack
    )


def _prepare_round_robin(agent_count: int, episode_count: int) -> Job:
    players = list(itertools.islice(_generate_champions(), agent_count))

    def play() -> None:
        with MatchStore.open(None, 0) as store:
            list(RoundRobin(players, episode_count, store).play_missing_games(0))

    return play


def _prepare_ratings(pair_count: int, *_: Any) -> Job:
    count, rng = _count_agents(pair_count), np.random.default_rng(0)
    strengths = rng.normal(size=count)
    margins = np.subtract.outer(strengths, strengths) + rng.normal(0, 0.5, (count, count))
    wins = np.triu(rng.binomial(100, 1 / (1 + np.exp(-margins))), 1)
    wins += np.triu(100 - wins, 1).T
    table = np.stack([wins, 0 * wins, wins.T], axis=2)
    return lambda: (
        fit_ratings(table, 0),
        compute_nash_average(table),
        find_strongest_cycles(table),
    )


def _prepare_exploit(steps: int, directory: Path, _: Any) -> Job:
    """Return a job that runs the whole `exploit` command."""
    command = "exploit", "champion@2", f"--steps={steps}", "--attempts=1"
    return lambda: time_command(tempfile.mkdtemp(dir=directory), *command)


def _prepare_recording(seconds: int, *_: Any) -> Job:
    champion = ModuleRepository().get("champion")
    assignment = PlayerAssignment(champion.spec, ["a", "b"], dict.fromkeys((0, 1), champion))

    def record() -> None:
        match = assignment.start({"wins": 9}, {})
        record_gif(
            match, assignment.create_input_source(match, seed=1), overlay=True, seconds=seconds
        )
        assert not match.is_over

    return record


def _prepare_replay(inputs: int, directory: Path, _: Any) -> Job:
    input_runs = tuple(map(tuple, np.random.default_rng(0).integers(1, 8, (inputs, 3)).tolist()))
    match = {"game": "footsies", "rules_version": 1, "settings": {}, "players": ("a", "b")}
    (path := directory / "match.replay").write_bytes(Replay(**match, inputs=input_runs).encode())  # type: ignore[arg-type]
    return partial(read_replay, path)


def _prepare_q_table(state_count: int, directory: Path, _: Any) -> Job:
    values = {str(state): dict.fromkeys("01234", 0.5) for state in range(state_count)}
    (path := directory / "table.json").write_text(json.dumps({"q_table": values}))
    return partial(read_q_table, path)


def _prepare_storage(snapshot_count: int, directory: Path, _: Any) -> Job:
    return lambda: _store_snapshots(snapshot_count, Path(tempfile.mkdtemp(dir=directory)))


def _prepare_listing(snapshot_count: int, directory: Path, _: Any) -> Job:
    def list_agents() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            agents.main(["list", str(directory / "run")])

    _store_snapshots(snapshot_count, directory)
    return list_agents


def _store_snapshots(snapshot_count: int, root: Path) -> None:
    for agent in itertools.islice(_generate_champions(), snapshot_count):
        ModuleRepository(root).add("run", agent)


def _generate_champions() -> Iterator[NetworkAgent]:
    """Yield agents with distinct identities and one policy, so that episode lengths are equal."""
    champion: Any = ModuleRepository().get("champion@1")
    for index in itertools.count():
        weights = champion.weights | {"head.bias": champion.weights["head.bias"] + index / 1000}
        yield NetworkAgent(str(index), champion.spec, champion.network.architecture, weights, {})


def _count_agents(pair_count: int) -> int:
    return round(0.5 + math.sqrt(2 * pair_count + 0.25))
