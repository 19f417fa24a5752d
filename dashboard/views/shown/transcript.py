"""A stretch of a run's messages, with each call beside its result and what policy said of it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec
from django.db.models import Case, F, Q, QuerySet, TextField, When
from django.db.models.functions import Length

from dashboard.views.shown.payloads import INLINE_BYTES, Payload, Prose, payload, prose, written
from dashboard.views.visit import Visit
from runs import access, history
from runs.models import Event, Run
from runs.outlook import outlooks

_MESSAGES = ("run_started", "llm_response")
_VERDICTS = ("subagent_launch_allowed", "subagent_launch_denied", "subagent_list_allowed", "subagent_list_denied")
_WAITS = ("waiting_for_user", "ask_closed", "waiting_for_timer", "call_deferred", "task_sent", "call_admitted")
_ABOUT_CALLS = Q(type__in=(*_VERDICTS, *_WAITS, "subagent_launched", "call_approved", "tool_call_denied")) | Q(
    type="tool_call", data__contains='"held":true'
)
_DENIALS = {
    "policy": "Denied by {by}",
    "person": "Denied by {by}",
    "expired": "Nobody approved it in time",
    "child_humans": "Needs approval by {by}, and may not ask a person",
}
_GIST_OF_BUILTIN = {"launch_agent": ("Task", "message", "Report"), "ask_human": ("Question", "question", "Answer")}
"""What to call a built-in's input, the argument that holds it, and what to call its result."""
_ENVELOPE = 200
"""Room for the keys around a result's text."""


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


@dataclass(frozen=True)
class Turn:
    sequence: int
    at: datetime
    from_model: bool
    text: Prose
    calls: list[Call] = field(default_factory=list)
    step: int = 0
    cut_short: bool = False


@dataclass(frozen=True)
class Transcript:
    turns: list[Turn]
    earlier: int | None
    """The `through` of the stretch before this one."""
    is_latest: bool

    def call(self, id: str) -> Call | None:
        return next((call for turn in self.turns for call in turn.calls if call.id == id), None)


def read_transcript(visit: Visit, run: Run, size: int, through: int = 0) -> Transcript:
    """The last `size` turns that began at or before the event `through`, or else the run's last."""
    through = min(through or run.last_sequence, run.last_sequence)
    # Events that came after the run's row was read are left for the next reading, so that the page agrees with itself.
    messages = history.list_events(run).filter(type__in=_MESSAGES, sequence__lte=run.last_sequence)
    rows = list(messages.filter(sequence__lte=through).reverse()[:size])[::-1]
    following = messages.filter(sequence__gt=through).values_list("sequence", flat=True).first()
    turns = [_turn(visit, run, row) for row in rows]
    events = history.list_events(run, rows[0].sequence).filter(sequence__lt=following or run.last_sequence + 1)
    calls = {call.id: call for turn in turns for call in turn.calls}
    for type, data in events.filter(_ABOUT_CALLS).values_list("type", "data"):
        facts = msgspec.json.decode(data)
        if call := calls.get(facts["tool_call_id"]):  # A model call's `task_sent` names none.
            _note(visit, call, type, facts)
    _add_results(visit, run, events, {row.turn: turn for row, turn in zip(rows, turns, strict=True) if turn.calls})
    _add_children(visit, list(calls.values()))
    return Transcript(turns, rows[0].sequence - 1 or None, following is None)


def _turn(visit: Visit, run: Run, row: Event) -> Turn:
    message, from_model = history.show_message(row), row.type == "llm_response"
    url = visit.url("event", run.id, row.sequence)
    text = prose(message["content"], f"{url}?part=text", is_markdown=from_model)
    if not from_model:
        return Turn(row.sequence, row.inserted_at, False, text)
    data = msgspec.json.decode(row.data)
    calls = [_call(call, f"{url}?part={call['id']}") for call in message.get("tool_calls", ())]
    return Turn(row.sequence, row.inserted_at, True, text, calls, data["step"], data["finish_reason"] == "length")


def _call(call: dict[str, Any], url: str) -> Call:
    if call["name"] in _GIST_OF_BUILTIN:
        input_label, key, result_label = _GIST_OF_BUILTIN[call["name"]]
        if isinstance(text := call["arguments"].get(key), str):
            return Call(call["id"], call["name"], written(text, url), input_label, result_label)
    return Call(call["id"], call["name"], payload(call["arguments"], url))


def _note(visit: Visit, call: Call, type: str, facts: dict[str, Any]) -> None:
    match type:
        case "subagent_launched":
            call.child_run_id, call.target = facts["child_run_id"], facts["name"]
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


def _add_results(visit: Visit, run: Run, events: QuerySet[Event], turns: dict[int | None, Turn]) -> None:
    """A large result stays in the database. Its place says whose it is, and its last key whether it is an error."""
    results = events.filter(type="tool_result").annotate(size=Length("message"))
    small = Case(When(size__lte=INLINE_BYTES + _ENVELOPE, then=F("message")), output_field=TextField())
    columns = results.annotate(small=small, failed=Q(message__endswith='"is_error":true}'))
    for turn, slot, sequence, size, message, failed in columns.values_list(
        "turn", "slot", "sequence", "size", "small", "failed"
    ):
        assert slot
        call, url = turns[turn].calls[slot - 1], visit.url("event", run.id, sequence, part="text")
        if call.state != "denied":
            call.state = "failed" if failed else "completed"
        if message is None:
            call.result = Payload(url, size)
            continue
        text = msgspec.json.decode(message)["content"]
        if run.state == "cancelled" and text.startswith("Error: cancelled"):
            call.state = "cancelled"
        elif failed and text.startswith(f"Error: {call.name} was skipped, because"):
            call.state = "skipped"
        if call.child_run_id:
            call.result = written(_reported(text), url)
        else:
            call.result = payload(text, url, is_code=call.input.is_code)


def _reported(report: str) -> str:
    fields = msgspec.json.decode(report, type=dict[str, Any])
    return str(fields.get("output", fields.get("error", report)))


def _add_children(visit: Visit, calls: list[Call]) -> None:
    launches = {call.child_run_id: call for call in calls if call.child_run_id}
    children = access.list_runs(visit.tenant).filter(id__in=launches).only("state", "root_run_id")
    for id, outlook in outlooks(visit.tenant.id, list(children)).items():
        launches[id].state = outlook.state
