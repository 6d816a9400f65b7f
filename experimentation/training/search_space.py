"""The `tune` section of a config: which settings a sweep varies, and the values for each trial."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

import numpy as np
from ray import tune
from ray.tune.search.variant_generator import generate_variants

from experimentation.parsing.overrides import TUNE_SECTION, Overrides, apply_overrides, get_section
from footsiesgym.errors import InputError
from footsiesgym.utils.validation import Range, SeedInteger, validate_config, validate_value

MAX_TRIALS = 1000
LIST_SAMPLERS: dict[str, Callable[..., Any]] = {"grid": tune.grid_search, "choice": tune.choice}
RANGE_SAMPLERS: dict[str, Callable[..., Any]] = {
    "uniform": tune.uniform,
    "loguniform": tune.loguniform,
    "randint": lambda low, high: tune.randint(low, high + 1),
}
DISTRIBUTIONS = (*LIST_SAMPLERS, *RANGE_SAMPLERS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchSpace:
    """Describes the distribution of each setting that a sweep varies."""

    space: dict[str, Any]  # {dotted key: {kind: values}}
    samples: Annotated[int, Range(1, MAX_TRIALS)] = 1  # for each point of the grid
    seed: SeedInteger = 0  # of the random samples

    @classmethod
    def split_overrides(cls, overrides: Overrides) -> tuple[Self | None, Overrides]:
        """Return the search space in `overrides`, or None, and the remaining overrides."""
        section = [item for item in overrides if get_section(item[0]) == TUNE_SECTION]
        remaining = [item for item in overrides if item not in section]
        if not section:
            return None, remaining
        parsed = validate_config(cls, apply_overrides({}, section)[TUNE_SECTION], TUNE_SECTION)
        return dataclasses.replace(parsed, space=_flatten_space(parsed.space)), remaining

    def sample_trials(self) -> list[dict[str, Any]]:
        """Return each trial's values by dotted key. The result is deterministic given `seed`."""
        domains = {key: _create_domain(key, rule) for key, rule in self.space.items()}
        grid_sizes = [len(rule["grid"]) for rule in self.space.values() if "grid" in rule]
        if not domains:
            raise InputError("tune.space names no setting to vary.")
        if (trial_count := self.samples * math.prod(grid_sizes)) > MAX_TRIALS:
            raise InputError(f"A sweep has at most {MAX_TRIALS:,} trials, not {trial_count:,}.")
        rng = np.random.default_rng(self.seed)
        return [
            {key: self._decode_sample(key, sample) for key, sample in variant.items()}
            for _ in range(self.samples)
            for _, variant in generate_variants(domains, random_state=rng)
        ]

    def _decode_sample(self, key: str, sample: Any) -> Any:
        ((kind, values),) = self.space[key].items()
        return values[sample] if kind in LIST_SAMPLERS else sample


def _flatten_space(space: Any, prefix: str = "") -> dict[str, Any]:
    """Return {dotted key: {kind: values}} for a `space` whose keys are dotted or nested."""
    if not isinstance(space, Mapping):
        raise InputError(
            f"{TUNE_SECTION}.space.{prefix.rstrip('.')} must be one of {', '.join(DISTRIBUTIONS)} "
            "with a list, such as {grid: [1, 2]} or {loguniform: [1.0e-4, 1.0e-2]}."
        )
    if len(space) == 1 and any(isinstance(space.get(kind), list) for kind in DISTRIBUTIONS):
        return {prefix.rstrip("."): dict(space)}
    return {
        key: rule
        for name, subspace in space.items()
        for key, rule in _flatten_space(subspace, f"{prefix}{name}.").items()
    }


def _create_domain(key: str, rule: dict[str, list[Any]]) -> Any:
    ((kind, values),) = rule.items()
    path = f"{TUNE_SECTION}.space.{key}.{kind}"
    if kind in LIST_SAMPLERS:
        if not values:
            raise InputError(f"{path} must list at least one value.")
        # Indices, not values: Tune would execute the text in a value such as {eval: ...}.
        return LIST_SAMPLERS[kind](list(range(len(values))))
    annotation = tuple[int, ...] if kind == "randint" else tuple[float, ...]
    bounds = validate_value(annotation, values, path)
    floor = 0 if kind == "loguniform" else -math.inf
    if len(bounds) != 2 or not floor < bounds[0] <= bounds[1] < math.inf:
        raise InputError(f"{path} must be [low, high]{' above 0' * (floor == 0)}, not {values}.")
    return RANGE_SAMPLERS[kind](*bounds)
