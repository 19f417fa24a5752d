"""Follows one run to its end, for server-sent events and for the client socket.

Events are read from the database by a cursor, so none is missed or repeated. The channel layer only says when to read,
and brings the text that the model is still writing.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate

from django.db.models.functions import Coalesce, Length

from handrail_server.dashboard.live import broadcast
from handrail_server.dashboard.live.channel_layer import GroupMessage, subscribed
from handrail_server.runs.background import run_in_thread
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access, history
from handrail_server.runs.queries.history import SerializedEvent
from handrail_server.tenants.base.pubsub import TextDelta
from handrail_server.tenants.keys import authentication
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.tenants.roles import Actor, Permission

MIN_GAP_SECONDS = 0.05
"""The shortest time between two reads, unless more events are already waiting."""
POLL_SECONDS = 5.0
"""The run is read again after this long, even if no change was announced."""
PAGE_EVENTS = 200
PAGE_CHARS = 1024 * 1024
BUFFERED_CHARS = 256 * 1024
"""How much text is kept for a slow reader. Beyond it the oldest is dropped, and the offsets show a gap."""

_ENDINGS = ("run_completed", "run_failed", "run_cancelled")
_AFTER_TEXT = ("llm_response", "retry", *_ENDINGS)

_threads = ThreadPoolExecutor(2, "stream")
"""There are only two, so that streams can't take database connections and processor time from the writer."""


@dataclass(frozen=True)
class Update:
    """What is new in a run. An update with no items says that the run is still being followed."""

    items: list[SerializedEvent | TextDelta]
    open_asks: frozenset[int] = frozenset()


@dataclass(frozen=True)
class _EventPage:
    events: list[SerializedEvent]
    has_more: bool
    has_ended: bool
    """Whether the run has ended, and this is its last page."""
    step: int
    open_asks: frozenset[int]
    """The asks that these events opened, and that are still open."""


class RunFollower:
    def __init__(self, key: BearerToken, run: Run, after: int = 0, *, with_text: bool = False) -> None:
        """`after` is the sequence number of the last event that the reader already has."""
        self._key = key
        self._run_id = run.id
        self._groups = [broadcast.access_group(run.tenant_id), broadcast.tree_group(run.root_run_id)]
        if with_text:
            self._groups.append(broadcast.text_group(run.id))
        self._cursor = after
        self._text = _TextBuffer()
        self._wake = asyncio.Event()
        self._is_stale = True

    async def follow(self) -> AsyncGenerator[Update]:
        """Yields updates no faster than they are taken. Raises a `RequestError` if the key or the run goes away."""
        async with subscribed(self._groups, self._on_message):
            read_at = 0.0
            while True:
                self._wake.clear()
                if self._is_stale or time.monotonic() >= read_at + POLL_SECONDS:
                    self._is_stale, read_at = False, time.monotonic()
                    page = await run_in_thread(lambda: _read_page(self._key, self._run_id, self._cursor), _threads)
                    yield Update(list(self._merge_with_text(page)), page.open_asks)
                    if page.has_ended:
                        return
                    if page.has_more:
                        self._is_stale = True
                        continue
                elif deltas := list(self._text.take()):
                    yield Update([*deltas])
                await asyncio.sleep(MIN_GAP_SECONDS)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(read_at + POLL_SECONDS - time.monotonic()):
                        await self._wake.wait()

    def _merge_with_text(self, page: _EventPage) -> Iterator[SerializedEvent | TextDelta]:
        """Puts each step's text after its request and before its reply. Text and events arrive separately."""
        for event in page.events:
            if event.event_type in ("llm_request", "llm_response"):
                self._text.requested_step = event.payload["step"]
            if event.event_type in _AFTER_TEXT:
                yield from self._text.take()
            if event.event_type == "llm_response":
                self._text.answered_step = event.payload["step"]
            self._cursor = event.sequence
            yield event
        if not page.has_more and not page.has_ended:
            self._text.requested_step = max(self._text.requested_step, page.step)
            yield from self._text.take()

    def _on_message(self, message: GroupMessage) -> None:
        if message["type"] == "text.delta":
            for delta in broadcast.deltas_in(message):
                self._text.add(delta)
                self._is_stale |= delta.step > self._text.requested_step
        else:
            self._is_stale = True
        self._wake.set()


class _TextBuffer:
    """Holds each step's text back until the reader has been given that step's request."""

    def __init__(self) -> None:
        self.requested_step = 0
        self.answered_step = 0
        """The last step whose whole reply the reader has been given. Later pieces of its text are dropped."""
        self._deltas: deque[TextDelta] = deque()
        self._chars = 0

    def add(self, delta: TextDelta) -> None:
        if delta.text:
            self._deltas.append(delta)
            self._chars += len(delta.text)
        while self._chars > BUFFERED_CHARS and len(self._deltas) > 1:
            self._pop()

    def take(self) -> Iterator[TextDelta]:
        while self._deltas and self._deltas[0].step <= self.requested_step:
            if (delta := self._pop()).step > self.answered_step:
                yield delta

    def _pop(self) -> TextDelta:
        delta = self._deltas.popleft()
        self._chars -= len(delta.text)
        return delta


async def read_actor(key: BearerToken) -> Actor:
    """Authenticates a key that must be allowed to read."""
    return await run_in_thread(lambda: _authenticate(key), _threads)


async def read_run(key: BearerToken, run_id: int) -> Run:
    return await run_in_thread(lambda: access.get_run(_authenticate(key).tenant, run_id), _threads)


def _authenticate(key: BearerToken) -> Actor:
    actor = authentication.authenticate(key)
    actor.require(Permission.READ)
    return actor


def _read_page(key: BearerToken, run_id: int, after: int) -> _EventPage:
    """Checks the key each time, so a stream ends when its key is revoked."""
    run = access.get_run(_authenticate(key).tenant, run_id)
    end = last = _last_sequence(run)
    events = []
    if after < last:
        end = _page_end(run, after, last)
        events = history.serialize_events(run, history.list_events(run, after).filter(sequence__lte=end))
    asked = [event.payload["ask_id"] for event in events if event.event_type == "waiting_for_user"]
    open_asks = frozenset(run.asks.filter(id__in=asked, status="open").values_list("id", flat=True))
    return _EventPage(events, end < last, run.ended_at is not None and end == last, run.step, open_asks)


def _last_sequence(run: Run) -> int:
    """A late tool result can be recorded after the run has ended. It is not part of the stream."""
    if run.ended_at is None:
        return run.last_sequence
    endings = history.list_events(run).filter(type__in=_ENDINGS).values_list("sequence", flat=True)
    return endings.last() or run.last_sequence


def _page_end(run: Run, after: int, last: int) -> int:
    """Chooses the page by the events' sizes, because 200 of the largest events would take hundreds of megabytes."""
    rows = history.list_events(run, after).filter(sequence__lte=min(last, after + PAGE_EVENTS))
    sizes = rows.annotate(size=Length("data") + Coalesce(Length("message"), 0)).values_list("size", flat=True)
    return after + max(1, sum(total <= PAGE_CHARS for total in accumulate(sizes)))
