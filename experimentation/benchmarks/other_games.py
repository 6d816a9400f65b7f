"""The other games through each interface, compared with a plain copy of the observations."""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

import footsiesgym
from experimentation.benchmarks.timing import Rows, allocate_copy_target
from experimentation.q_learning.q_table import DEFAULT_ACTIONS
from footsiesgym.batch import allocate_zeros, map_arrays
from footsiesgym.driver import take_rows
from footsiesgym.polyterra import PolyterraEnv
from footsiesgym.tee_arena.maps import STANDARD_MAP
from footsiesgym.tee_arena.tools import ToolGame

TITLE = "The other games on one core, with observations, masks and resets"
REPEATS, REPEAT_SECONDS = 15, 0.2
TWO_PLAYERS = {"num_players": 2, "map_size": 11}
FOUR_PLAYERS = {"num_players": 4, "loadout": "all"}
GYMNASIUM_IDS = {"crossy_road": "CrossyRoadEnv-v0", "tee_arena": "TeeArena-v0"}
# Yields the seconds of each step, excluding action selection.
StepTimes = Iterator[float]


def measure(options: argparse.Namespace) -> Rows:
    """Return a row for each game, interface, player and env count."""
    crossy, polyterra, tees = "crossy_road", "polyterra", "tee_arena"
    cases: list[tuple[str, str, dict[str, Any], int, Callable[..., StepTimes], str]] = [
        *(("make_batch", crossy, {}, n, _time_batch, "random") for n in (1, 1024, 16_384)),
        ("make_batch", crossy, {}, 1024, _time_batch, "always_up"),
        ("make_batch, a race", crossy, {"num_players": 2}, 1024, _time_batch, "random"),
        ("Gymnasium", crossy, {}, 1, _time_gymnasium, "random"),
        *(("make_batch", polyterra, {}, 128, _time_batch, name) for name in ("random", "greedy")),
        *(
            ("make_batch, 2 on 11×11", polyterra, TWO_PLAYERS, n, _time_batch, "random")
            for n in (1, 128)
        ),
        ("make_batch, 30×30", polyterra, {"map_size": 30}, 128, _time_batch, "random"),
        ("PettingZoo", polyterra, {}, 1, _time_polyterra, "random"),
        *(("make_batch", tees, {}, n, _time_batch, "random") for n in (1, 1024, 16_384)),
        ("make_batch", tees, {}, 1024, _time_batch, "bot"),
        ("make_batch, 4 with all weapons", tees, FOUR_PLAYERS, 1024, _time_batch, "random"),
        (
            "make_batch, a map 9 times as large",
            tees,
            {"map": _tile_map()},
            1024,
            _time_batch,
            "random",
        ),
        ("Gymnasium", tees, {}, 1, _time_gymnasium, "random"),
        ("tools", tees, FOUR_PLAYERS, 1, _time_tools, "random"),
    ]
    return [
        {"interface": f"{game}, {interface}, {player}", "games": env_count}
        | _summarize_times(
            timer(game, env_count, player, config), game, env_count, config, options.quick
        )
        for interface, game, config, env_count, timer, player in cases
    ]


def _summarize_times(
    step_times: StepTimes, game: str, env_count: int, config: Any, is_quick: bool
) -> dict[str, float]:
    """Interleave steps and copies. Use the steps' mean, since late ones in an episode cost more."""
    space = footsiesgym.describe_game(game, **config).observation_space
    source = map_arrays(np.ones_like, allocate_zeros(space, (env_count,)))
    target = map_arrays(allocate_copy_target, source)
    next(step_times)
    steps, copies = [], []
    for _ in range(1 if is_quick else REPEATS):
        deadline = time.perf_counter() + REPEAT_SECONDS * (not is_quick)
        steps.append(next(step_times))
        while time.perf_counter() < deadline:
            steps.append(next(step_times))
        copies += [_time_call(map_arrays, np.copyto, target, source)[1] for _ in range(20)]
    seconds = statistics.fmean(steps)
    return {"steps/s": env_count / seconds, "copies": seconds / statistics.median(copies)}


def _time_call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def _time_batch(name: str, env_count: int, player_name: str, config: dict[str, Any]) -> StepTimes:
    env = footsiesgym.make_batch(name, env_count, 0, **config)
    player, step = footsiesgym.make_opponent(player_name, env.spec, 0), env.reset()
    actions = allocate_zeros(env.spec.action_space, (step.acting.size,))
    while True:
        indices = np.flatnonzero(step.acting)
        mask = None if step.masks is None else take_rows(step.masks, indices)
        episode_starts = np.zeros(len(indices), bool)
        actions[indices] = player.act(take_rows(step.observations, indices), episode_starts, mask)
        step, seconds = _time_call(env.step, actions.reshape(env_count, -1, *actions.shape[1:]))
        yield seconds


def _time_gymnasium(name: str, *_: Any) -> StepTimes:
    env = gymnasium.make(GYMNASIUM_IDS[name])
    env.reset(seed=0)
    env.action_space.seed(0)
    while True:
        (_, _, terminated, truncated, _), seconds = _time_call(env.step, env.action_space.sample())
        yield seconds + (_time_call(env.reset)[1] if terminated or truncated else 0)


def _time_tools(*_: Any) -> StepTimes:
    game, rng = ToolGame(), np.random.default_rng(0)
    while True:
        call = DEFAULT_ACTIONS[rng.integers(len(DEFAULT_ACTIONS))]
        reply, seconds = _time_call(game.call, call.tool, call.args)
        yield seconds + (_time_call(game.reset)[1] if reply.done else 0)


def _tile_map() -> str:
    """Return a map of 3×3 standard maps, with only the outer walls."""
    inner_rows = [f"#{row[1:-1] * 3}#" for row in STANDARD_MAP.splitlines()[1:-1]]
    return "/".join(["#" * len(inner_rows[0]), *inner_rows * 3, "#" * len(inner_rows[0])])


def _time_polyterra(*_: Any) -> StepTimes:
    with contextlib.closing(PolyterraEnv()) as env:
        rng = np.random.default_rng(0)
        env.reset(seed=0)
        while True:
            (observation, _, terminated, truncated, _), seconds = _time_call(env.last)
            if terminated or truncated:
                yield seconds + _time_call(env.reset)[1]
            else:
                action = rng.integers(observation["action_mask"].sum())
                yield seconds + _time_call(env.step, action)[1]
