"""The calls that were released to an end user's web page, with the results that the page reported.

Those of a served agent, or of another protocol's caller, are not the page's. So only runs that a page started count.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handrail_server.runs import event_log
from handrail_server.runs.engine.core import events
from handrail_server.runs.models import Conversation, Event, Run

TRIGGER = "ag_ui"
"""The `trigger_type` of the runs that a page starts."""

_TYPES = ("llm_response", "call_approved", "call_partly_approved", "call_released", "results_reported", "tool_result")


@dataclass
class ReleasedCall:
    run_id: int
    step: int
    made_at: datetime
    id: str
    name: str
    arguments: dict[str, Any]
    """After any edit by an approver."""
    is_open: bool = True
    result: str | None = None
    """None unless the page reported one."""
    is_error: bool = False


def is_from_page(run_id: int) -> bool:
    return Run.objects.filter(id=run_id, trigger_type=TRIGGER).exists()


def released_in(conversation: Conversation, run_ids: Collection[int] | None = None) -> list[ReleasedCall]:
    """Oldest first. With `run_ids`, only the calls of these runs."""
    runs = Run.objects.filter(conversation=conversation, trigger_type=TRIGGER).values("id")
    if run_ids is not None:
        runs = runs.filter(id__in=run_ids)
    with_releases = Event.objects.filter(run_id__in=runs, type="call_released").values("run_id")
    made: dict[str, ReleasedCall] = {}
    notes: dict[str, str] = {}
    reported: set[str] = set()
    released = []
    for row in Event.objects.filter(run_id__in=with_releases, type__in=_TYPES).order_by("run_id", "sequence"):
        match event_log.from_row(row):
            case events.LlmResponse(step=step, message=reply):
                about = (row.run_id, step, row.inserted_at)
                made = {call.id: ReleasedCall(*about, call.id, call.name, call.arguments) for call in reply.tool_calls}
                notes, reported = {}, set()
            case events.CallApproved() | events.CallPartlyApproved() as edit if edit.arguments is not None:
                made[edit.tool_call_id].arguments, notes[edit.tool_call_id] = edit.arguments, edit.note or ""
            case events.CallReleased(tool_call_id=id):
                released.append(made[id])
            case events.ResultsReported(tool_call_ids=ids):
                reported.update(ids)
            case events.ToolResult(message=result) if call := made.get(result.tool_call_id):
                call.is_open, call.is_error = False, result.is_error
                if call.id in reported:  # Without what the engine has added for the model.
                    text = (
                        result.content.removesuffix(f"\n\n[{notes[call.id]}]") if call.id in notes else result.content
                    )
                    call.result = text.removeprefix("Error: ") if result.is_error else text
    return released
