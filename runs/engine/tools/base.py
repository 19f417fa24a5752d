"""What a built-in tool consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.state import Call

LONGEST_WAIT_SECONDS = 10 * 365 * 86_400
SOME_TEXT = {"type": "string", "minLength": 1}
LABEL = {"type": "string", "pattern": "^[A-Za-z0-9-]{1,100}$"}
CHILD_ID = {"type": "integer"}
MODE = {
    "type": "string",
    "enum": ["sync", "background", "auto"],
    "description": "`sync`, the default, waits for the report. `background` returns at once, and the report follows.",
}


@dataclass(frozen=True)
class BuiltinTool:
    name: str
    description: str
    parameters: dict[str, Any]
    call: Callable[[DecisionContext, Call, dict[str, Any]], None]
    """Gives the call its result, or records what it waits on."""
    applies: Callable[[DecisionContext], bool] = lambda t: True
    """Whether the run has any use for it. If not, the tool doesn't exist for that run."""
    is_forbidden: Callable[[DecisionContext], bool] = lambda t: False
    """Policy denies every call. The tool is then not offered; if it is called anyway, `call` must deny that."""
    addendum: Callable[[DecisionContext], str] = lambda t: ""
    """Follows the description, also one that the agent has reworded."""

    def is_offered(self, t: DecisionContext) -> bool:
        return self.applies(t) and not self.is_forbidden(t)


def parameters(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": required | optional, "additionalProperties": False}
    return schema | {"required": list(required)} if required else schema
