"""Saves and loads an agent as one safetensors file."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from footsiesgym.batch import Seed
from footsiesgym.errors import InputError
from models.agent import NetworkAgent
from models.architecture import Architecture
from models.contract import Contract
from models.tensor_files import CorruptFileError, TensorFormat, Tensors, compute_digest


@dataclasses.dataclass(frozen=True, kw_only=True)
class Metadata:
    """The JSON header of an agent file. `identity` is the content hash, `origin` the provenance."""

    identity: str
    network: Architecture
    contract: Contract
    origin: dict[str, Any]


FORMAT = TensorFormat("an agent file", "footsiesgym", Metadata, version=1)
logger = logging.getLogger(__name__)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and value.isprintable()


ORIGIN_VALIDATORS: dict[str, Callable[[Any], bool]] = {
    "run": _is_name,
    "member": _is_name,
    "env_steps": _is_count,
    "seed": _is_count,
    "settings": lambda value: isinstance(value, dict),
    "parent": lambda value: isinstance(value, dict) and _is_name(value.get("name")),
}


def save_agent(agent: NetworkAgent, path: Path) -> None:
    """Write `agent` to `path` atomically."""
    metadata = Metadata(
        identity=agent.identity,
        network=agent.network.architecture,
        contract=agent.contract,
        origin=agent.origin,
    )
    FORMAT.write(path, metadata, agent.weights)


def read_agent_file(path: Path) -> tuple[Metadata, Tensors]:
    """Return the metadata and the weights in `path`, without importing game or network code.

    A malformed field of `origin` is omitted with a warning, since it does not affect play.

    Raises:
        CorruptFileError: the file is unreadable, or its contents do not match its hash.
    """
    metadata, weights = FORMAT.read(path)
    digest = compute_digest(weights, network=metadata.network, contract=metadata.contract)
    if digest != metadata.identity:
        raise CorruptFileError(path, "its contents do not match its hash")
    for key, is_valid in ORIGIN_VALIDATORS.items():
        if (value := metadata.origin.get(key)) is not None and not is_valid(value):
            logger.warning("origin.%s in %s is malformed, and is ignored: %.80a", key, path, value)
            del metadata.origin[key]
    return metadata, weights


def load_agent(path: Path, name: str | None = None, seed: Seed = None) -> NetworkAgent:
    """Load the agent in `path`.

    Args:
        path: an agent file.
        name: the agent's name. The default is the path.
        seed: seeds its action sampling.
    """
    name = name or str(path)
    metadata, weights = read_agent_file(path)
    spec = metadata.contract.get_game_spec(name)
    try:
        agent = NetworkAgent(name, spec, metadata.network, weights, metadata.origin, seed)
    except RuntimeError:
        if metadata.network.is_custom:
            raise InputError(
                f"The weights of {name} do not fit {metadata.network.name}. Use that code as it "
                "was when the agent was trained."
            ) from None
        raise CorruptFileError(path, "its tensors do not fit its network") from None
    agent.path = path
    return agent
