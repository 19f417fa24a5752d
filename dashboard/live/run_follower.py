"""One look at the database for a stream: is its key still good, and what has the run done since the cursor?

JOINED: Following one run to its end. Events are read by cursor, so a lost hint only costs time.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

from django.db.models.functions import Coalesce, Length

from handrail_server.runs import bulk
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access, history
from handrail_server.runs.queries.history import SerializedEvent
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.pubsub import TextDelta
from handrail_server.tenants.keys import authentication
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.tenants.roles import Actor, Permission

T = TypeVar("T")

ENDINGS = ("run_completed", "run_failed", "run_cancelled")
PAGE_EVENTS = 200
PAGE_CHARS = 1024 * 1024

# Few threads, so that streams can't take the connections and the processor from the writer.
_readers = ThreadPoolExecutor(2, "stream")


@dataclass(frozen=True)
class EventPage:
    events: list[SerializedEvent]
    more: bool
    """Further events are stored already."""
    ended: bool
    step: int
    open_asks: frozenset[int]
    """Of the asks that these events raise."""


async def read_actor(key: BearerToken) -> Actor:
    return await _on_reader(lambda: _reader(key))


async def read_run(key: BearerToken, run_id: int) -> Run:
    return await _on_reader(lambda: access.get_run(_reader(key).tenant, run_id))


async def read_events(key: BearerToken, run_id: int, after: int) -> EventPage:
    """Raises the refusal that a request for the run would get."""
    return await _on_reader(lambda: _page(access.get_run(_reader(key).tenant, run_id), after))


async def _on_reader(work: Callable[[], T]) -> T:
    def with_connection() -> T:
        try:
            return work()
        finally:
            bulk.release_connection()

    return await asyncio.get_running_loop().run_in_executor(_readers, with_connection)


def _reader(key: BearerToken) -> Actor:
    actor = authentication.authenticate(key)
    actor.require(Permission.READ)
    return actor


def _page(run: Run, after: int) -> EventPage:
    last = _last_sequence(run)
    upto = _page_end(run, after, last) if after < last else last
    events = (
        history.serialize_events(run, history.list_events(run, after).filter(sequence__lte=upto))
        if after < last
        else []
    )
    raised = [event.payload["ask_id"] for event in events if event.event_type == "waiting_for_user"]
    open_asks = frozenset(run.asks.filter(id__in=raised, status="open").values_list("id", flat=True))
    return EventPage(events, upto < last, run.ended_at is not None and upto == last, run.step, open_asks)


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


SHORTEST_GAP = 0.05
LONGEST_GAP = 5.0
HELD_CHARS = 256 * 1024
"""Of text that a reader has yet to take. Beyond it the oldest is dropped, which the offsets show."""

_AFTER_TEXT = ("llm_response", "retry", *ENDINGS)


@dataclass(frozen=True)
class Update:
    """With no items, it says that the run is still being followed."""

    items: list[SerializedEvent | TextDelta]
    open_asks: frozenset[int] = frozenset()


class RunFollower:
    def __init__(self, key: BearerToken, run: Run, after: int = 0, *, with_text: bool = False) -> None:
        self._key = key
        self._run_id, self._tree, self._tenant_id = run.id, run.root_run_id, run.tenant_id
        self._cursor = after
        self._with_text = with_text
        self._text = _HeldText()
        self._wake = asyncio.Event()
        self._stale = True

    async def follow(self) -> AsyncGenerator[Update]:
        """Reads no further than its consumer has taken. Raises a refusal once the key or the run is gone."""
        stop = pubsub.subscribe(self._tenant_id, self._listener(asyncio.get_running_loop()))
        try:
            read_at = 0.0
            while True:
                self._wake.clear()
                if self._stale or time.monotonic() >= read_at + LONGEST_GAP:
                    self._stale, read_at = False, time.monotonic()
                    page = await read_events(self._key, self._run_id, self._cursor)
                    yield Update(list(self._in_order(page)), page.open_asks)
                    if page.ended:
                        return
                    if page.more:
                        self._stale = True
                        continue
                elif pieces := list(self._text.take()):
                    yield Update([*pieces])
                await asyncio.sleep(SHORTEST_GAP)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(read_at + LONGEST_GAP - time.monotonic()):
                        await self._wake.wait()
        finally:
            stop()

    def _in_order(self, page: EventPage) -> Iterator[SerializedEvent | TextDelta]:
        """A step's text goes after its request and before its reply, though it comes by another road."""
        for event in page.events:
            if event.event_type in ("llm_request", "llm_response"):
                self._text.begun = event.payload["step"]
            if event.event_type in _AFTER_TEXT:
                yield from self._text.take()
            if event.event_type == "llm_response":
                self._text.answered = event.payload["step"]
            self._cursor = event.sequence
            yield event
        if not page.more and not page.ended:
            self._text.begun = max(self._text.begun, page.step)
            yield from self._text.take()

    def _listener(self, loop: asyncio.AbstractEventLoop) -> pubsub.Subscriber:
        def hear(hint: pubsub.Message) -> None:
            if isinstance(hint, TextDelta):
                if self._with_text and hint.run_id == self._run_id:
                    loop.call_soon_threadsafe(self._add_text, hint)
            elif self._tree in hint.trees or "config" in hint.topics or ("runs" in hint.topics and not hint.trees):
                loop.call_soon_threadsafe(self._mark_stale)

        return hear

    def _add_text(self, piece: TextDelta) -> None:
        self._text.add(piece)
        self._stale |= piece.step > self._text.begun
        self._wake.set()

    def _mark_stale(self) -> None:
        self._stale = True
        self._wake.set()


class _HeldText:
    def __init__(self) -> None:
        self.begun = 0
        self.answered = 0
        """The last steps whose request, and whose reply, the reader has been given."""
        self._pieces: deque[TextDelta] = deque()
        self._chars = 0

    def add(self, piece: TextDelta) -> None:
        if piece.text:
            self._pieces.append(piece)
            self._chars += len(piece.text)
        while self._chars > HELD_CHARS and len(self._pieces) > 1:
            self._pop()

    def take(self) -> Iterator[TextDelta]:
        while self._pieces and self._pieces[0].step <= self.begun:
            if (piece := self._pop()).step > self.answered:
                yield piece

    def _pop(self) -> TextDelta:
        piece = self._pieces.popleft()
        self._chars -= len(piece.text)
        return piece
