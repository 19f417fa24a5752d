"""One request's stream of events. It follows the thread's run until that ends or needs the page.

Text is streamed, and all else comes as snapshots of the stored thread. So a client that has missed anything, or was
sent text that a retry took back, ends up with what is stored.
"""

import contextlib
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from functools import partial
from typing import TypeVar

from ag_ui import core
from ag_ui.encoder import EventEncoder
from django.http import HttpResponse

from handrail.wire import to_json
from handrail_server.dashboard.api.for_tokens.presenters import present_event
from handrail_server.dashboard.live import sse
from handrail_server.dashboard.live.run_follower import (
    RunFollower,
    Update,
    is_failed_attempt,
    read_for_stream,
    version_for,
)
from handrail_server.dashboard.protocols.ag_ui import errors, threads
from handrail_server.dashboard.protocols.ag_ui.access import Access
from handrail_server.dashboard.protocols.ag_ui.inputs import Accepted
from handrail_server.dashboard.protocols.ag_ui.text import TextMessages
from handrail_server.dashboard.protocols.ag_ui.threads import Thread
from handrail_server.runs.actions import frontend
from handrail_server.runs.background import run_in_thread
from handrail_server.runs.database_errors import is_temporary
from handrail_server.runs.engine.core.state import Call
from handrail_server.runs.queries.access import RunHead
from handrail_server.tenants.base.errors import RequestError, Unauthorized
from handrail_server.tenants.base.pubsub import TextDelta
from handrail_server.tenants.keys.open_streams import StreamSlot

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ENCODER = EventEncoder()
_OWNS_ACTIVITY = {"@ag-ui/client": {"authoritativeActivityTypes": [threads.WAITING_FOR_STAFF]}}
"""Without this, the client would keep an activity that a snapshot leaves out."""

_Events = AsyncGenerator[core.BaseEvent | None]
"""None stands for a comment that keeps the connection alive."""


def refusal(given: core.RunAgentInput, error: RequestError) -> HttpResponse:
    return HttpResponse(_encode(_started(given)) + _encode(_error(error)), content_type=sse.CONTENT_TYPE)


class RunStream(sse.ServerSentEvents):
    def __init__(self, access: Access, given: core.RunAgentInput, accepted: Accepted, slot: StreamSlot) -> None:
        super().__init__()
        self._access, self._accepted, self._slot = access, accepted, slot
        self._thread_id, self._run_id, self._started = given.thread_id, given.run_id, _started(given)
        self._ends_at = time.monotonic() + access.token.seconds_left
        self._text = TextMessages(accepted.earlier_ids)
        self._thread, self._progress = accepted.thread, accepted.thread.progress
        self._taken: tuple[Call, ...] = ()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """A client takes a stream that just stops for a whole one, so every failure ends it with an event."""
        try:
            async with contextlib.aclosing(self._events()) as events:
                async for event in events:
                    if time.monotonic() >= self._ends_at:
                        raise Unauthorized("The token has expired. Get a new one, and send the request again.")
                    yield _encode(event)
        except RequestError as error:
            yield _encode(_error(error))
        except Exception as error:
            code = "unavailable" if is_temporary(error) else "internal_error"
            logger.log(logging.WARNING if code == "unavailable" else logging.ERROR, "A stream failed", exc_info=True)
            yield _encode(core.RunErrorEvent(code=code, message="The stream failed. Send the request again."))
        finally:
            self._slot.release()

    async def _events(self) -> _Events:
        yield self._started
        if names := self._accepted.ignored_tools:
            yield core.CustomEvent(name="handrail.ignored_tools", value=names)
        for event in self._catch_up_to(self._accepted.thread):
            yield event
        while self._progress.run and not self._is_over:
            async with contextlib.aclosing(self._follow(self._progress.run)) as events:
                async for each in events:
                    yield each
            # The run may have gone on since. What this snapshot shows decides whether the stream ends.
            for event in self._catch_up_to(await self._read_thread()):
                yield event
        yield self._ending()

    @property
    def _is_over(self) -> bool:
        """Staff can take days. Only a request that brings nothing new waits for them."""
        if self._taken:
            return True
        if self._progress.status == "waiting_for_staff":
            return self._accepted.has_input
        return self._progress.status not in ("running", "calls_ready")

    async def _follow(self, run: RunHead) -> _Events:
        """Returns when the run has ended, or has come to a point at which the stream should."""
        follower = RunFollower(
            self._access.bearer,
            run,
            run.last_sequence,
            with_text=True,
            with_text_so_far=True,
            config_version=version_for(self._access.token.actor),
            authenticate=self._access.authenticate,
        )
        async with contextlib.aclosing(follower.follow()) as updates:
            async for update in updates:
                if not update.items:
                    yield None
                async for event in self._text_in(update, run):
                    yield event
                if update.items and all(isinstance(item, TextDelta) for item in update.items):
                    continue
                was_waiting = self._progress.status == "waiting_for_staff"
                self._progress = await self._read(threads.read_progress)
                if self._progress.status == "calls_ready":
                    async for event in self._take_calls():
                        yield event
                if self._is_over or self._progress.run is None or self._progress.run.id != run.id:
                    return
                if was_waiting != (self._progress.status == "waiting_for_staff"):
                    return  # The snapshot adds or removes the activity.

    async def _text_in(self, update: Update, run: RunHead) -> AsyncIterator[core.BaseEvent]:
        for item in update.items:
            if self._text.is_open and (
                self._text.is_replaced_by(item) if isinstance(item, TextDelta) else is_failed_attempt(item)
            ):
                for event in self._catch_up_to(await self._read_thread()):
                    yield event
            if isinstance(item, TextDelta):
                for event in self._text.add(item):
                    yield event
            elif item.event_type == "llm_response" and (shown := present_event(None, item)):
                id = threads.reply_id(run.id, shown.payload["step"])
                for event in self._text.complete(id, shown.payload["content"]):
                    yield event

    async def _take_calls(self) -> AsyncIterator[core.BaseEvent]:
        """Policy judges the calls once more, and another listener may be quicker. Then there are none."""
        run = self._progress.run
        assert run
        self._taken = await run_in_thread(lambda: frontend.take(self._access.token, run))
        if not self._taken:
            return
        parent = threads.reply_id(run.id, run.step)
        thread = await self._read_thread()
        for event in self._new_text(thread):  # The reply that holds the calls comes before them.
            yield event
        for call in self._taken:
            yield core.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.name, parent_message_id=parent)
            yield core.ToolCallArgsEvent(tool_call_id=call.id, delta=to_json(call.arguments))
            yield core.ToolCallEndEvent(tool_call_id=call.id)

    def _catch_up_to(self, thread: Thread) -> Iterator[core.BaseEvent]:
        self._progress = thread.progress
        yield from self._new_text(thread)
        yield _snapshot(thread.messages)

    def _new_text(self, thread: Thread) -> Iterator[core.BaseEvent]:
        """Sends the replies that were not streamed as text events too, for clients that listen only to those.

        A client adds each message that it lacks at the end. So whatever comes before such a reply must reach it first.
        """
        is_behind = False
        for at, message in enumerate(thread.messages):
            if message.id in self._text.delivered:
                continue
            if not (isinstance(message, core.AssistantMessage) and message.content):
                is_behind = True
                self._text.delivered.add(message.id)
                continue
            if is_behind and not self._text.is_open:
                yield _snapshot(thread.messages[:at])
                is_behind = False
            yield from self._text.complete(message.id, message.content)
        yield from self._text.close()

    async def _read_thread(self) -> Thread:
        self._thread = await self._read(partial(threads.read_thread, earlier=self._thread))
        return self._thread

    async def _read(self, read: Callable[[Access, str], T]) -> T:
        def checked() -> T:
            self._access.authenticate(self._access.bearer)
            return read(self._access, self._thread_id)

        return await read_for_stream(checked)

    def _ending(self) -> core.BaseEvent:
        progress = self._progress
        outcome: core.RunFinishedOutcome
        if progress.status == "failed":
            return core.RunErrorEvent(code="run_failed", message=progress.error or "")
        if progress.status == "cancelled":
            outcome = core.RunFinishedCancelledOutcome()
        elif progress.interrupts:
            outcome = core.RunFinishedInterruptOutcome(interrupts=progress.interrupts)
        else:
            outcome = core.RunFinishedSuccessOutcome(pending_tool_call_ids=[call.id for call in self._taken] or None)
        return core.RunFinishedEvent(thread_id=self._thread_id, run_id=self._run_id, outcome=outcome)


def _started(given: core.RunAgentInput) -> core.RunStartedEvent:
    return core.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id, protocol_version=core.PROTOCOL_VERSION)


def _error(error: RequestError) -> core.RunErrorEvent:
    return core.RunErrorEvent(code=errors.code_of(error), message=error.message)


def _snapshot(messages: list[core.Message]) -> core.MessagesSnapshotEvent:
    return core.MessagesSnapshotEvent(messages=messages, metadata=_OWNS_ACTIVITY)


def _encode(event: core.BaseEvent | None) -> bytes:
    return (sse.escape_line_breaks(_ENCODER.encode(event)) if event else sse.KEEP_ALIVE).encode()
