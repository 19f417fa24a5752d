"""One look at the database for a stream: is its key still good, and what has the run done since the cursor?"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

from django.db.models.functions import Coalesce, Length

from handrail_server.runs import access, bulk, history
from handrail_server.runs.history import ShownEvent
from handrail_server.runs.models import Run
from handrail_server.tenants import bearers
from handrail_server.tenants.bearers import Bearer
from handrail_server.tenants.roles import Actor, Permission

T = TypeVar("T")

ENDINGS = ("run_completed", "run_failed", "run_cancelled")
PAGE_EVENTS = 200
PAGE_CHARS = 1024 * 1024

# Few threads, so that streams can't take the connections and the processor from the writer.
_readers = ThreadPoolExecutor(2, "stream")


@dataclass(frozen=True)
class Page:
    events: list[ShownEvent]
    more: bool
    """Further events are stored already."""
    ended: bool
    step: int
    open_asks: frozenset[int]
    """Of the asks that these events raise."""


async def read_actor(key: Bearer) -> Actor:
    return await _on_reader(lambda: _reader(key))


async def read_run(key: Bearer, run_id: int) -> Run:
    return await _on_reader(lambda: access.get_run(_reader(key).tenant, run_id))


async def read_page(key: Bearer, run_id: int, after: int) -> Page:
    """Raises the refusal that a request for the run would get."""
    return await _on_reader(lambda: _page(access.get_run(_reader(key).tenant, run_id), after))


async def _on_reader(work: Callable[[], T]) -> T:
    def with_connection() -> T:
        try:
            return work()
        finally:
            bulk.give_up_connection()

    return await asyncio.get_running_loop().run_in_executor(_readers, with_connection)


def _reader(key: Bearer) -> Actor:
    actor = bearers.actor_of(key)
    actor.require(Permission.READ)
    return actor


def _page(run: Run, after: int) -> Page:
    last = _last_sequence(run)
    upto = _page_end(run, after, last) if after < last else last
    events = (
        history.show_events(run, history.list_events(run, after).filter(sequence__lte=upto)) if after < last else []
    )
    raised = [event.payload["ask_id"] for event in events if event.event_type == "waiting_for_user"]
    open_asks = frozenset(run.asks.filter(id__in=raised, status="open").values_list("id", flat=True))
    return Page(events, upto < last, run.ended_at is not None and upto == last, run.step, open_asks)


def _last_sequence(run: Run) -> int:
    """A late result can be recorded after a run's end, and is no part of its stream."""
    if run.ended_at is None:
        return run.last_sequence
    endings = history.list_events(run).filter(type__in=ENDINGS).values_list("sequence", flat=True)
    return endings.last() or run.last_sequence


def _page_end(run: Run, after: int, last: int) -> int:
    """Sizes are read first, since a page of the largest events would take hundreds of megabytes."""
    rows = history.list_events(run, after).filter(sequence__lte=min(last, after + PAGE_EVENTS))
    sizes = rows.annotate(size=Length("data") + Coalesce(Length("message"), 0)).values_list("size", flat=True)
    return after + max(1, sum(total <= PAGE_CHARS for total in accumulate(sizes)))
