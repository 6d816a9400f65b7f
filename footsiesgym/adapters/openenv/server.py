"""Runs OpenEnv's server for one type of environment."""

import asyncio
import dataclasses
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from openenv.core.env_server import State
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from footsiesgym.adapters.openenv.origins import OriginValidationMiddleware
from footsiesgym.adapters.openenv.sessions import RequestScopeMiddleware, SessionServer
from footsiesgym.adapters.openenv.validation import MAX_BODY_BYTES, MessageValidationMiddleware
from footsiesgym.errors import InputError
from footsiesgym.utils.sockets import LOOPBACK
from footsiesgym.utils.validation import validate_value

SHUTDOWN_TIMEOUT_SECONDS = 5
HTTP_KEEP_ALIVE_SECONDS = 24 * 60 * 60  # an open connection shows that its client is alive


@dataclasses.dataclass(frozen=True)
class Service:
    """An OpenEnv environment and its message types."""

    create_env: Callable[[], Any]  # called once for each session
    action_type: type
    observation_type: type
    state_type: type = State
    reset_observation_type: type | None = None  # if it differs from `observation_type`


def create_server(service: Service, max_sessions: int, bind_host: str = LOOPBACK) -> uvicorn.Server:
    """Return a warmed-up server. Call its `run` with a list of sockets on `bind_host`."""
    sessions = SessionServer(
        lambda: {connection.client for connection in server.server_state.connections},
        env=service.create_env,
        action_cls=service.action_type,
        observation_cls=service.observation_type,
        max_concurrent_envs=max_sessions,
        state_cls=service.state_type,
        reset_observation_cls=service.reset_observation_type,
    )
    app = FastAPI(title="OpenEnv Environment HTTP API", version="1.0.0")  # OpenEnv's values
    sessions.register_routes(app)
    app.add_exception_handler(InputError, _handle_input_error)
    validated_app = RequestBodyLimitMiddleware(
        MessageValidationMiddleware(RequestScopeMiddleware(app)), MAX_BODY_BYTES
    )
    config = uvicorn.Config(
        OriginValidationMiddleware(validated_app, bind_host),
        log_level="warning",
        proxy_headers=False,  # they would replace the client address that `sessions` compares
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # a client that blocks its event loop is alive, but sends no pong
        timeout_keep_alive=HTTP_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    config.load()  # imports the protocol implementations
    server: Any = uvicorn.Server(config)
    asyncio.run(sessions.warm_up())
    return server


def resolve_episode_id(episode_id: Any, unknown_arguments: Mapping[str, Any]) -> str:
    """Return a reset's `episode_id`, or a new UUID if it has none.

    Raises:
        InputError: there are `unknown_arguments`, which OpenEnv would silently ignore.
    """
    for name in unknown_arguments:
        raise InputError(f"reset has no argument {name!r:.80}. Omit it.")
    return validate_value(str | None, episode_id, "episode_id") or str(uuid.uuid4())


def _handle_input_error(_: Any, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": f"{error} Each HTTP call gets a new env: play over /ws."}, 400)
