"""The configuration of a network's architecture."""

import dataclasses
from typing import Annotated, Any, Literal

from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.utils.plugins import is_reference
from footsiesgym.utils.validation import Range, optional_field

BUILT_IN_MODELS = ("mlp", "lstm")
PREPROCESSOR_KEYS = ("mirror", "magnify", "pending_actions")
MAX_LAYERS = 16
Precision = Literal["auto", "fp32", "bf16"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """The settings from which a network is rebuilt. The fields are hashed into agent identities."""

    name: str  # one of BUILT_IN_MODELS, or a reference to a custom torch module
    hidden: tuple[Annotated[int, Range(1, 8192)], ...] = optional_field(tuple)
    memory: Annotated[int, Range(0, 4096)] = optional_field(int)  # LSTM units
    scorer: tuple[Annotated[int, Range(1, 8192)], ...] = optional_field(
        tuple
    )  # see `ActionScoringHead`
    conv: tuple[Annotated[int, Range(1, 1024)], ...] = optional_field(tuple)  # see `CNN`
    kwargs: dict[str, Any] = optional_field(dict)  # passed to a custom module
    # Observation preprocessing. Each option applies only to games whose hints support it.
    mirror: bool = optional_field(bool)
    magnify: bool = optional_field(bool)
    pending_actions: bool = optional_field(bool)

    def __post_init__(self) -> None:
        for key in ("scorer", "conv"):
            if len(getattr(self, key)) > MAX_LAYERS:
                raise InputError(f"model.{key} may list at most {MAX_LAYERS} widths.")
        if self.is_custom:
            if self.hidden:
                raise InputError(f"model.hidden has no effect on {self.name}. Use model.kwargs.")
            return
        if self.name not in BUILT_IN_MODELS:
            raise make_unknown_name_error("model", self.name, BUILT_IN_MODELS)
        if not 1 <= len(self.hidden) <= MAX_LAYERS:
            raise InputError(f"model.hidden must list 1 to {MAX_LAYERS} widths, such as [128,128].")
        if (self.name == "lstm") != (self.memory > 0):
            raise InputError("model.memory must be above 0 with model=lstm, and 0 with model=mlp.")
        if self.kwargs:
            raise InputError("model.kwargs requires a custom module: model=file.py:Class.")

    @property
    def is_custom(self) -> bool:
        """Whether `name` refers to a custom torch module."""
        return self.name not in BUILT_IN_MODELS and is_reference(self.name)

    def to_architecture(self) -> Architecture:
        """Return a plain `Architecture`, without subclass fields, which agents do not store."""
        fields = dataclasses.fields(Architecture)
        return Architecture(**{field.name: getattr(self, field.name) for field in fields})


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(Architecture):
    """The `model` section of a run's config: the architecture and the training precision."""

    precision: Precision
