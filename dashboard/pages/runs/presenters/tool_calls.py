"""A model's calls, each with its result and what policy said of it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from django.db.models import Case, F, Q, QuerySet, TextField, When
from django.db.models.functions import Length

from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.payloads import INLINE_BYTES, Payload, markdown_payload, payload
from handrail_server.dashboard.pages.runs.presenters.children import (
    ChildLink,
    ReportCards,
    launch_result,
    reports_in_result,
)
from handrail_server.runs import event_log
from handrail_server.runs.models import Event, Run
from handrail_server.runs.queries import access
from handrail_server.runs.queries.status import statuses_of


class _Gist(NamedTuple):
    """What to call a built-in's input, the argument that holds it, and what to call its result."""

    input_label: str
    key: str
    result_label: str
    icon: str


_GISTS = {
    "launch_agent": _Gist("Task", "message", "Report", "branch"),
    "delegate": _Gist("Task", "message", "Report", "branch"),
    "ask_human": _Gist("Question", "question", "Answer", "message"),
    "ask_parent": _Gist("Question", "question", "Answer", "message"),
    "answer_agent": _Gist("Answer", "answer", "Result", "message"),
    "send": _Gist("Message", "message", "Receipt", "message"),
    "wait_agents": _Gist("Waits for", "child_ids", "Reports", "clock"),
    "cancel_agent": _Gist("Request", "child_id", "Result", "stopped"),
    "finish": _Gist("Result", "result", "Receipt", "check"),
}
_NAMING_CHILDREN = {"send": "to", "answer_agent": "child_id", "cancel_agent": "child_id", "wait_agents": "child_ids"}
_RETURNING_REPORTS = ("wait_agents", "answer_agent", "cancel_agent", "status")
_MOST_NAMED = 5
_VERDICTS = ("subagent_launch_allowed", "subagent_launch_denied", "subagent_list_allowed", "subagent_list_denied")
_WAITS = ("waiting_for_user", "ask_closed", "waiting_for_timer", "call_deferred", "task_sent", "call_admitted")
_FAMILY = ("subagent_launched", "subagent_answered", "waiting_for_children", "waiting_for_parent")
_ABOUT_CALLS = Q(type__in=(*_VERDICTS, *_WAITS, *_FAMILY, "call_approved", "tool_call_denied")) | Q(
    type="tool_call", data__contains='"held":true'
)
_DENIALS = {
    "policy": "Denied by {by}",
    "person": "Denied by {by}",
    "expired": "Nobody approved it in time",
    "child_humans": "Needs approval by {by}, and may not ask a person",
}
_ENVELOPE = 200
"""Room for the keys around a result's text."""
_REPORTS_BYTES = 64 * 1024
"""A wait returns many reports at once, so it is read even when another result would be too large."""


@dataclass
class Call:
    id: str
    name: str
    input: Payload
    input_label: str = "Arguments"
    result_label: str = "Result"
    result: Payload | None = None
    state: str = "running"
    verdict: str = ""
    denial: str = ""
    target: str = ""
    child_run_id: int | None = None
    ask_id: int | None = None
    decided_by: str | None = None
    ruling: str = ""
    """What a rule or an approver made of it."""
    icon: str = "tool"
    child_ids: list[int] = field(default_factory=list)
    """The first few children that its arguments name."""
    children: list[ChildLink] = field(default_factory=list)
    reports: ReportCards | None = None


ByPlace = dict[tuple[int | None, int], Call]
"""By the turn and slot of their results."""


def show_call(call: dict[str, Any], url: str) -> Call:
    """The arguments are as the model wrote them, and may fit no schema."""
    name, arguments = call["name"], call["arguments"]
    shown = Call(call["id"], name, payload(arguments, url))
    if (gist := _GISTS.get(name)) is None:
        return shown
    shown.icon = gist.icon
    if (text := _input_in_words(name, arguments.get(gist.key), arguments)) is not None:
        shown.input, shown.input_label, shown.result_label = (
            markdown_payload(text, url),
            gist.input_label,
            gist.result_label,
        )
    elif name == "finish" and "result" in arguments:
        shown.input, shown.input_label = payload(arguments["result"], url), gist.input_label
        shown.result_label = gist.result_label
    if name in _NAMING_CHILDREN:
        named = arguments.get(_NAMING_CHILDREN[name])
        shown.target = "to its parent" if named == "parent" else ""
        ids = named[:_MOST_NAMED] if isinstance(named, list) else [named]
        shown.child_ids = [id for each in ids if (id := number_or_zero(str(each).strip().removesuffix(".0")))]
    return shown


def _input_in_words(name: str, value: Any, arguments: dict[str, Any]) -> str | None:
    if name == "wait_agents":
        if not isinstance(value, list):
            return None
        which = "Any" if arguments.get("mode") == "any" else "All"
        whom = "One child" if len(value) == 1 else f"{which} of {len(value)} children"
        return (
            f"{whom}, for up to {timeout:,} s" if isinstance(timeout := arguments.get("timeout"), int | float) else whom
        )
    if name == "cancel_agent" and value is not None:
        return "Stop now" if arguments.get("force") is True else "Stop once the calls that are out come back"
    return value if isinstance(value, str) else None


def add_outcomes(visit: Visit, run: Run, events: QuerySet[Event], by_place: ByPlace) -> None:
    """Fill in what `events`, which are all those of these turns, say became of the calls."""
    calls = {call.id: call for call in by_place.values()}
    for waiting in calls.values() if run.held_for else ():  # Under a usage limit, none that is open has begun.
        waiting.state = "held"
    for type, data in events.filter(_ABOUT_CALLS).values_list("type", "data"):
        facts = event_log.data_with_defaults(type, data)
        # A model call's `task_sent` names no call, nor does an answer that waits for nothing.
        if call := calls.get(facts.get("tool_call_id") or facts.get("waits_again") or ""):
            _note(visit, call, type, facts)
    _add_results(visit, run, events, by_place)
    _add_children(visit, list(calls.values()))


def _note(visit: Visit, call: Call, type: str, facts: dict[str, Any]) -> None:
    match type:
        case "subagent_launched":
            call.child_run_id, call.target = facts["child_run_id"], facts["name"]
            if facts["mode"] == "background":
                call.result_label = "Receipt"
        case "waiting_for_children" | "subagent_answered":
            call.state = "awaiting_children"
        case "waiting_for_parent":
            call.state = "awaiting_parent"
        case "waiting_for_user":
            call.ask_id, call.state = facts["ask_id"], "waiting"
        case "ask_closed":
            call.decided_by, call.state = facts["by"], "running"
        case "waiting_for_timer":
            call.state = "sleeping"
        case "tool_call":
            call.state = "queued"
        case "task_sent" | "call_admitted":
            call.state = "running"
        case "call_deferred":
            call.state = "deferred"
        case "call_approved":
            edited = facts["arguments"] is not None
            call.ruling = f"{'Edited and approved' if edited else 'Approved'} by {facts['approval']['by']}"
            call.decided_by = None
            if edited:
                call.input = payload(facts["arguments"], visit.url("ask-text", call.ask_id, part="edit"))
                call.input_label = "Arguments, as edited"
        case "tool_call_denied":
            call.ruling = _DENIALS.get(facts["reason"], "Denied").format(by=facts["by"])
            call.decided_by, call.state = None, "denied"
        case _:
            call.verdict, call.denial = type.rpartition("_")[2], facts.get("reason", "")
            call.target = facts.get("target_agent_name", "")


def _add_results(visit: Visit, run: Run, events: QuerySet[Event], by_place: ByPlace) -> None:
    """A large result stays in the database. Its place says whose it is, and its last key whether it is an error."""
    results = events.filter(type="tool_result").annotate(size=Length("message"))
    small = Case(When(size__lte=INLINE_BYTES + _ENVELOPE, then=F("message")), output_field=TextField())
    columns = results.annotate(small=small, failed=Q(message__endswith='"is_error":true}'))
    for turn, slot, sequence, size, message, failed in columns.values_list(
        "turn", "slot", "sequence", "size", "small", "failed"
    ):
        if (call := by_place.get((turn, slot or 0))) is None:
            continue
        url = visit.url("event", run.id, sequence, part="text")
        if call.state != "denied":
            call.state = "failed" if failed else "completed"
        if message is None and call.name == "wait_agents" and size <= _REPORTS_BYTES:
            message = events.values_list("message", flat=True).get(sequence=sequence)
        if message is None:
            call.result = Payload(url, size)
            continue
        text = msgspec.json.decode(message)["content"]
        if run.state == "cancelled" and text.startswith("Error: cancelled"):
            call.state = "cancelled"
        elif failed and text.startswith(f"Error: {call.name} was skipped, because"):
            call.state = "skipped"
        if call.child_run_id:
            call.result = markdown_payload(launch_result(text, call.child_run_id), url)
        else:
            call.result = payload(text, url, is_code=call.input.is_code)
            call.reports = reports_in_result(text, url) if call.name in _RETURNING_REPORTS else None


def _add_children(visit: Visit, calls: list[Call]) -> None:
    launches = {call.child_run_id: call for call in calls if call.child_run_id}
    children = access.list_runs(visit.tenant).filter(id__in=launches).only("state", "root_run_id")
    for id, outlook in statuses_of(visit.tenant.id, list(children)).items():
        launches[id].state = outlook.state
