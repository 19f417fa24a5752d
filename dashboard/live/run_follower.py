"""Follows one run to its end, for server-sent events and for the client socket.

A cursor sees to it that no event is missed or repeated. Events come from the node's memory if it has just committed
them, and otherwise from the database. The channel layer says when another node has committed some, and brings the text
that the model is still writing.
"""

import asyncio
import math
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeVar

from django.conf import settings
from django.db.models.functions import Coalesce, Length

from handrail_server.dashboard.live import broadcast
from handrail_server.dashboard.live.channel_layer import GroupMessage, subscribed
from handrail_server.runs.background import run_in_thread
from handrail_server.runs.bulk import Row
from handrail_server.runs.models import Ask
from handrail_server.runs.queries import access, history
from handrail_server.runs.queries.access import RunHead
from handrail_server.runs.queries.history import EventRow, SerializedEvent
from handrail_server.runs.writer.recent_events import RECENT_EVENTS
from handrail_server.tenants.base.pubsub import TextDelta
from handrail_server.tenants.keys import authentication
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.tenants.roles import Actor, Permission

T = TypeVar("T")

MIN_GAP_SECONDS = 0.05
"""The shortest time between two reads of the database, unless more events are already waiting."""
POLL_SECONDS = 5.0
"""The run is read again after this long, even if no change was announced."""
PAGE_EVENTS = 200
PAGE_CHARS = 1024 * 1024
BUFFERED_CHARS = 256 * 1024
"""How much text is kept for a slow reader. Beyond it the oldest is dropped, and the offsets show a gap."""

ENDING_EVENTS = ("run_completed", "run_failed", "run_cancelled")
_AFTER_TEXT = ("llm_response", "retry", *ENDING_EVENTS)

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


class _DatabaseRead(NamedTuple):
    page: _EventPage
    run: RunHead
    config_version: int | None


def is_failed_attempt(event: SerializedEvent) -> bool:
    """Whether the event ends an attempt at a model call without a reply. The text that it streamed doesn't count."""
    if event.event_type == "task_lost":
        return event.payload["tool_call_id"] is None
    return event.event_type in ("retry", "model_failed", "request_withdrawn")


class RunFollower:
    def __init__(
        self,
        key: BearerToken,
        run: RunHead,
        after: int = 0,
        *,
        with_text: bool = False,
        with_text_so_far: bool = False,
        config_version: int | None = None,
        authenticate: Callable[[BearerToken], Actor] | None = None,
    ) -> None:
        """`after` is the sequence number of the last event that the reader already has.

        `with_text_so_far` also asks for what the model has written already, which can overlap the other pieces.
        `config_version` is `version_for` the key's actor, if `run` has only just been read with that key.
        `authenticate` checks a `key` that is not an API key.
        """
        self._authenticate = partial(authenticate or _authenticate, key)
        self._run = run
        self._config_version = config_version
        self._groups = [broadcast.access_group(run.tenant_id), broadcast.tree_group(run.root_run_id)]
        if with_text:
            self._groups.append(broadcast.text_group(run.id))
        if with_text_so_far:
            self._groups.append(broadcast.text_so_far_group(run.id))
        self._with_text_so_far = with_text_so_far
        self._cursor = after
        self._text = _TextBuffer()
        self._wake = asyncio.Event()
        self._has_news = True
        """Whether this node may have committed events that the reader doesn't have."""
        # Another node's message may have come between the reading of `run` and now.
        self._must_read = bool(settings.REDIS_URL)

    async def follow(self) -> AsyncGenerator[Update]:
        """Yields updates no faster than they are taken. Raises a `RequestError` if the key or the run goes away."""
        loop = asyncio.get_running_loop()
        on_commit = partial(loop.call_soon_threadsafe, self._on_commit)
        with subscribed(self._groups, self._on_message), RECENT_EVENTS.listening(self._run.id, on_commit):
            poll, read_at = loop.call_later(POLL_SECONDS, self._read_soon), 0.0
            try:
                if self._with_text_so_far:
                    await broadcast.request_text_so_far(self._run.id)
                while True:
                    self._wake.clear()
                    page = self._page_from_memory() if self._has_news and not self._must_read else None
                    if self._must_read:
                        await asyncio.sleep(read_at + MIN_GAP_SECONDS - loop.time())
                        poll.cancel()
                        page = await self._page_from_database()
                        poll = loop.call_later(POLL_SECONDS, self._read_soon)
                        read_at = 0 if page.has_more else loop.time()
                    if page:
                        yield Update(list(self._merge_with_text(page)), page.open_asks)
                        if page.has_ended:
                            return
                    elif deltas := list(self._text.take()):
                        yield Update([*deltas])
                    await self._wake.wait()
            finally:
                poll.cancel()

    def _page_from_memory(self) -> _EventPage | None:
        """Returns None unless the page is sure to be what the database would give."""
        run, self._has_news = self._run, False
        recent = RECENT_EVENTS.after(run.id, self._cursor)
        rows = [_event_row(each.row) for each in recent or ()]
        ending = next((at + 1 for at, row in enumerate(rows) if row.type in ENDING_EVENTS), None)
        if (
            recent is None
            or self._cursor + len(rows) < run.last_sequence
            or (run.has_ended and not ending)
            or run.state == "queued"  # Its row changes when it starts.
            or any(each.config_version != self._config_version for each in recent)
            or any(row.type == "waiting_for_user" for row in rows)
            or not history.needs_no_query(run, rows)
        ):
            self._must_read = True
            return None
        return _EventPage(history.serialize_events(run, rows[:ending]), False, bool(ending), run.step, frozenset())

    async def _page_from_database(self) -> _EventPage:
        self._must_read = self._has_news = False
        read = await read_for_stream(partial(_read_page, self._authenticate, self._run.id, self._cursor))
        self._run, self._config_version = read.run, read.config_version
        if read.page.has_more:
            self._read_soon()
        return read.page

    def _on_commit(self) -> None:
        self._has_news = True
        self._wake.set()

    def _read_soon(self) -> None:
        self._must_read = True
        self._wake.set()

    def _merge_with_text(self, page: _EventPage) -> Iterator[SerializedEvent | TextDelta]:
        """Puts each step's text after its request and before its reply. Text and events arrive separately."""
        for event in page.events:
            if event.event_type in ("llm_request", "llm_response"):
                self._text.requested_step = event.payload["step"]
            if event.event_type in _AFTER_TEXT:
                yield from self._text.take()
            elif event.event_type == "model_failed":  # A fallback starts at once, so its text may be here already.
                yield from self._text.take(through_attempt=event.payload["attempt"])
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
                # Another node has committed the request, and this one is making the call.
                self._must_read |= delta.step > self._text.requested_step and not self._has_news
            self._wake.set()
        elif message.get("origin") != broadcast.ORIGIN:
            self._read_soon()


class _TextBuffer:
    """Holds each step's text back until the reader has been given that step's request."""

    def __init__(self) -> None:
        self.requested_step = 0
        self.answered_step = 0
        """The last step whose whole reply the reader has been given. Later pieces of its text are dropped."""
        self._latest_call = (0, 0)
        """The step and the attempt of the last piece given out. Late pieces of an earlier attempt are dropped."""
        self._deltas: deque[TextDelta] = deque()
        self._chars = 0

    def add(self, delta: TextDelta) -> None:
        if delta.text:
            self._deltas.append(delta)
            self._chars += len(delta.text)
        while self._chars > BUFFERED_CHARS and len(self._deltas) > 1:
            self._pop()

    def take(self, through_attempt: float = math.inf) -> Iterator[TextDelta]:
        while self._deltas and _call_of(self._deltas[0]) <= (self.requested_step, through_attempt):
            if (delta := self._pop()).step > self.answered_step and _call_of(delta) >= self._latest_call:
                self._latest_call = _call_of(delta)
                yield delta

    def _pop(self) -> TextDelta:
        delta = self._deltas.popleft()
        self._chars -= len(delta.text)
        return delta


def _call_of(delta: TextDelta) -> tuple[int, int]:
    return delta.step, delta.attempt


async def read_for_stream(read: Callable[[], T]) -> T:
    """Runs a query on the streams' own threads."""
    return await run_in_thread(read, _threads)


async def read_actor(key: BearerToken) -> Actor:
    """Authenticates a key that must be allowed to read."""
    return await read_for_stream(lambda: _authenticate(key))


async def read_run(key: BearerToken, run_id: int) -> RunHead:
    return await read_for_stream(lambda: access.get_run_head(_authenticate(key).tenant, run_id))


def _authenticate(key: BearerToken) -> Actor:
    actor = authentication.authenticate(key)
    actor.require(Permission.READ)
    return actor


def version_for(actor: Actor) -> int | None:
    """The tenant's `config_version`, which was read in the same query as the actor's key.

    Events that were committed under that version need no new check of the key. That doesn't hold for the installation's
    keys, so they get None.
    """
    return None if actor.acts_for_installation else actor.tenant.config_version


def _event_row(row: Row) -> EventRow:
    inserted_at = datetime.fromisoformat(row["inserted_at"]).replace(tzinfo=UTC)
    return EventRow(row["sequence"], row["type"], row["data"], row["message"], inserted_at)


def _read_page(authenticate: Callable[[], Actor], run_id: int, after: int) -> _DatabaseRead:
    """Checks the key each time, so a stream ends when its key is revoked."""
    run = access.get_run_head((actor := authenticate()).tenant, run_id)
    config_version = version_for(actor)
    end = last = _last_sequence(run)
    events = []
    if after < last:
        end = _page_end(run, after, last)
        events = history.serialize_events(run, history.list_events(run, after).filter(sequence__lte=end))
    asked = [event.payload["ask_id"] for event in events if event.event_type == "waiting_for_user"]
    open_asks = frozenset(Ask.objects.filter(id__in=asked, status="open").values_list("id", flat=True) if asked else ())
    page = _EventPage(events, end < last, run.has_ended and end == last, run.step, open_asks)
    return _DatabaseRead(page, run, config_version)


def _last_sequence(run: RunHead) -> int:
    """A late tool result can be recorded after the run has ended. It is not part of the stream."""
    if not run.has_ended:
        return run.last_sequence
    endings = history.list_events(run).filter(type__in=ENDING_EVENTS).values_list("sequence", flat=True)
    return endings.last() or run.last_sequence


def _page_end(run: RunHead, after: int, last: int) -> int:
    """Chooses the page by the events' sizes, because 200 of the largest events would take hundreds of megabytes."""
    rows = history.list_events(run, after).filter(sequence__lte=min(last, after + PAGE_EVENTS))
    sizes = rows.annotate(size=Length("data") + Coalesce(Length("message"), 0)).values_list("size", flat=True)
    return after + max(1, sum(total <= PAGE_CHARS for total in accumulate(sizes)))
