"""The configuration of a training run. The YAML files in `configs` define the defaults."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np

from components.config.algorithm import APPOConfig, OptimizationConfig, PPOConfig
from components.config.self_play import FOCAL_POLICY, AnyMatchmakingConfig
from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.registry import (
    GAMES,
    WorkerContext,
    describe_game,
    find_game,
    get_worker_overrides,
)
from footsiesgym.utils.validation import (
    Range,
    SeedInteger,
    get_setting_rules,
    to_dict,
    validate_config,
)
from models.architecture import ModelConfig
from models.networks import ActorCritic

DEFAULT_MINUTES = 3.0
MUTABLE_SECTIONS = ("stop", "resources", "logging")  # may change when a run is resumed
MAX_BATCH_STEPS = 10_000_000
WorkerCount = Annotated[int, Range(0, 1024)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResourceConfig:
    """The requested processes and devices. `plan_resources` chooses the values that are None."""

    runners: WorkerCount | None
    learners: WorkerCount = 0
    evaluation_runners: WorkerCount = 0
    threads: Annotated[int, Range(1, 1024)] | None
    device: Literal["auto", "cpu", "cuda"]
    address: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class StopConfig:
    """The limits on a run's length. The run ends when it reaches either one."""

    minutes: Annotated[float, Range(0, 10_000_000, is_low_inclusive=False)] | None
    env_steps: Annotated[int, Range(1, 10**15)] | None

    @property
    def time_limit_minutes(self) -> float | None:
        """The effective time limit, or None if only `env_steps` is set.

        The default is not stored in `minutes`, where it would also limit a run that is later
        resumed with `env_steps`.
        """
        return DEFAULT_MINUTES if self.minutes is None and self.env_steps is None else self.minutes

    def __str__(self) -> str:
        limits = [(self.env_steps, "{:,} steps"), (self.time_limit_minutes, "{:g} min")]
        return " or ".join(
            template.format(limit) for limit, template in limits if limit is not None
        )

    def get_progress_fractions(self, env_steps: int, seconds: float) -> list[float]:
        """Return the fraction used of each limit that is set: env steps first, then time.

        Schedules follow the first fraction. The run ends when any of them reaches 1.
        """
        limits = [(env_steps, self.env_steps), (seconds / 60, self.time_limit_minutes)]
        return [used / limit for used, limit in limits if limit is not None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoggingConfig:
    """Checkpoint, snapshot and evaluation intervals, evaluation sizes, and extra loggers."""

    checkpoint_seconds: Annotated[float, Range(0, 1e9)]
    snapshot_seconds: Annotated[float, Range(0, 1e9)]
    evaluation_seconds: Annotated[float, Range(0, 1e9)]
    evaluation_games: Annotated[int, Range(0, 1_000_000)]
    final_games: Annotated[int, Range(0, 1_000_000)]
    wandb: str | None = None  # the W&B project name
    callbacks: tuple[str, ...] = ()  # references to custom callback classes


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The complete, validated configuration of a training run."""

    env: dict[str, Any]  # the game's name and its training settings
    algorithm: PPOConfig | APPOConfig
    model: ModelConfig
    self_play: AnyMatchmakingConfig
    resources: ResourceConfig
    stop: StopConfig
    logging: LoggingConfig
    seed: SeedInteger
    start_from: str | None  # the agent whose weights initialize a new run (warm start)

    def __post_init__(self) -> None:
        game = find_game(self.env.get("name", ""))
        config: Any = validate_config(game.config, self.game_config, "env")
        object.__setattr__(self, "env", {"name": self.game_name, **to_dict(config)})
        self.self_play.check_game(self.get_game_spec())
        env_count, fragment_length = self.algorithm.games, self.algorithm.steps
        if env_count < (self.resources.runners or 0):
            raise InputError(
                f"algorithm.games ({env_count}) must be at least resources.runners "
                f"({self.resources.runners}), since each runner needs at least one game."
            )
        if env_count * fragment_length > MAX_BATCH_STEPS:
            raise InputError(
                f"algorithm.games × algorithm.steps must be at most {MAX_BATCH_STEPS:,}, "
                f"not {env_count * fragment_length:,}."
            )

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Validate the nested mapping `values` and return it as a config."""
        game_keys = {key for game in GAMES.values() for key in get_setting_rules(game.config)}
        for key in values.keys() & game_keys - get_setting_rules(cls).keys():
            raise make_unknown_name_error("key", key, [f"env.{key}"])
        return validate_config(cls, values)

    @property
    def game_name(self) -> str:
        """The value of `env.name`."""
        return self.env["name"]

    @property
    def game_config(self) -> dict[str, Any]:
        """The `env` section without its `name`."""
        return {key: value for key, value in self.env.items() if key != "name"}

    def get_game_spec(self) -> GameSpec:
        """Return the spec of the configured game."""
        return describe_game(self.game_name, **self.game_config)

    def get_algorithm_config(self, policy_id: str) -> OptimizationConfig:
        """Return the hyperparameters of `policy_id`, which may differ for exploiters."""
        is_main = policy_id == FOCAL_POLICY
        return (
            self.algorithm
            if is_main
            else self.self_play.get_exploiter_algorithm_config(self.algorithm)
        )

    def get_server_config(self, worker_context: WorkerContext) -> dict[str, Any]:
        """Return the game settings that select the game server of the given worker."""
        return get_worker_overrides(worker_context, self.game_name, **self.game_config)

    def build_network(self) -> ActorCritic:
        """Return a new network, with initial weights derived from the run's seed."""
        spec = self.get_game_spec()
        seed = int(self.get_seed_sequence("weights").generate_state(1)[0])
        return ActorCritic.create(self.model, spec, seed)

    def get_immutable_settings(self) -> dict[str, Any]:
        """Return the settings that must not change on resume, as JSON values by dotted key."""
        values = {
            key: section for key, section in to_dict(self).items() if key not in MUTABLE_SECTIONS
        }
        return self._remove_server_settings(flatten_config(json.loads(json.dumps(values))))

    def check_immutable_settings(self, stored_settings: Mapping[str, Any]) -> None:
        """Raise `InputError` if `stored_settings` differs from `get_immutable_settings()`."""
        stored = self._remove_server_settings(stored_settings)
        current = self.get_immutable_settings()
        for key in current | dict(stored):
            if stored.get(key) != current.get(key):
                raise make_changed_setting_error(key, stored.get(key), current.get(key))

    def get_seed_sequence(
        self, purpose: str, iteration: int = 0, runner_index: int = 0
    ) -> np.random.SeedSequence:
        """Return an independent seed sequence for each combination of the arguments.

        `purpose` is RNG input, so changing that string changes every seeded result.
        """
        return np.random.SeedSequence(
            self.seed, spawn_key=(iteration, runner_index, *purpose.encode())
        )

    def _remove_server_settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        server_keys = {f"env.{key}" for key in find_game(self.game_name).server_keys}
        return {key: value for key, value in values.items() if key not in server_keys}


def make_changed_setting_error(key: str, stored_value: Any, requested_value: Any) -> InputError:
    """Return the error for an attempt to resume a run with another value of an immutable `key`."""
    return InputError(
        f"This run exists, with {key}={json.dumps(stored_value)}, so it cannot resume with "
        f"{key}={json.dumps(requested_value)}. Only {', '.join(MUTABLE_SECTIONS)} and the "
        "settings of game servers may change. To start a new run, choose another name."
    )


def flatten_config(values: Any, prefix: str = "") -> dict[str, Any]:
    """Flatten the nested mapping `values` into dotted keys that start with `prefix`."""
    flattened: dict[str, Any] = {}
    for key, value in values.items():
        is_section = isinstance(value, dict)
        flattened |= (
            flatten_config(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
        )
    return flattened
