"""The settings that choose where Footsies is simulated. None of them changes the rules."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from footsiesgym.errors import InputError
from footsiesgym.footsies.game.ports import EVALUATION_PORTS, TRAINING_PORTS
from footsiesgym.registry import WorkerContext
from footsiesgym.utils.paths import resolve_path
from footsiesgym.utils.sockets import LOOPBACK, Port, is_loopback_host
from footsiesgym.utils.validation import Range


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """The backend and server settings, which docs/servers.md explains."""

    backend: Literal["embedded", "server", "unity"] | None = None
    threads: Annotated[int, Range(1, 1024)] | None = 1  # None is all usable CPUs
    launch_binaries: bool = True
    host: str = "localhost"
    port: Port | None = None
    ports: tuple[Port, ...] | None = None
    evaluation_ports: tuple[Port, ...] | None = None
    evaluation: bool = False
    server_timeout: Annotated[float, Range(0, 86_400, is_low_inclusive=False)] = 30.0
    platform: Literal["linux", "mac"] | None = None  # None is that of the launching machine
    headless: bool = True
    binary_path: str | None = None

    # The keys that the embedded game accepts, although some have no effect there.
    TOLERATED: ClassVar[tuple[str, ...]] = (
        "backend",
        "threads",
        "evaluation",
        "platform",
        "headless",
    )

    def __post_init__(self) -> None:
        if self.is_embedded:
            self._reject_server_settings()
        elif self.threads != 1:
            raise InputError("threads is for the embedded game. With a server, set threads=1.")
        elif self.launch_binaries:
            self._check_launch()
        if self.port is not None and self.ports is not None:
            raise InputError("Set port or ports, not both.")
        for key in ("ports", "evaluation_ports"):
            ports = getattr(self, key)
            if ports is not None and not 0 < len(ports) == len(set(ports)):
                raise InputError(f"{key} must list at least one port, with no duplicates.")
        if self.binary_path is not None:  # runners and servers have other working directories
            object.__setattr__(self, "binary_path", str(resolve_path(self.binary_path)))

    @property
    def is_embedded(self) -> bool:
        """Whether the frames are simulated in this process."""
        return self.backend == "embedded" or (self.backend or self.port or self.ports) is None

    @property
    def needs_local_window(self) -> bool:
        """Whether this process must open a window. The Unity build opens its own."""
        return not self.headless and self.backend != "unity"

    @property
    def address(self) -> str:
        """The host to connect to."""
        return LOOPBACK if self.launch_binaries or self.host == "localhost" else self.host

    def get_candidate_ports(self) -> Sequence[int]:
        """Return the ports that a server may use, in order of preference."""
        if self.port is not None:
            return [self.port]
        if self.evaluation:
            return self.evaluation_ports or self.ports or EVALUATION_PORTS
        return self.ports or TRAINING_PORTS

    def describe_ports(self) -> str:
        """Return the candidate ports as a phrase for an error message."""
        first, *others = ports = self.get_candidate_ports()
        if not others:
            return f"port {first}"
        return f"ports {list(ports) if len(ports) < 9 else f'{first} to {ports[-1]}'}"

    def get_worker_overrides(self, worker: WorkerContext) -> dict[str, Any]:
        """Return these settings for one worker. Workers of the same kind divide its ports."""
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(ServerConfig)}
        if self.needs_local_window:
            raise InputError(
                "Training has no window. Set env.headless=true, and use `footsies play`."
            )
        if self.is_embedded:
            return values
        if self.evaluation:
            raise InputError("A run sets env.evaluation for each of its servers. Omit it.")
        values |= {"backend": self.backend or "server", "evaluation": worker.evaluation}
        if worker.evaluation:
            values["port"] = values["ports"] = None  # those are for training
        ports = ServerConfig(**values).get_candidate_ports()
        key = "evaluation_ports" if worker.evaluation else "ports"
        if len(ports) < worker.count:
            raise InputError(
                f"Too few servers: {worker.count} runners need one each, but env.{key} lists only "
                f"{len(ports)}. List more ports there, or use fewer runners."
            )
        # Runners that launch servers see each other's claims, so all can search every port.
        worker_ports = ports if self.launch_binaries else ports[worker.index :: worker.count]
        return values | {"port": None, key: tuple(worker_ports)}

    def _reject_server_settings(self) -> None:
        fields = (f for f in dataclasses.fields(ServerConfig) if f.name not in self.TOLERATED)
        if changed := {f.name: f.default for f in fields if getattr(self, f.name) != f.default}:
            defaults = ", ".join(f"{key}={json.dumps(value)}" for key, value in changed.items())
            raise InputError(
                f"{next(iter(changed))} has no effect on the embedded game, which has no server. "
                f"Set {defaults}, or else set backend to server or unity."
            )

    def _check_launch(self) -> None:
        if not is_loopback_host(self.host):
            raise InputError(
                f"Servers are launched on this machine, not on {self.host}. To connect to one "
                "that runs there, set launch_binaries=false."
            )
        if self.backend != "unity" and self.binary_path is not None:
            raise InputError("binary_path is for backend=unity.")
