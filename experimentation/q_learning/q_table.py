"""The Q-table and its JSON file."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import Annotated, Any

from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.tee_arena.tools import TOOL_NAMES
from footsiesgym.utils.text_files import read_text
from footsiesgym.utils.validation import Range, validate_config

MAX_BYTES = 20_000_000
Count = Annotated[int, Range(0, 2**63)]
Finite = Annotated[float, Range(-sys.float_info.max, sys.float_info.max)]


@dataclasses.dataclass(frozen=True)
class ToolCall:
    """Holds one action of the tabular agent: a tool name and its arguments."""

    tool: str
    args: dict[str, Any] = dataclasses.field(default_factory=dict)


DEFAULT_ACTIONS = (
    *(ToolCall("move", {"direction": direction}) for direction in ("left", "right", "none")),
    ToolCall("jump"),
    *(ToolCall("shoot", {"weapon": weapon}) for weapon in (1, 2)),
    ToolCall("hook"),
)


@dataclasses.dataclass(kw_only=True)
class QTable:
    """Holds the Q-values and training totals. The field names are the file's JSON keys."""

    q_table: dict[str, dict[str, Finite]]  # by state key, then by action index
    actions: tuple[ToolCall, ...] = DEFAULT_ACTIONS
    episodes: Count = 0
    steps: Count = 0
    total_reward: Finite = 0.0
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.actions or all(call.tool == "get_status" for call in self.actions):
            raise InputError("actions must list a tool call other than get_status.")
        for tool in {call.tool for call in self.actions} - set(TOOL_NAMES):
            raise make_unknown_name_error("tool", tool, TOOL_NAMES)
        indices = set(map(str, range(len(self.actions))))
        for key, values in self.q_table.items():
            if unknown := values.keys() - indices:
                raise InputError(
                    f"The state {key!r:.80} has the action {min(unknown)!r:.20}, but the "
                    f"actions are 0 to {len(indices) - 1}."
                )


def read_q_table(path: Path) -> QTable:
    """Read and validate a JSON Q-table. Raise InputError if it is invalid or a pickle."""
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise InputError(f"{path} is a pickle, which can run any code. Use the table's .json file.")
    text = read_text(path, MAX_BYTES, "a Q-table")
    try:
        return validate_config(QTable, json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is corrupt or not a Q-table: {error}") from None
