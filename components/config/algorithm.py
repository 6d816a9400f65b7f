"""PPO and APPO hyperparameters. The files in configs/algorithm define the defaults."""

from dataclasses import dataclass
from typing import Annotated, Literal

from footsiesgym.errors import InputError
from footsiesgym.registry import EnvCount
from footsiesgym.utils.validation import Range, optional_field

DEFAULT_MAGNET_RATE = 0.01
Fraction = Annotated[float, Range(0, 1)]
PositiveFraction = Annotated[float, Range(0, 1, is_low_inclusive=False)]
Weight = Annotated[float, Range(0, 1000)]
ClipThreshold = Annotated[float, Range(0, 1_000_000, is_low_inclusive=False)]


@dataclass(frozen=True, kw_only=True)
class OptimizationConfig:
    """The hyperparameters that PPO and APPO share. Field names are stored config keys.

    In RLlib's terms, `games` is `num_envs`, `steps` is `rollout_fragment_length`, `epochs` is
    `num_epochs`, `minibatch` is `minibatch_size`, `entropy` is `entropy_coeff`, `clip` is
    `clip_param` and `value_weight` is `vf_loss_coeff`.
    """

    name: str
    games: EnvCount
    steps: Annotated[int, Range(1, 100_000)]
    epochs: Annotated[int, Range(1, 1000)]
    minibatch: Annotated[int, Range(2, 100_000_000)]
    lr: PositiveFraction
    lr_decay_to: PositiveFraction
    entropy: Weight
    entropy_decay_to: PositiveFraction
    gamma: Fraction
    gae_lambda: Fraction
    clip: PositiveFraction
    value_weight: Weight
    max_grad_norm: ClipThreshold
    timeout_cost: Annotated[float, Range(0, 1_000_000)]
    step_cost: Weight = optional_field(float)
    proximal_kl: Weight = optional_field(float)
    magnet_kl: Weight = optional_field(float)
    magnet_rate: Fraction | None = optional_field(float)
    magnet_period: Annotated[int, Range(0, 10**9)] = optional_field(int)

    def __post_init__(self) -> None:
        if self.magnet_rate is None:  # so that magnet_kl=0 alone disables a preset's magnet
            object.__setattr__(self, "magnet_rate", DEFAULT_MAGNET_RATE * bool(self.magnet_kl))
        if not self.magnet_kl and (self.magnet_rate or self.magnet_period):
            raise InputError(
                "algorithm.magnet_rate and algorithm.magnet_period require algorithm.magnet_kl "
                "above 0."
            )
        if self.magnet_period and not self.magnet_rate:
            raise InputError("algorithm.magnet_period requires algorithm.magnet_rate above 0.")

    @property
    def is_asynchronous(self) -> bool:
        """Whether sampling runs concurrently with learning, instead of alternating with it."""
        return isinstance(self, APPOConfig)

    def count_minibatches(self, transition_count: int, max_count: int) -> int:
        """Return the minibatches in an epoch, at most `max_count`, of about `minibatch` each."""
        return min(max(1, round(transition_count / self.minibatch)), max_count)


@dataclass(frozen=True, kw_only=True)
class PPOConfig(OptimizationConfig):
    """Synchronous PPO, with generalized advantage estimation."""

    name: Literal["ppo"]


@dataclass(frozen=True, kw_only=True)
class APPOConfig(OptimizationConfig):
    """Asynchronous PPO. `vtrace_rho` and `vtrace_c` clip the V-trace importance weights."""

    name: Literal["appo"]
    vtrace_rho: ClipThreshold
    vtrace_c: ClipThreshold


def compute_linear_schedule(start: float, final_fraction: float, progress: float) -> float:
    """Interpolate from `start` to `start * final_fraction` as `progress` goes from 0 to 1."""
    return start * (1 - (1 - final_fraction) * min(progress, 1))
