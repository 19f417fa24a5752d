"""`status`, `wait_agents`, `send`, `answer_agent` and `cancel_agent`: what a conversation can do with its children."""

from typing import Any

from msgspec.structs import replace

from handrail.wire import to_json
from handrail_server.runs.engine.children import launching, reports
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import SendInput
from handrail_server.runs.engine.core.events import SubagentAnswered, WaitingForChildren
from handrail_server.runs.engine.core.inputs import CancelRun, DeliverMessage, ParentAnswered
from handrail_server.runs.engine.core.state import Call, ChildReport
from handrail_server.runs.engine.tools.base import CHILD_ID, LONGEST_WAIT_SECONDS, SOME_TEXT, BuiltinTool, parameters


def _child(t: DecisionContext, call: Call, child_id: int) -> ChildReport | None:
    """None if the call got an error."""
    if (report := reports.find_child(t, child_id)) is None:
        t.give_error(call, reports.NO_SUCH_CHILD.format(child_id))
    return report


def _status(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    if not t.admit_lookup(call, 1 if "child_id" in arguments else 1 + len(t.run.children) // 100):
        return
    if "child_id" not in arguments:
        t.give_result(call, to_json([reports.find_child(t, child_id) for child_id in t.run.children]))
    elif report := _child(t, call, int(arguments["child_id"])):
        own = reports.child_state(t, report.child_id)
        if (run_id := int(arguments.get("run_id", report.run_id))) != report.run_id:
            if (earlier := t.world.outcome_of(report.child_id, run_id)) is None:
                t.give_error(call, f"child {report.child_id} had no run {run_id}.")
                return
            report = replace(earlier, output=earlier.output and t.bounded(earlier.output))
        elif own and own.run and own.run.id == report.run_id:
            ended = t.world.outcome_of(report.child_id, run_id) if report.status in ("completed", "idle") else None
            output = t.bounded(ended.output or "") if ended else None
            report = replace(report, output=output, error=own.run.error, retry_count=own.run.retry_count or None)
        t.give_result(call, to_json(report), cut=False)


def _wait(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    if not t.admit_lookup(call, 1 + len(arguments["child_ids"]) // 20):
        return
    known = tuple(id for id in dict.fromkeys(map(int, arguments["child_ids"])) if reports.find_child(t, id))
    until = t.world.now + round(arguments.get("timeout", 300) * 1000)
    t.record(WaitingForChildren(call.id, known, arguments.get("mode", "all"), until))


def _send(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    to, origin = str(arguments["to"]).strip().removesuffix(".0"), t.run.origin
    if not arguments["message"].strip():
        t.give_error(call, "send did not run: the message is blank.")
    elif to == "parent" and origin.parent_id is not None:
        text = f"Message from your sub-agent {origin.name} (child_id {t.state.id}):\n{arguments['message']}"
        t.effects.append(SendInput(origin.parent_id, DeliverMessage(text, f"child:{t.state.id}")))
        t.give_result(call, "Sent. Your parent reads it before its next step.")
    elif not (to.isascii() and to.isdecimal() and len(to) <= 100):
        t.give_error(call, "`to` must be a child's id" + (", or 'parent'." if origin.parent_id is not None else "."))
    elif report := _child(t, call, int(to)):
        if report.child_id not in t.run.children or t.is_being_cancelled(report.child_id):
            launching.resume(t, call, report.child_id, {"message": arguments["message"], "mode": "background"})
            return
        t.effects.append(
            SendInput(report.child_id, DeliverMessage(f"Message from your parent:\n{arguments['message']}", "parent"))
        )
        unanswered = " It still waits for your answer: use answer_agent." if report.question is not None else ""
        t.give_result(call, f"Sent. It reads this before its next step.{unanswered}")


def _answer(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    if (report := _child(t, call, int(arguments["child_id"]))) is None:
        return
    if report.question is None:
        t.give_error(
            call, f"child {report.child_id} has no open question; it is {report.status}. To tell it more, send."
        )
        return
    if any(unread.run_id == report.run_id for unread in t.state.reports):
        t.give_error(call, f"child {report.child_id} has since asked something else, which follows. Read that first.")
        return
    waits_again = t.run.children[report.child_id].sync
    t.record(SubagentAnswered(report.child_id, report.run_id, call.id if waits_again else None))
    t.effects.append(SendInput(report.child_id, ParentAnswered(report.run_id, arguments["answer"])))
    if not waits_again:
        t.give_result(call, "Answered. It goes on in the background, and will report.")


def _cancel(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    if (report := _child(t, call, int(arguments["child_id"]))) is None:
        return
    if report.child_id in t.run.children:
        force = arguments.get("force", False)
        t.effects.append(
            SendInput(report.child_id, CancelRun(report.run_id, f"its parent, {t.run.origin.name}", force))
        )
        report = replace(report, status="cancelled" if force else "cancelling", question=None)
    else:
        report = replace(report, note="It had already ended.")
    t.give_result(call, to_json(report))


def _has_children(t: DecisionContext) -> bool:
    return t.state.has_children


STATUS = BuiltinTool(
    name="status",
    description=(
        "Show how a child of yours stands, with its whole result once it has one; or, without an id, list those at "
        "work. Don't poll with it: reports reach you by themselves, and wait_agents waits."
    ),
    parameters=parameters(
        {}, {"child_id": CHILD_ID, "run_id": {"type": "integer", "description": "For an earlier run."}}
    ),
    call=_status,
    applies=_has_children,
)

WAIT = BuiltinTool(
    name="wait_agents",
    description=(
        "Wait for children that work in the background, and get their reports. Use it when you can't go on without "
        "them. Don't use it while you have other work. It returns early if a child has a question, and running out of "
        "time cancels nothing."
    ),
    parameters=parameters(
        {"child_ids": {"type": "array", "items": CHILD_ID, "minItems": 1, "maxItems": 1000}},
        {
            "mode": {"type": "string", "enum": ["all", "any"], "description": "`all` unless you say."},
            "timeout": {
                "type": "number",
                "minimum": 0,
                "maximum": LONGEST_WAIT_SECONDS,
                "description": "Seconds: 300.",
            },
        },
    ),
    call=_wait,
    applies=_has_children,
)

SEND = BuiltinTool(
    name="send",
    description=(
        "Send a message to a child of yours, or to your parent if you have one. It is read before their next step, and "
        "a child that had stopped takes it up in the background. It waits for no reply. Don't use it to answer a "
        "question."
    ),
    parameters=parameters(
        {
            "to": {"anyOf": [{"type": "integer"}, {"type": "string"}], "description": 'A child_id, or "parent".'},
            "message": SOME_TEXT,
        },
        {},
    ),
    call=_send,
    applies=lambda t: t.state.has_children or t.run.origin.parent_id is not None,
)

ANSWER = BuiltinTool(
    name="answer_agent",
    description=(
        "Answer the question that a child has asked you. If you had been waiting for that child, this waits for its "
        "report again. If you end your turn without answering, it is told to use its own judgement. Don't use it "
        "for a child that has asked nothing."
    ),
    parameters=parameters({"child_id": CHILD_ID, "answer": SOME_TEXT}, {}),
    call=_answer,
    applies=_has_children,
)

CANCEL = BuiltinTool(
    name="cancel_agent",
    description=(
        "Stop a child whose work you no longer need, and all below it. Its calls under way finish first. Don't use it "
        "to change a child's task: send does that."
    ),
    parameters=parameters(
        {"child_id": CHILD_ID},
        {"force": {"type": "boolean", "description": "Don't wait for them. Their effects are then unknown."}},
    ),
    call=_cancel,
    applies=_has_children,
)
