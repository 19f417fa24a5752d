"""`wait`."""

from typing import Any

from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import WaitingForTimer
from handrail_server.runs.engine.core.state import Call
from handrail_server.runs.engine.core.waits import OnTimer
from handrail_server.runs.engine.tools.base import LONGEST_WAIT_SECONDS, BuiltinTool, parameters


def _wait(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    seconds = float(arguments["seconds"])
    t.record(WaitingForTimer(call.id, seconds, t.world.now + round(seconds * 1000), arguments.get("reason")))


def end_due_waits(t: DecisionContext) -> None:
    for call in t.run.calls:
        if isinstance(call.on, OnTimer) and call.on.until <= t.world.now:
            t.give_result(call, f"Waited {call.arguments['seconds']} seconds.")


WAIT = BuiltinTool(
    name="wait",
    description=(
        "Pause for a number of seconds, then go on. Use it when something outside needs time, or to act later. "
        "Don't use it to wait for a person or a sub-agent: those calls wait by themselves."
    ),
    parameters=parameters(
        {"seconds": {"type": "number", "minimum": 0, "maximum": LONGEST_WAIT_SECONDS}},
        {"reason": {"type": "string", "description": "Shown to the people who watch this run."}},
    ),
    call=_wait,
)
