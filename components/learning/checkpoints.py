"""Training checkpoints, stored as tensors and JSON so that they survive a Ray upgrade."""

import contextlib
import dataclasses
import json
import logging
from pathlib import Path
from typing import Any, Self

from components.config.run import RunConfig, StopConfig
from components.config.self_play import FOCAL_POLICY
from components.league.opponent_pool import LeagueState
from components.storage.run_directory import RunDirectory, get_numbered_path, list_file_numbers
from footsiesgym.errors import InputError
from models.agent import Agent, NetworkAgent
from models.tensor_files import CorruptFileError, TensorFormat, Tensors, compute_digest

MAX_CHECKPOINTS = 3
WEIGHTS, OPTIMIZER, MAGNET = "weights/", "optimizer/", "magnet/"
logger = logging.getLogger(__name__)


def get_tensor_prefix(policy_id: str) -> str:
    """Return the prefix of the tensor keys of `policy_id`, which is empty for the main agent."""
    return "" if policy_id == FOCAL_POLICY else f"{policy_id}/"


def get_policy_tensors(tensors: Tensors, policy_id: str) -> Tensors:
    """Return the entries of `tensors` that belong to `policy_id`, without the policy's prefix."""
    prefix = get_tensor_prefix(policy_id)
    policy_prefixes = (prefix + WEIGHTS, prefix + OPTIMIZER, prefix + MAGNET)
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(policy_prefixes)
    }


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingCounters:
    """A run's progress. RNG streams derive from the seed and `iteration`, so none is stored."""

    iteration: int = 0
    env_steps: int = 0
    seconds: float = 0.0
    # The run's original limits. Schedules follow these, so that extending a run never increases its
    # learning rate.
    horizon: StopConfig


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The complete state from which a run resumes."""

    counters: TrainingCounters
    settings: dict[str, Any]  # from `get_immutable_settings`. config.yaml may have been edited.
    # Keyed by `get_tensor_prefix`, then "weights/NAME", "optimizer/FIELD/NAME" or "magnet/NAME".
    tensors: Tensors
    league: LeagueState | None = None

    def compute_sha256(self) -> str:
        """Return the hex digest of the contents."""
        league = {"league": self.league} if self.league else {}
        return compute_digest(
            self.tensors, counters=self.counters, settings=self.settings, **league
        )

    def check_compatible(self, run: RunConfig) -> None:
        """Raise `InputError` if `run` has other immutable settings or weight shapes."""
        run.check_immutable_settings(self.settings)
        expected_shapes = {
            WEIGHTS + name: tensor.shape
            for name, tensor in run.build_network().export_weights().items()
        }
        if expected_shapes != {
            key: tensor.shape for key, tensor in self.tensors.items() if key.startswith(WEIGHTS)
        }:
            raise InputError(
                f"This run's weights do not fit {run.model.name} on {run.game_name}. Use that code "
                "as it was when the run began, or choose another name."
            )

    @classmethod
    def from_agent(cls, agent: Agent, run: RunConfig) -> Self:
        """Return the initial checkpoint of `run`, with `agent`'s weights and no optimizer state.

        Raises:
            InputError: `agent` is scripted, or its architecture differs from `run.model`.
        """
        if not isinstance(agent, NetworkAgent):
            raise InputError(f"start_from requires a trained agent, and {agent.name} is scripted.")
        overrides = [
            f"model={value}"
            if key == "name"
            else f"model.{key}={json.dumps(value, separators=(',', ':'))}"
            for key, value in vars(agent.network.architecture).items()
            # A custom module ignores `conv`, which its stored architecture can still have.
            if value != getattr(run.model, key) and not (key == "conv" and run.model.is_custom)
        ]
        if overrides:
            override_text = " ".join(overrides)
            raise InputError(
                f"{agent.name} has a different architecture from this run. Set {override_text}."
            )
        weights = {WEIGHTS + name: value for name, value in agent.network.export_weights().items()}
        return cls(TrainingCounters(horizon=run.stop), run.get_immutable_settings(), weights)


@dataclasses.dataclass(frozen=True)
class Metadata:
    """The JSON header of a checkpoint file."""

    counters: TrainingCounters
    settings: dict[str, Any]
    sha256: str
    league: LeagueState | None = None


FORMAT = TensorFormat("a checkpoint", "footsiesgym_checkpoint", Metadata, version=1)


def save_checkpoint(run_directory: RunDirectory, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` atomically, then delete those before the last `MAX_CHECKPOINTS` valid."""
    directory = run_directory.checkpoints_directory
    existing_numbers = list_file_numbers(directory)
    metadata = Metadata(
        checkpoint.counters, checkpoint.settings, checkpoint.compute_sha256(), checkpoint.league
    )
    FORMAT.write(
        get_numbered_path(directory, max(existing_numbers, default=0) + 1),
        metadata,
        checkpoint.tensors,
    )
    valid_count = 1
    for path in (get_numbered_path(directory, number) for number in reversed(existing_numbers)):
        if valid_count == MAX_CHECKPOINTS:
            path.unlink()
            continue
        with contextlib.suppress(CorruptFileError):
            _read_checkpoint(path)
            valid_count += 1


def load_latest_checkpoint(run_directory: RunDirectory) -> Checkpoint | None:
    """Return the latest valid checkpoint, or None if the run has not trained yet.

    Raises:
        InputError: the run has agent files but no valid checkpoint.
    """
    for number in reversed(list_file_numbers(run_directory.checkpoints_directory)):
        path = get_numbered_path(run_directory.checkpoints_directory, number)
        try:
            return _read_checkpoint(path)
        except CorruptFileError:
            logger.warning("%s is corrupt, and is skipped.", path)
    if list_file_numbers(run_directory.agents_directory):
        raise InputError(
            f"The run {run_directory.name!r} has no usable checkpoint. To continue from its "
            f"latest agent, train under a new name with start_from={run_directory.name}."
        )
    return None


def _read_checkpoint(path: Path) -> Checkpoint:
    metadata, tensors = FORMAT.read(path)
    # Copied out of the memory-mapped file, which a run deletes or may find truncated later.
    tensors = {key: tensor.clone() for key, tensor in tensors.items()}
    checkpoint = Checkpoint(metadata.counters, metadata.settings, tensors, metadata.league)
    if checkpoint.compute_sha256() != metadata.sha256:
        raise CorruptFileError(path, "its contents do not match its hash")
    return checkpoint
