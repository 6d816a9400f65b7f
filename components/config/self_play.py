"""The configuration of each self-play mode. The files in configs/self_play define the defaults."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from components.config.algorithm import OptimizationConfig, PositiveFraction, Weight
from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.registry import find_game
from footsiesgym.utils.validation import Range

FOCAL_POLICY = "focal_policy"  # the main agent's policy id. Exploiters train alongside it.
MAIN_EXPLOITER, LEAGUE_EXPLOITER = "main_exploiter", "league_exploiter"
SELF = "self"
Probability = Annotated[float, Range(0, 1)]
StepCount = Annotated[int, Range(1, 10**15)]
ExploiterCount = Annotated[int, Range(0, 16)]


@dataclass(frozen=True, kw_only=True)
class MatchmakingConfig:
    """The settings that all self-play modes share.

    Attributes:
        scripted_share: the fraction of the main agent's episodes against scripted opponents.
        scripted: their names, or None for all that are not held out for evaluation.
    """

    name: str
    scripted_share: Probability
    scripted: tuple[str, ...] | None

    @property
    def policy_ids(self) -> tuple[str, ...]:
        """The ids of the trainable policies, with `FOCAL_POLICY` first."""
        return (FOCAL_POLICY,)

    @property
    def external_opponents(self) -> tuple[str, ...]:
        """The references to opponents from outside this run, as written in the config."""
        return ()

    @property
    def has_self_play(self) -> bool:
        """Whether the main agent's live policy can be anyone's opponent."""
        return True

    def get_exploiter_algorithm_config(self, algorithm: OptimizationConfig) -> OptimizationConfig:
        """Return the exploiters' hyperparameters, given the main agent's `algorithm`."""
        return algorithm

    def get_scripted_opponents(self, spec: GameSpec) -> list[str]:
        """Return the scripted training opponents' names. Repeating a name raises its weight."""
        game = find_game(spec.name)
        allowed = [name for name in game.opponents if name not in game.held_out]
        for name in self.scripted or ():
            if name in game.held_out:
                raise InputError(
                    f"{name!r} is held out of training, so that evaluation has an unseen opponent. "
                    f"self_play.scripted accepts: {', '.join(allowed)}."
                )
            if name not in allowed:
                raise make_unknown_name_error("opponent in self_play.scripted", name, allowed)
        if self.scripted_share == 0 or spec.num_teams == 1:
            return []
        return allowed if self.scripted is None else list(self.scripted)

    def check_game(self, spec: GameSpec) -> None:
        """Raise `InputError` if these settings are invalid for the game `spec`."""
        self.get_scripted_opponents(spec)
        if spec.num_teams == 1 and self.name != "latest":
            raise InputError(
                f"{spec.name} has one team, so it has no opponents. Use self_play=latest."
            )


@dataclass(frozen=True, kw_only=True)
class LatestConfig(MatchmakingConfig):
    """Self-play against the latest weights."""

    name: Literal["latest"]


@dataclass(frozen=True, kw_only=True)
class MatchupConfig(MatchmakingConfig):
    """Fixed opponents. `opponents` maps each agent reference, or "self", to its sampling weight."""

    name: Literal["matchups"]
    opponents: dict[str, Annotated[float, Range(0, 1e9, is_low_inclusive=False)]]

    def __post_init__(self) -> None:
        if not self.opponents:
            raise InputError(
                "self_play.opponents must give agents and their weights, such as "
                "'self_play.opponents={self:2,my-run@3:1}'."
            )

    @property
    def external_opponents(self) -> tuple[str, ...]:
        return tuple(name for name in self.opponents if name != SELF)

    @property
    def has_self_play(self) -> bool:
        return SELF in self.opponents


@dataclass(frozen=True, kw_only=True)
class PoolConfig(MatchmakingConfig):
    """The settings of the modes that keep a pool of snapshots.

    Attributes:
        latest_share: the fraction of the non-scripted episodes against the latest weights.
        freeze_steps: the snapshot interval, in env steps.
        pool: references to external opponents that start in the pool.
    """

    latest_share: Probability
    freeze_steps: StepCount
    pool: tuple[str, ...]

    @property
    def external_opponents(self) -> tuple[str, ...]:
        return self.pool

    def check_game(self, spec: GameSpec) -> None:
        super().check_game(spec)
        for name in set(self.pool) & set(find_game(spec.name).held_out):
            raise InputError(f"{name!r} is held out of training. Remove it from self_play.pool.")


@dataclass(frozen=True, kw_only=True)
class HistoryConfig(PoolConfig):
    """Fictitious self-play: opponents are sampled uniformly from the pool."""

    name: Literal["history"]


@dataclass(frozen=True, kw_only=True)
class PriorityConfig(PoolConfig):
    """A pool that is sampled by priority. See `compute_pfsp_weights` for the two fields."""

    weighting: Literal["hard", "even"]
    power: Annotated[float, Range(0, 20)]


@dataclass(frozen=True, kw_only=True)
class PfspConfig(PriorityConfig):
    """Prioritized fictitious self-play."""

    name: Literal["pfsp"]


@dataclass(frozen=True, kw_only=True)
class ExploiterConfig(PriorityConfig):
    """The settings of the modes that train exploiters.

    Attributes:
        exploiter_share: the fraction of all episodes that the exploiters play.
        exploiter_steps: the maximum length of an exploiter generation, in the run's env steps.
    """

    exploiter_share: Annotated[float, Range(0, 0.95, is_low_inclusive=False)]
    exploiter_steps: StepCount


@dataclass(frozen=True, kw_only=True)
class SparringConfig(ExploiterConfig):
    """PFSP with one online exploiter, which plays the main agent's live policy."""

    name: Literal["sparring"]
    exploiter_lr: PositiveFraction
    exploiter_entropy: Weight

    @property
    def policy_ids(self) -> tuple[str, ...]:
        return FOCAL_POLICY, f"{MAIN_EXPLOITER}_1"

    def get_exploiter_algorithm_config(self, algorithm: OptimizationConfig) -> OptimizationConfig:
        """Use constant schedules and no KL penalties: the exploiter tracks a best response."""
        return replace(
            algorithm,
            lr=self.exploiter_lr,
            lr_decay_to=1,
            entropy=self.exploiter_entropy,
            entropy_decay_to=1,
            proximal_kl=0,
            magnet_kl=0,
            magnet_rate=0,
            magnet_period=0,
        )


@dataclass(frozen=True, kw_only=True)
class LeagueConfig(ExploiterConfig):
    """An AlphaStar-style league. A generation ends early at a score of `exploiter_score`."""

    name: Literal["league"]
    main_exploiters: ExploiterCount
    league_exploiters: ExploiterCount
    exploiter_score: Probability

    def __post_init__(self) -> None:
        if not self.main_exploiters + self.league_exploiters:
            raise InputError(
                "self_play.main_exploiters or self_play.league_exploiters must be above 0. To "
                "train without exploiters, use self_play=pfsp."
            )

    @property
    def policy_ids(self) -> tuple[str, ...]:
        counts = {MAIN_EXPLOITER: self.main_exploiters, LEAGUE_EXPLOITER: self.league_exploiters}
        exploiter_ids = (
            f"{role}_{index + 1}" for role, count in counts.items() for index in range(count)
        )
        return FOCAL_POLICY, *exploiter_ids


AnyMatchmakingConfig = (
    LatestConfig | MatchupConfig | HistoryConfig | PfspConfig | SparringConfig | LeagueConfig
)
