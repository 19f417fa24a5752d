"""`memory_recall` and `memory_write`."""

from typing import Any

from handrail.wire import to_json
from runs.engine.effects import Remember
from runs.engine.state import Call
from runs.engine.tools.builtin import SOME_TEXT, Builtin, parameters
from runs.engine.transition import Transition


def _recall(t: Transition, call: Call, arguments: dict[str, Any]) -> None:
    found = t.world.recall(t.state.agent_id, arguments["query"], int(arguments.get("k", 5)))
    t.give_result(call, to_json(found) if found else "No memory matches.")


def _write(t: Transition, call: Call, arguments: dict[str, Any]) -> None:
    if not t.standing.may_ask_people:
        t.give_error(call, "policy lets no sub-agent here write memories. Tell your parent instead.")
        return
    t.effects.append(Remember(t.state.agent_id, arguments["title"], arguments["body"], arguments.get("tags", [])))
    t.give_result(call, "Remembered.")


RECALL = Builtin(
    name="memory_recall",
    description="Search what you remembered in earlier conversations.",
    parameters=parameters({"query": SOME_TEXT}, {"k": {"type": "integer", "minimum": 1, "maximum": 20}}),
    call=_recall,
    applies=lambda t: t.definition.memory,
)

WRITE = Builtin(
    name="memory_write",
    description="Remember something for later conversations.",
    parameters=parameters({"title": SOME_TEXT, "body": SOME_TEXT}, {"tags": {"type": "array", "items": SOME_TEXT}}),
    call=_write,
    applies=RECALL.applies,
    is_forbidden=lambda t: not t.standing.may_ask_people,
)
