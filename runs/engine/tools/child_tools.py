"""`ask_parent` and `finish`."""

from typing import Any

from handrail.wire import to_json
from handrail_server.runs.engine.core import run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import ParentTimerMoved, WaitingForParent
from handrail_server.runs.engine.core.inputs import ParentAnswered, ParentWaiting
from handrail_server.runs.engine.core.state import Call
from handrail_server.runs.engine.model import turn_end
from handrail_server.runs.engine.tools.base import SOME_TEXT, BuiltinTool, parameters


def _ask(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    rules = t.definition.as_child
    if t.run.asking_parent:
        t.give_error(call, "you can ask one question at a time. Put both into one.")
    elif rules.max_questions is not None and t.run.questions_asked >= rules.max_questions:
        t.give_result(
            call, f"You have no questions left for this task (the limit is {rules.max_questions}); use your judgement."
        )
    else:
        t.record(
            WaitingForParent(call.id, arguments["question"], t.world.now + round(rules.ask_timeout_seconds * 1000))
        )


def take_answer(t: DecisionContext, input: ParentAnswered) -> None:
    if t.run.id == input.run_id and (asking := t.run.asking_parent):
        if input.by:
            t.require_resumable()
        t.give_result(asking[0], input.text)


def move_timer(t: DecisionContext, input: ParentWaiting) -> None:
    if asking := t.run.asking_parent:
        wait = asking[1]
        if input.waiting and wait.until is not None:
            t.record(ParentTimerMoved(None, max(wait.until - t.world.now, 0)))
        elif not input.waiting and wait.until is None:
            t.record(ParentTimerMoved(t.world.now + wait.left_ms, 0))


def give_up_if_due(t: DecisionContext) -> None:
    if (asking := t.run.asking_parent) and asking[1].until is not None and asking[1].until <= t.world.now:
        t.give_result(asking[0], turn_end.NO_ANSWER)


def _finish(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    if call.position or len(t.run.calls) > 1:
        t.give_error(call, "finish must be the only call of its turn. Read the other results, then finish.")
    elif t.run.children:
        busy = ", ".join(map(str, list(t.run.children)[:20]))
        t.give_error(call, f"your own children are still at work ({busy}). Wait for them or cancel them, then finish.")
    elif t.state.has_unread_input:
        t.give_error(call, "something new has come in, which follows. Read it, then finish.")
    else:
        try:
            output = _checked_result(t, arguments["result"])
        except turn_end.WrongOutput as fault:
            t.give_error(call, str(fault))
            turn_end.reject(t, fault)
        else:
            t.give_result(call, "Delivered.")
            run_end.complete(t, output, closes=True)


def _checked_result(t: DecisionContext, result: Any) -> str:
    """A string may be the result written out as JSON, or the result itself."""
    try:
        return turn_end.checked_output(t, result)
    except turn_end.WrongOutput:
        if (checker := t.definition.output_checker) and not checker.faults(result, t.schema_allowance):
            return to_json(result)
        raise


def _is_child(t: DecisionContext) -> bool:
    return t.run.origin.parent_id is not None


def _how_to_end(t: DecisionContext) -> str:
    if t.definition.as_child.completion == "finish":
        return " Only this delivers your result: a plain reply tells your parent nothing."
    return " A plain reply delivers your result too, and lets your parent come back to you."


ASK_PARENT = BuiltinTool(
    name="ask_parent",
    description=(
        "Ask the agent that gave you this task, and wait for its answer. Use it when the task is unclear and a wrong "
        "guess would waste the work. Don't use it for what you can find out or sensibly decide yourself."
    ),
    parameters=parameters({"question": SOME_TEXT}, {}),
    call=_ask,
    applies=lambda t: t.run.origin.parent_answers and t.definition.as_child.can_ask_parent,
)

FINISH = BuiltinTool(
    name="finish",
    description=(
        "Deliver your result to your parent, and end for good. Call it alone, when all of the work is done. Don't use "
        "it to report progress."
    ),
    parameters=parameters(
        {
            "result": {
                "anyOf": [{"type": kind} for kind in ("string", "object", "number", "boolean")]
                + [{"type": "array", "items": {}}]
            }
        },
        {},
    ),
    call=_finish,
    applies=_is_child,
    addendum=_how_to_end,
)
