"""What a built-in tool consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runs.engine.state import Call
from runs.engine.transition import Transition

LONGEST_WAIT_SECONDS = 10 * 365 * 86_400
SOME_TEXT = {"type": "string", "minLength": 1}


@dataclass(frozen=True)
class Builtin:
    name: str
    description: str
    parameters: dict[str, Any]
    call: Callable[[Transition, Call, dict[str, Any]], None]
    """Gives the call its result, or records what it waits on."""
    is_forbidden: Callable[[Transition], bool] = lambda t: False
    """Policy denies every call. The tool is then not offered; if it is called anyway, `call` must deny that."""
    addendum: Callable[[Transition], str] = lambda t: ""
    """Follows the description, also one that the agent has reworded."""

    def is_offered(self, t: Transition) -> bool:
        return not self.is_forbidden(t)


def parameters(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": required | optional, "additionalProperties": False}
    return schema | {"required": list(required)} if required else schema
