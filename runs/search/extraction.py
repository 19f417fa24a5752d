"""Reads a run's new events, and works out its terms and the state of its tool calls. It uses no database.

Events are read as plain JSON, which is several times as fast as building the engine's types.
"""

from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple

from handrail.text import clean_text
from handrail_server.runs.engine.core.run_end import MAY_HAVE_RUN, NEVER_RAN
from handrail_server.runs.search import terms
from handrail_server.runs.search.models import Outcome, ToolCall

_TEXT_FIELDS = {
    "ask_closed": ("by",),
    "approval_demanded": ("reason",),
    "call_approved": ("note",),
    "call_partly_approved": ("note",),
    "model_failed": ("error",),
    "output_rejected": ("error",),
    "retry": ("error",),
    "run_cancelled": ("error",),
    "run_completed": ("output",),
    "run_failed": ("error",),
    "subagent_launch_denied": ("reason",),
    "subagent_list_denied": ("reason",),
    "task_lost": ("error",),
    "tool_call_denied": ("by",),
    "tool_duplicate": ("content",),
    "waiting_for_user": ("question", "reason"),
}
"""By type of event, the fields that are searched beside its message."""


class StoredEvent(NamedTuple):
    run_id: int
    sequence: int
    type: str
    at: datetime
    data: dict[str, Any]
    message: dict[str, Any] | None


class RunExtract:
    """What some consecutive events of one run add to the index."""

    def __init__(self, run_id: int, tenant_id: int, agent_id: int, user: str | None, sequence: int) -> None:
        self.run_id, self.tenant_id = run_id, tenant_id
        self.sequence = sequence
        """The last event that has been read."""
        self.calls: dict[str, ToolCall] = {}
        """By `tool_call_id`: the new calls, and the stored ones that the events mention."""
        self.new_calls: list[ToolCall] = []
        """Until it is stored, a new call has the id of its millisecond, which other calls may share."""
        self.terms: defaultdict[str | None, set[str]] = defaultdict(set)
        """By `tool_call_id`. The terms that belong to no call are under None."""
        self._agent_id, self._user = agent_id, user

    def read(self, event: StoredEvent) -> None:
        call = self.calls.get(event.data.get("tool_call_id") or "")
        found = self.terms[call.tool_call_id if call else None]
        for field in _TEXT_FIELDS.get(event.type, ()):
            found |= terms.of_text(event.data.get(field) or "")
        if event.type == "run_started":
            found.add(terms.for_model(event.data["origin"]["model"]).text)
        elif fallback := event.data.get("fallback"):
            found.add(terms.for_model(fallback["model"]).text)
        for part in event.data.get("by_model", ()):
            found.add(terms.for_model(part["model"]).text)
        for file in (event.message or event.data).get("files", ()):
            found |= terms.of_text(file["name"])
        if message := event.message:
            found |= terms.of_text(message["content"])
            for made in message.get("tool_calls", ()):
                if event.type in ("llm_response", "call_requested"):
                    self._add_call(event, made)
                else:  # A fork's copy of a call, which this run did not make.
                    found |= terms.of_text(made["name"]) | terms.of_json(made["arguments"])
        if call:
            _update(call, event)
            if call.edit_sequence == event.sequence:
                found |= terms.of_json(event.data["arguments"], "argument")

    def _add_call(self, event: StoredEvent, made: dict[str, Any]) -> None:
        call = self.calls[made["id"]] = ToolCall(
            id=ToolCall.id_at(event.at) // 1000 * 1000,
            tenant_id=self.tenant_id,
            run_id=self.run_id,
            agent_id=self._agent_id,
            sequence=event.sequence,
            tool_call_id=made["id"],
            tool=clean_text(made["name"][:200]),
            user=self._user,
            outcome="waiting",
        )
        self.new_calls.append(call)
        self.terms[made["id"]] |= terms.of_text(made["name"]) | terms.of_json(made["arguments"], "argument")


def _update(call: ToolCall, event: StoredEvent) -> None:
    data = event.data
    match event.type:
        case "tool_call" if not data.get("sent"):
            pass
        case "call_admitted" if data.get("for_caller"):
            call.verdict = call.verdict or "allow"
        case "tool_call" | "task_sent" | "call_admitted" | "call_released":
            call.verdict, call.outcome = call.verdict or "allow", "running"
        case "approval_demanded":
            call.outcome = "waiting"
        case "waiting_for_user" if data["kind"] == "approval":
            call.verdict = "ask"
        case "call_approved" | "call_partly_approved":
            if not data.get("rerun"):
                call.approvers = [each["by"] for each in data.get("approvals") or [data["approval"]]]
            if data.get("arguments") is not None:
                call.edit_sequence = event.sequence
        case "tool_call_denied" | "subagent_launch_denied" | "subagent_list_denied":
            call.verdict = "ask" if data["reason"] in ("person", "expired") else "deny"
            call.denied_by = data.get("by")
            call.outcome = "denied"
        case "task_lost":
            call.was_lost |= data["cause"] != "unsent"
            call.outcome = "unknown" if call.was_lost else "waiting"
        case "tool_result" if event.message:
            call.outcome, call.ended_at = _outcome_of(call, event.message), event.at
        case "tool_duplicate" if call.outcome in ("unknown", "not_run"):  # The late result says what happened.
            call.outcome = "failed" if data["is_error"] else "succeeded"


def _outcome_of(call: ToolCall, result: dict[str, Any]) -> Outcome:
    if not result.get("is_error"):
        return "succeeded"
    if call.was_lost or result["content"].startswith(f"Error: {MAY_HAVE_RUN}"):
        return "unknown"
    if call.outcome == "denied":
        return "denied"
    return "not_run" if call.outcome == "waiting" or result["content"].startswith(f"Error: {NEVER_RAN}") else "failed"
