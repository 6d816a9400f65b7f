"""Rejects messages that would make OpenEnv close a websocket and its session, or return a 500."""

import json
from typing import Any

from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

MAX_MESSAGE_CHARACTERS = MAX_BODY_BYTES = 1_000_000
JSON_RPC_PARSE_ERROR = -32700


class MessageValidationMiddleware:
    """ASGI middleware that passes only valid JSON of limited size and depth to `app`."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            await self._validate_request(scope, receive, send)
            return

        async def receive_validated() -> Any:
            while True:
                event = await receive()
                error = event["type"] == "websocket.receive" and _get_frame_error(event.get("text"))
                if not error:
                    return event
                await send({"type": "websocket.send", "text": _format_error(scope["path"], error)})

        await self._app(scope, receive_validated, send)

    async def _validate_request(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return
        if body and (error := _get_body_error(body)):
            if scope["path"] == "/mcp":
                response = Response(_format_error("/mcp", error), media_type="application/json")
            else:
                response = JSONResponse({"detail": error}, 422)
            await response(scope, receive, send)
            return
        pending_events = [{"type": "http.request", "body": body}]

        async def replay_body() -> Any:
            return pending_events.pop() if pending_events else await receive()

        await self._app(scope, replay_body, send)


def _get_body_error(body: bytes) -> str | None:
    try:
        message = from_json(body, allow_inf_nan=False)
        # Validation errors quote their input as JSON, and 1e999 is parsed as infinity.
        json.dumps(message, allow_nan=False)
    except ValueError as error:
        return f"Invalid JSON: {error}"
    return None


def _get_frame_error(text: str | None) -> str | None:
    if text is None:
        return "Send JSON in a text frame, not a binary one."
    if len(text) > MAX_MESSAGE_CHARACTERS:
        return f"A message may have at most {MAX_MESSAGE_CHARACTERS:,} characters."
    try:
        message = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        return f"Invalid JSON: {error}"
    return None if isinstance(message, dict) else 'Send a JSON object, such as {"type": "state"}.'


def _format_error(path: str, message: str) -> str:
    if path == "/mcp":
        error = {"code": JSON_RPC_PARSE_ERROR, "message": message}
        return json.dumps({"jsonrpc": "2.0", "id": None, "error": error})
    return json.dumps({"type": "error", "data": {"message": message, "code": "INVALID_JSON"}})
