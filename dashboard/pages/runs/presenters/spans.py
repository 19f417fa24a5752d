"""Reads from a run's events what it spent its time on. Each model call or tool call is a span, made of phases."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
from django.db.models import Q

from handrail_server.runs.models import Event, Run
from handrail_server.runs.queries.status import unsent_calls

Kind = Literal["model", "tool", "failure", "person", "wait", "unsent"]

_MODEL_CALL = ""
"""Open spans are keyed by their tool call's id. This is the key of the model call, and of a wait for a higher limit."""
_PHASES: dict[str, Kind | None] = {
    "waiting_for_user": "person",
    "waiting_for_timer": "wait",
    "waiting_for_children": "wait",
    "waiting_for_parent": "wait",
    "waiting_for_room": "wait",
    "waiting_for_raise": "wait",
    "subagent_launched": "wait",
    "call_deferred": "wait",
    "retry": "wait",
    "model_failed": None,
    "task_sent": None,
    "call_released": None,
    "ask_closed": None,
    "hold_ended": None,
}
"""The phase that each event begins. None means that the call's own work goes on."""
_STARTS = ("llm_request", "compaction_requested", "tool_call")
_ENDS = ("llm_response", "compacted", "request_dropped", "request_withdrawn", "tool_result")


class Phase(NamedTuple):
    kind: Kind
    start: datetime
    end: datetime


@dataclass
class Span:
    sequence: int
    """The event that began the span."""
    label: str
    work: Kind
    """The kind of phase in which the call does its own work."""
    start: datetime
    phases: list[Phase] = field(default_factory=list)
    current: tuple[Kind, datetime] | None = None
    """The phase that has not ended yet, and its start."""
    child_run_id: int | None = None
    is_open: bool = False

    def begin_phase(self, kind: Kind | None, at: datetime, *, failed: bool = False) -> None:
        """Ends the current phase, and begins another unless `kind` is None."""
        if self.current:
            previous, since = self.current
            if failed and previous != self.work:  # The wait itself didn't fail, so the failure comes after it.
                self.phases.append(Phase(previous, since, at))
                since = at
            self.phases.append(Phase("failure" if failed else previous, since, at))
        self.current = (kind, at) if kind else None


def read_spans(windows: dict[Run, range], now: datetime) -> dict[int, list[Span]]:
    """By run id, the spans that begin within that run's range of events. They are cut off where the range ends."""
    within = (Q(run_id=run.id, sequence__range=(window[0], window[-1])) for run, window in windows.items())
    rows = Event.objects.filter(Q(*within, _connector=Q.OR), type__in=(*_STARTS, *_ENDS, *_PHASES))
    readers = {run.id: _SpanReader() for run in windows}
    for run_id, sequence, type, at, data in sorted(
        rows.values_list("run_id", "sequence", "type", "inserted_at", "data")
    ):
        readers[run_id].add(sequence, type, at, msgspec.json.decode(data))
    unsent = unsent_calls(windows.keys())
    for run, window in windows.items():
        reader, is_whole = readers[run.id], window[-1] == run.last_sequence
        end = (run.ended_at or now) if is_whole else reader.latest
        for key, span in reader.open.items():
            span.is_open = is_whole and run.ended_at is None
            if span.is_open and span.current and (run.id, key) in unsent:
                span.current = ("unsent", span.current[1])
            span.begin_phase(None, end or now, failed=is_whole and run.state == "failed")
    return {id: reader.spans for id, reader in readers.items()}


class _SpanReader:
    """Builds one run's spans from its events, which must be added in order."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.open: dict[str, Span] = {}
        self.latest: datetime | None = None

    def add(self, sequence: int, type: str, at: datetime, data: dict[str, Any]) -> None:
        key, self.latest = data.get("tool_call_id") or _MODEL_CALL, at
        if type == "tool_call":
            self._begin(key, Span(sequence, data["name"], "tool", at), "wait" if data.get("held") else "tool")
        elif type in _STARTS:
            label = f"Step {data['step']}" if type == "llm_request" else "Summary of the history"
            label += f" on {data['fallback']['model']}" if "fallback" in data else ""
            self._begin(key, Span(sequence, label, "model", at), "model")
        elif span := self.open.get(key):
            if type in _ENDS:
                self.open.pop(key).begin_phase(None, at, failed=data.get("is_error", False))
            elif span.work == "wait" and type in ("hold_ended", "ask_closed"):
                self.open.pop(key).begin_phase(None, at)
            else:
                span.begin_phase(_PHASES[type] or span.work, at, failed=type in ("retry", "model_failed"))
                span.child_run_id = data.get("child_run_id", span.child_run_id)
        elif key == _MODEL_CALL and type in ("waiting_for_user", "waiting_for_room", "waiting_for_raise"):
            self._begin(key, Span(sequence, "Held by a limit", "wait", at), _PHASES[type])

    def _begin(self, key: str, span: Span, kind: Kind | None) -> None:
        if earlier := self.open.get(key):
            earlier.begin_phase(None, span.start)
        span.begin_phase(kind, span.start)
        self.open[key] = span
        self.spans.append(span)
