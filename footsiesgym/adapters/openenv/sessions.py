"""Frees the sessions of disconnected clients, and keeps those of clients that are only slow.

OpenEnv's own session timeout ends any idle session, even one with an open websocket. Here a client
is alive while a TCP connection that it used is open: its operating system keeps that open however
slow the client is, and closes it when the client crashes.

This is the only module that uses the private parts of OpenEnv's `HTTPEnvServer`.
"""

import asyncio
import contextvars
import dataclasses
import time
from collections.abc import Callable
from typing import Any

from openenv.core.env_server import HTTPEnvServer

IDLE_TIMEOUT_SECONDS = 30.0
REAP_INTERVAL_SECONDS = 5.0

type Address = tuple[str, int]

_request_scope: contextvars.ContextVar[Any] = contextvars.ContextVar("request_scope")


class RequestScopeMiddleware:
    """ASGI middleware that tells `SessionServer` which connection each request came from."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        with _request_scope.set(scope):
            await self._app(scope, receive, send)


@dataclasses.dataclass
class _Client:
    addresses: set[Address] = dataclasses.field(default_factory=set)
    has_used_websocket: bool = False
    last_request_time: float = 0.0


class SessionServer(HTTPEnvServer):
    """An OpenEnv server that frees a session which is idle and has no open connection.

    A client that opens a connection for each request, such as curl, looks the same as a crashed
    one. So a session that never had a websocket is freed only when a new client needs its slot.

    Args:
        get_open_addresses: returns the client address of each open connection.
        options: the arguments of `HTTPEnvServer`.
    """

    def __init__(self, get_open_addresses: Callable[[], set[Address]], **options: Any) -> None:
        super().__init__(**options)
        self._get_open_addresses = get_open_addresses
        self._clients: dict[str, _Client] = {}  # by session id
        self._session_idle_timeout_s = IDLE_TIMEOUT_SECONDS  # makes OpenEnv start the reaper

    async def warm_up(self) -> None:
        """Create and destroy one session. The first imports modules, blocking the event loop."""
        session_id, _ = await super()._create_session()
        await self._destroy_session(session_id)

    async def _create_session(self) -> tuple[str, Any]:
        if self.active_sessions >= self.max_concurrent_envs:
            for session_id in self._find_abandoned_sessions()[:1]:
                await self._destroy_session(session_id)
        session_id, env = await super()._create_session()
        self._clients[session_id] = _Client()
        self._update_session_activity(session_id)
        return session_id, env

    def _update_session_activity(self, session_id: str, increment_step: bool = False) -> None:
        super()._update_session_activity(session_id, increment_step)
        if client := self._clients.get(session_id):
            scope = _request_scope.get()
            client.addresses.add(scope["client"])
            client.has_used_websocket |= scope["type"] == "websocket"
            client.last_request_time = time.monotonic()

    async def _reap_idle_sessions(self) -> None:
        while True:
            await asyncio.sleep(REAP_INTERVAL_SECONDS)
            # Searched again after each await, during which a client may have reconnected.
            while session_ids := self._find_abandoned_sessions(websocket_only=True):
                await self._destroy_session(session_ids[0])

    def _find_abandoned_sessions(self, websocket_only: bool = False) -> list[str]:
        """Return the ids of the idle sessions with no open connection, the longest idle first."""
        open_addresses, now = self._get_open_addresses(), time.monotonic()
        self._clients = {key: self._clients[key] for key in self._clients.keys() & self._sessions}
        abandoned = []
        for session_id, client in self._clients.items():
            client.addresses &= open_addresses
            is_idle = not client.addresses and now - client.last_request_time > IDLE_TIMEOUT_SECONDS
            if is_idle and (client.has_used_websocket or not websocket_only):
                abandoned.append((client.last_request_time, session_id))
        return [session_id for _, session_id in sorted(abandoned)]
