"""A websocket client for the six tools of an OpenEnv server."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from footsiesgym.errors import ServerError, import_extra
from footsiesgym.tee_arena.tools import Reply

TIMEOUT_SECONDS = 30


class RemoteTools:
    """Implements `Tools` on the server at `url`, such as http://127.0.0.1:8000."""

    def __init__(self, url: str) -> None:
        self._websockets = import_extra("websockets", "Playing on a server", "openenv")
        from websockets.sync.client import connect

        self._url = url.replace("http", "ws", 1).rstrip("/").removesuffix("/ws") + "/ws"
        self._stack = contextlib.ExitStack()
        with self._translate_errors():
            self._socket = self._stack.enter_context(
                connect(self._url, compression=None, proxy=None)
            )

    def reset(self, seed: int | None = None) -> str:
        """Start an episode, and return its status text."""
        self._send_request("reset", {"seed": seed})
        return self.call("get_status", {}).text

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Call the tool `name`. Raise ServerError if the server rejects the call."""
        data = self._send_request(
            "step", {"type": "call_tool", "tool_name": name, "arguments": arguments}
        )
        if error := data["observation"]["error"]:
            raise ServerError(f"{self._url} refused the tool {name}: {error['message']}")
        truncated = data.get("metadata", {}).get("truncated", False)
        text = data["observation"]["result"]["data"]
        return Reply(text, data["reward"] or 0.0, data["done"], truncated)

    def close(self) -> None:
        """Close the connection."""
        self._stack.close()

    def _send_request(self, message_type: str, data: dict[str, Any]) -> Any:
        with self._translate_errors():
            # A server at capacity sends an error and disconnects. That error can still be read.
            with contextlib.suppress(self._websockets.ConnectionClosed):
                self._socket.send(json.dumps({"type": message_type, "data": data}))
            reply = json.loads(self._socket.recv(TIMEOUT_SECONDS))
        if reply["type"] == "error":
            raise self._make_error(reply["data"]["message"])
        return reply["data"]

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, self._websockets.WebSocketException) as error:
            raise self._make_error(str(error)) from None

    def _make_error(self, cause: str) -> ServerError:
        return ServerError(
            f"Cannot play at {self._url}: {cause.rstrip('.')}. It needs `footsies serve tee_arena`."
        )
