"""A page of a run's events, as they are stored."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db.models import Value
from django.db.models.functions import Coalesce, Length

from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.payloads import INLINE_BYTES, Payload, payload
from handrail_server.dashboard.templatetags.pages import lasted
from handrail_server.runs.models import Run
from handrail_server.runs.queries import history

_PER_PAGE = 50
_FAILURES = ("retry", "run_failed", "task_lost", "tool_call_denied", "subagent_launch_denied", "output_rejected")


class Row(NamedTuple):
    sequence: int
    type: str
    at: datetime
    since_start: str
    body: Payload
    is_failure: bool


@dataclass(frozen=True)
class EventPage:
    rows: list[Row]
    after: int
    previous_after: int
    next_after: int | None
    last_after: int
    chosen: int
    """The event that a link led to."""


def read_events(visit: Visit, run: Run) -> EventPage:
    """Those after the parameter `after`, or else the page that holds the event `at`."""
    chosen = min(visit.number("at"), run.last_sequence)
    after = min(visit.number("after") or _page_of(chosen), run.last_sequence - 1)
    last = min(after + _PER_PAGE, run.last_sequence)
    size = Length("data") + Coalesce(Length("message"), Value(0))
    found = history.list_events(run, after).filter(sequence__lte=last).annotate(size=size)
    small = {
        event.sequence: event.payload for event in history.serialize_events(run, found.filter(size__lte=INLINE_BYTES))
    }
    errors = set(found.filter(type="tool_result", data__contains='"is_error":true').values_list("sequence", flat=True))
    rows, home = [], visit.url("run", run.id)
    for sequence, type, at, stored in found.values_list("sequence", "type", "inserted_at", "size"):
        url = f"{home}/events/{sequence}"
        body = payload(small[sequence], url) if sequence in small else Payload(url, stored)
        rows.append(Row(sequence, type, at, lasted(run.inserted_at, at), body, type in _FAILURES or sequence in errors))
    next_after = last if last < run.last_sequence else None
    return EventPage(rows, after, max(after - _PER_PAGE, 0), next_after, _page_of(run.last_sequence), chosen)


def _page_of(sequence: int) -> int:
    return max(sequence - 1, 0) // _PER_PAGE * _PER_PAGE
