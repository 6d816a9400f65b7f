"""Round robins of a run's snapshots, and training against a pool of them."""

import argparse
import tempfile
from functools import partial

from experimentation.benchmarks.baselines.builders import QUICK_RECIPE, get_timing, open_trainer
from experimentation.benchmarks.interleaving import Builder, run_interleaved_benchmark
from experimentation.benchmarks.timing import Rows, compare_speeds, time_command
from experimentation.config import load_settings

TITLE = "Tournaments and leagues, quick recipe. Each ratio is to the first row of its group"
RATE_COLUMN = "games or steps a second"
PASSIVE_OPPONENTS = ("noop", "back")  # against passive agents, their episodes time out


def measure(options: argparse.Namespace) -> Rows:
    """Train a run with many snapshots, and return rows for round robins and for training."""
    overrides = [QUICK_RECIPE, *["algorithm.games=16"] * options.quick]
    batch, snapshot_count = load_settings(overrides).algorithm, 4 if options.quick else 500
    with tempfile.TemporaryDirectory() as root:
        every_iteration = "logging.snapshot_seconds=0", "logging.final_games=0"
        limit = f"stop.env_steps={snapshot_count * batch.games * batch.steps}"
        time_command(root, "train", "--experiment-name", "run", *every_iteration, limit, *overrides)
        return [
            *_measure_round_robins(root, snapshot_count, options),
            *_measure_training(root, snapshot_count, overrides, options),
        ]


def _measure_round_robins(root: str, snapshot_count: int, options: argparse.Namespace) -> Rows:
    """Time the whole `evaluate` command, including start-up, on one core."""
    cases = [(20, ()), (20, PASSIVE_OPPONENTS), (10, ()), (50, ())]
    cases = [(2, ()), (4, ())] if options.quick else cases
    episodes_per_pair = 2 if options.quick else 200
    rows: Rows = []
    for count, extra in cases:
        agents = f"run@every{snapshot_count // count}", *extra
        seconds = time_command(
            root, "evaluate", *agents, "--games", str(episodes_per_pair), "--fresh"
        )
        episode_count = episodes_per_pair * (count + len(extra)) * (count + len(extra) - 1) // 2
        label = ", ".join([f"{count} snapshots", *extra])
        name = f"{label}: {episode_count:,} games in {seconds:.0f} s"
        rows.append({"case": name, RATE_COLUMN: episode_count / seconds})
    return [row | {"ratio": row[RATE_COLUMN] / rows[0][RATE_COLUMN]} for row in rows]


def _measure_training(
    root: str, snapshot_count: int, overrides: list[str], options: argparse.Namespace
) -> Rows:
    pool = f"self_play.pool=['{root}/run@all']"
    variants = {
        "latest": [],
        "latest, APPO": ["algorithm=appo"],
        "latest, LSTM": ["model=lstm"],
        **{f"{kind}, a new pool": [f"self_play={kind}"] for kind in ("pfsp", "league")},
        **{
            f"{kind}, {snapshot_count} in the pool": [f"self_play={kind}", pool]
            for kind in ("history", "pfsp", "league")
        },
    }
    shared = [*overrides, "resources.runners=0", "resources.device=cpu", "stop.minutes=1000"]
    names = ["latest", list(variants)[-1]] if options.quick else variants
    builders: dict[str, Builder] = {
        name: partial(open_trainer, load_settings([*shared, *variants[name]])) for name in names
    }
    speeds = run_interleaved_benchmark(builders, *get_timing(options))
    return compare_speeds(speeds, "case", RATE_COLUMN)
