"""The OpenEnv client of a Unity scene."""

from typing import Any, Self

from openenv.core.client_types import StepResult
from openenv.core.env_client import EnvClient

from footsiesgym.adapters.openenv.launcher import LocalServer
from footsiesgym.unity.config import NAME
from footsiesgym.unity.environment_config import format_variables, resolve_server_config
from footsiesgym.unity.openenv.messages import UnityAction, UnityObservation, UnityState

# Longer than the server's timeout for a player, so that the client receives the server's error.
MESSAGE_TIMEOUT_SECONDS = 180.0


class UnityEnv(EnvClient):
    """Connects to `footsies serve unity` at `base_url`. `options` are those of `EnvClient`."""

    def __init__(self, base_url: str | None = None, **options: Any) -> None:
        super().__init__(base_url, **{"message_timeout_s": MESSAGE_TIMEOUT_SECONDS} | options)

    @classmethod
    def from_direct(cls, **overrides: Any) -> Self:
        """Start a local server, and return its client. `overrides` are keys of `PlayerConfig`.

        The server stops when the client is closed or this process exits.
        """
        config = resolve_server_config(overrides)
        server = LocalServer([NAME], format_variables(config))
        timeout_seconds = max(MESSAGE_TIMEOUT_SECONDS, 3 * config.timeout)
        return cls(server.url, provider=server, message_timeout_s=timeout_seconds)

    def _step_payload(self, action: UnityAction) -> dict[str, Any]:
        return action.model_dump(exclude_none=True)

    def _parse_result(self, payload: dict[str, Any]) -> StepResult:
        reward, done = payload["reward"], payload["done"]
        observation = UnityObservation(**payload["observation"], reward=reward, done=done)
        return StepResult(observation=observation, reward=reward, done=done)

    def _parse_state(self, payload: dict[str, Any]) -> UnityState:
        return UnityState(**payload)
