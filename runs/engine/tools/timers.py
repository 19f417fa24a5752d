"""The built-in tool `wait`, which pauses a run for some time."""

from typing import Any

from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import WaitingForTimer
from handrail_server.runs.engine.core.state import Call
from handrail_server.runs.engine.core.waits import OnTimer
from handrail_server.runs.engine.tools.base import MAX_WAIT_SECONDS, BuiltinTool, parameters


def _wait(ctx: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    seconds = float(arguments["seconds"])
    ctx.record(WaitingForTimer(call.id, seconds, ctx.world.now + round(seconds * 1000), arguments.get("reason")))


def end_due_waits(ctx: DecisionContext) -> None:
    for call in ctx.run.calls:
        if isinstance(call.on, OnTimer) and call.on.until <= ctx.world.now:
            ctx.give_result(call, f"Waited {call.arguments['seconds']} seconds.")


WAIT = BuiltinTool(
    name="wait",
    description=(
        "Pause for a number of seconds, then go on. Use it when something outside needs time, or to act later. "
        "Don't use it to wait for a person or a sub-agent: those calls wait by themselves."
    ),
    parameters=parameters(
        {"seconds": {"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS}},
        {"reason": {"type": "string", "description": "Shown to the people who watch this run."}},
    ),
    call=_wait,
)
