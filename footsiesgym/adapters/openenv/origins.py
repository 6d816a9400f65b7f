"""Rejects requests that a web page makes a browser send, cross-origin or by DNS rebinding."""

from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse

from footsiesgym.utils.sockets import is_loopback_host


class OriginValidationMiddleware:
    """ASGI middleware that checks the Host and Origin of HTTP requests and websocket handshakes.

    Starlette's `CORSMiddleware` would still run a cross-origin POST, and ignores websockets.
    """

    def __init__(self, app: Any, bind_host: str) -> None:
        self._app, self._bind_host = app, bind_host.lower()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or not (error := self._get_error(scope)):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # before the handshake, this is a 403
        else:
            await JSONResponse({"detail": error}, 403)(scope, receive, send)

    def _get_error(self, scope: Any) -> str | None:
        headers, local_address = Headers(scope=scope), scope["server"][0]
        host, origin = headers.get("host"), headers.get("origin")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            return "Cross-origin requests are rejected. Send no Origin header."
        # Other machines may know this one by any name. A browser sends Origin with every POST
        # and websocket handshake, so those are checked on any address.
        if host is None or (origin is None and not is_loopback_host(self._bind_host)):
            return None
        name = _parse_hostname(host)
        if is_loopback_host(name) or name in (self._bind_host, local_address):
            return None
        return f"The Host header does not name this server. Connect to {local_address}."


def _parse_hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
