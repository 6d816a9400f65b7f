"""Agents: players that have a name, an identity and a contract."""

import contextlib
import copy
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from footsiesgym.batch import GameSpec, Observations, Seed
from footsiesgym.errors import InputError
from footsiesgym.players import Player, count_rows, validate_batch
from footsiesgym.registry import find_game, is_versioned_game, make_opponent
from footsiesgym.utils import plugins
from models.architecture import Architecture
from models.contract import Contract
from models.networks import ActorCritic
from models.policy import PolicyStateStore, sample_actions
from models.recurrent import MODULE_NAMES
from models.tensor_files import compute_digest
from models.tensors import to_tensors


class Agent(Player):
    """A player with a name, a contract (environment signature) and an identity (content hash)."""

    identity: str  # equal for agents with equal policies, whatever their names

    def __init__(self, name: str, spec: GameSpec, seed: Seed) -> None:
        self.name = name
        self.spec = spec
        self.origin: dict[str, Any] = {}
        self.path: Path | None = None  # the file that it was loaded from
        self.contract = Contract.from_spec(spec)
        # A contract names a user's file or a Unity player without its directory, so two different
        # games can have the same contract. These attributes select one.
        self.game_code = plugins.TRUSTED_CODE.get(spec.name)
        self.player_path: str | None = None
        super().__init__(seed)

    @property
    def is_versioned(self) -> bool:
        """Whether `identity` and `contract` determine how it plays, so results can be reused."""
        return False

    @property
    def game_source(self) -> str | None:
        """The reference of its game's code or the path of its Unity player, if it has either."""
        return self.game_code.reference if self.game_code else self.player_path

    def get_server_config(self) -> dict[str, Any]:
        """Return the game settings that select `player_path`, or none to select a player by name.

        Raises:
            ServerError: that player is missing, untrusted or ambiguous.
        """
        if self.game_code or not (self.player_path or self.path):
            return {}
        resolver = find_game(self.spec.name).executable_resolver
        if resolver and resolver.check(self.spec.settings, self.player_path):
            return {"binary_path": self.player_path}
        return {}

    def check_game(self, spec: GameSpec) -> None:
        self.contract.check_compatible(self.name, Contract.from_spec(spec), "the game")

    @abstractmethod
    def fork(self, seed: Seed = None) -> Self:
        """Return another player of this agent, with its own policy state and random stream."""


class ScriptedAgent(Agent):
    """One of a game's scripted opponents."""

    def __init__(self, name: str, spec: GameSpec, seed: Seed = None) -> None:
        self._player = make_opponent(name, spec)
        super().__init__(name, spec, seed)
        version = f"-v{self._player.version}" * (self._player.version > 1)
        self.identity = f"{spec.name}-v{spec.rules_version}/{name}{version}"

    @property
    def is_versioned(self) -> bool:
        return is_versioned_game(self.spec.name)

    def seed(self, seed: Seed) -> None:
        self._player.seed(seed)

    def fork(self, seed: Seed = None) -> Self:
        return type(self)(self.name, self.spec, seed)

    def act(
        self,
        observations: Observations,
        first: np.ndarray,
        mask: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        return self._player.act(observations, first, mask, rows)


def scripted_agents(spec: GameSpec) -> list[ScriptedAgent]:
    """Return an agent for each scripted opponent of a game."""
    return [ScriptedAgent(name, spec) for name in find_game(spec.name).opponents]


class NetworkAgent(Agent):
    """Samples its actions from a frozen network, in fp32 on the CPU.

    Args:
        weights: tensors under their stored names. They are copied.
        origin: its provenance, as JSON values. It is not part of the identity.
    """

    def __init__(
        self,
        name: str,
        spec: GameSpec,
        architecture: Architecture,
        weights: Mapping[str, torch.Tensor],
        origin: Mapping[str, Any],
        seed: Seed = None,
    ) -> None:
        super().__init__(name, spec, seed)
        self.origin = dict(origin)
        self.weights = {
            key: tensor.detach().to("cpu", copy=True) for key, tensor in weights.items()
        }
        # On the meta device a built-in network allocates nothing, whatever size a corrupt file
        # requests. A user's module can hold tensors outside its state_dict, which would stay empty.
        with contextlib.nullcontext() if architecture.is_custom else torch.device("meta"):
            self.network = ActorCritic(architecture, spec)
        self.network_code = plugins.TRUSTED_CODE.get(architecture.name)
        self.network.import_weights(self._cast_weights(), assign=True)
        self.network.eval()
        self._states = PolicyStateStore(self.network)
        self.identity = compute_digest(
            self.weights, network=self.network.architecture, contract=self.contract
        )

    @property
    def is_versioned(self) -> bool:
        return is_versioned_game(self.spec.name) and not self.network.architecture.is_custom

    def _cast_weights(self) -> dict[str, torch.Tensor]:
        """Return `weights` in the network's dtypes. Only floating-point precision is converted."""
        dtypes = {key: tensor.dtype for key, tensor in self.network.state_dict().items()}
        weights = {}
        for key, tensor in self.weights.items():
            expected = dtypes.get(MODULE_NAMES.get(key, key), tensor.dtype)
            if tensor.dtype != expected and not (
                tensor.is_floating_point() and expected.is_floating_point
            ):
                raise InputError(
                    f"The tensor {key} of {self.name} has dtype {tensor.dtype}, but its network "
                    f"needs {expected}. Convert it, or use the original agent file."
                )
            weights[key] = tensor.to(expected)
        return weights

    def fork(self, seed: Seed = None) -> Self:
        player = copy.copy(self)
        player.seed(seed)
        player._states = PolicyStateStore(self.network)
        return player

    def act(
        self,
        observations: Observations,
        first: np.ndarray,
        mask: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        batch_size, factory = count_rows(first), self.network.create_distribution
        rows = np.arange(batch_size) if rows is None else np.asarray(rows, np.int64, order="C")
        if rows.shape != (batch_size,):
            raise InputError(f"rows must have the shape of first, not {rows.shape}.")
        arrays = {
            "obs": validate_batch(observations, self.spec.observation_space, batch_size),
            "episode_starts": np.ascontiguousarray(first, bool),
            "rows": rows,
            "uniforms": self.rng.random((factory.component_count, batch_size), np.float32),
        }
        if mask is not None and not factory.is_continuous:
            arrays["action_mask"] = np.asarray(mask, bool, order="C")
            factory.check_mask(arrays["action_mask"], batch_size)
        inputs = to_tensors(arrays)
        with torch.inference_mode():
            self._states.reserve(int(rows.max(initial=-1)) + 1)
            columns, next_state = sample_actions(
                [(self.network, batch_size)],
                inputs["obs"],
                self._states.read(inputs["rows"], inputs["episode_starts"]),
                inputs["uniforms"],
                inputs.get("action_mask"),
            )
            if not np.isfinite(columns["action_dist_inputs"].numpy()).all():
                raise InputError(
                    f"{self.name} cannot act: the observations hold NaN or huge values."
                )
            self._states.write(inputs["rows"], next_state)
        return factory.clip_actions(columns["actions"].numpy())
