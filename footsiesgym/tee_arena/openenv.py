"""The Tee arena's six tools as an OpenEnv environment, for its websocket and for MCP."""

from collections.abc import Callable
from functools import partial
from typing import Any

import footsiesgym.adapters.openenv  # noqa: F401 - disables telemetry before openenv loads

# isort: split
from fastmcp import FastMCP
from openenv.core.env_server import (
    CallToolAction,
    CallToolObservation,
    MCPEnvironment,
    Observation,
    State,
    ToolError,
    ToolErrorType,
)

from footsiesgym.adapters.openenv.server import Service, resolve_episode_id
from footsiesgym.errors import InputError
from footsiesgym.tee_arena.config import NAME
from footsiesgym.tee_arena.tools import TOOL_NAMES, ToolGame


class ToolEnvironment(MCPEnvironment):
    """One session. MCP has no reset, so a session starts with an episode already running."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, create_game: Callable[[], ToolGame]) -> None:
        self._game = create_game()
        self._episode_id = resolve_episode_id(None, {})
        super().__init__(FastMCP(NAME, tools=[getattr(self._game, name) for name in TOOL_NAMES]))

    def reset(self, seed: Any = None, episode_id: Any = None, **extras: Any) -> Observation:
        episode_id = resolve_episode_id(episode_id, extras)
        status = self._game.reset(seed)
        self._episode_id = episode_id
        return Observation(reward=0.0, metadata={"status": "ready", "message": status})

    # The inherited `step` and `step_async` call tools via MCP, which is slower and drops rewards.
    def step(self, action: Any, timeout_s: Any = None, **_: Any) -> Any:
        if isinstance(action, CallToolAction):
            return self._call_tool(action)
        return super().step(action)

    async def step_async(self, action: Any, timeout_s: Any = None, **_: Any) -> Any:
        if isinstance(action, CallToolAction):
            return self._call_tool(action)
        return await super().step_async(action)

    @property
    def state(self) -> State:
        return State(episode_id=self._episode_id, step_count=self._game.steps)

    def _step_impl(self, action: Any, timeout_s: Any = None, **_: Any) -> Observation:
        raise InputError("A step's type must be call_tool or list_tools.")

    def _call_tool(self, action: CallToolAction) -> CallToolObservation:
        name = action.tool_name
        try:
            reply = self._game.call(name, action.arguments)
        except InputError as error:
            is_known = name in TOOL_NAMES
            error_type = ToolErrorType.INVALID_ARGS if is_known else ToolErrorType.TOOL_NOT_FOUND
            tool_error = ToolError(error_type=error_type, message=str(error))
            return CallToolObservation(
                tool_name=name, error=tool_error, reward=0.0, done=self._game.done
            )
        result = {
            "content": [{"type": "text", "text": reply.text}],
            "structured_content": {"result": reply.text},
            "data": reply.text,
            "is_error": False,
        }
        return CallToolObservation(
            tool_name=name,
            result=result,
            reward=reply.reward,
            done=reply.done,
            metadata={"truncated": reply.truncated},
        )


def create_tool_service(create_game: Callable[[], ToolGame]) -> Service:
    """Return the service that gives each session its own `ToolGame`."""
    create_env = partial(ToolEnvironment, create_game)
    return Service(
        create_env, CallToolAction, CallToolObservation, reset_observation_type=Observation
    )
