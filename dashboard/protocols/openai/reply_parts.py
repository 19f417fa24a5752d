"""Follows a run for one request, and yields the parts of its reply. It keeps no thread and no database connection."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from django.conf import settings
from django.db import Error

from handrail.wire import Usage
from handrail_server.dashboard.live.run_follower import (
    ENDING_EVENTS,
    RunFollower,
    Update,
    is_failed_attempt,
    version_for,
)
from handrail_server.dashboard.protocols.openai.reply_text import StreamedText, TextDiverged
from handrail_server.runs.background import run_in_thread
from handrail_server.runs.completions import outcomes
from handrail_server.runs.completions.actions import CancelIfNotStarted, Pending, Release
from handrail_server.runs.completions.request import Done, KeepAlive, ReplyPart, Text
from handrail_server.runs.queries.history import SerializedEvent
from handrail_server.runs.writer import writer
from handrail_server.runs.writer.commands import Command
from handrail_server.tenants.base.errors import Unavailable
from handrail_server.tenants.base.pubsub import TextDelta
from handrail_server.tenants.keys import authentication
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.tenants.roles import Actor, Permission

T = TypeVar("T")

KEEP_ALIVE_SECONDS = 5.0
_FIRST_CHECK_SECONDS = 0.5
"""When to first look whether a pause or the budget holds a silent run. Neither records an event."""
_WRITER_SECONDS = 20

_threads = ThreadPoolExecutor(2, "completion")


async def in_thread(work: Callable[[], T]) -> T:
    return await run_in_thread(work, _threads)


class ReplyParts:
    def __init__(self, key: BearerToken, actor: Actor, pending: Pending, *, streams_text: bool) -> None:
        """Without `streams_text`, the reply's text is only that of its last step."""
        self._pending, self._run = pending, pending.run
        self._follower = RunFollower(
            key,
            pending.run,
            pending.row.after_sequence,
            with_text=streams_text,
            config_version=version_for(actor),
            authenticate=_authenticate,
        )
        self._streamed = StreamedText() if streams_text else None
        self._response: dict[str, Any] = {}
        """The payload of the latest `llm_response`."""
        self._usage = Usage()
        self._calls_made = 0
        self._is_ready = False
        """Whether the latest step's calls can be taken."""
        self._ending: SerializedEvent | None = None
        self._is_released = False

    async def follow(self) -> AsyncGenerator[ReplyPart]:
        """Ends with `Done`, or raises a `RequestError`. Unless it was released, the reply can then be taken up."""
        loop, updates = asyncio.get_running_loop(), self._follower.follow()
        began = spoke_at = loop.time()
        deadline, check_at = began + settings.LIMITS.hold_seconds, began + _FIRST_CHECK_SECONDS
        upcoming = asyncio.ensure_future(anext(updates))
        try:
            while True:
                wake_at = min(check_at, spoke_at + KEEP_ALIVE_SECONDS)
                arrived, _ = await asyncio.wait([upcoming], timeout=wake_at - loop.time())
                if arrived:
                    if text := "".join(self._read(upcoming.result())):
                        yield Text(text)
                        spoke_at = loop.time()
                        check_at = spoke_at + KEEP_ALIVE_SECONDS
                    if done := await self._release():
                        if done.text and not self._streamed:
                            yield Text(done.text)
                        yield done
                        return
                    upcoming = asyncio.ensure_future(anext(updates))
                if (now := loop.time()) >= check_at:
                    await self._raise_if_held(is_late=now >= deadline)
                    check_at = now + min(now - began, KEEP_ALIVE_SECONDS)
                    check_at = min(check_at, deadline) if now < deadline else check_at
                if now >= spoke_at + KEEP_ALIVE_SECONDS:
                    yield KeepAlive()
                    spoke_at = now
        finally:
            self.close()
            upcoming.cancel()
            await asyncio.gather(upcoming, return_exceptions=True)
            await updates.aclose()

    def close(self) -> None:
        """The run goes on without its listener, as far as it can."""
        if (listener := self._pending.listener).is_open:
            listener.close()
            if not self._is_released:
                _in_background(partial(listener.tell_other_nodes, self._pending.row.id))

    def _read(self, update: Update) -> Iterator[str]:
        """Yields the text to send."""
        for item in update.items:
            if isinstance(item, TextDelta):
                yield self._streamed.add_delta(item) if self._streamed else ""
            elif item.event_type == "llm_response":
                yield self._read_response(item.payload)
            elif item.event_type == "waiting_for_caller":
                self._is_ready = item.payload["waits_for"] == "take"
            elif item.event_type in ENDING_EVENTS:
                self._ending = item
            elif self._streamed and is_failed_attempt(item):
                self._streamed.fail_attempt()

    def _read_response(self, payload: dict[str, Any]) -> str:
        self._response, total, used = payload, self._usage, payload["usage"]
        self._calls_made += len(payload["tool_calls"])
        self._usage = Usage(
            total.input_tokens + used["input_tokens"],
            total.output_tokens + used["output_tokens"],
            total.cache_read_tokens + used.get("cache_read_tokens", 0),
            total.cache_write_tokens + used.get("cache_write_tokens", 0),
        )
        try:
            is_cut = payload["finish_reason"] == "length"
            return self._streamed.end_step(payload["content"], is_cut=is_cut) if self._streamed else ""
        except TextDiverged:
            raise outcomes.interrupted(self._run.id) from None

    async def _release(self) -> Done | None:
        ending, response = self._ending, self._response
        if ending and (ending.event_type != "run_completed" or ending.payload["idle"]):
            raise outcomes.of_ending(self._run.id, ending.event_type, ending.payload)
        if not (ending or (self._is_ready and response)):
            return None
        text = self._streamed.whole if self._streamed else ending.payload["output"] if ending else response["content"]
        command = Release(self._pending, text, response["step"], self._calls_made, ending.sequence if ending else None)
        await _commit(command)
        if (reply := command.reply) is None:
            return None
        self._is_released = True
        if reply.tool_calls:
            return Done(reply.content, reply.tool_calls, "tool_calls", self._usage)
        return Done(reply.content, (), "length" if response["finish_reason"] == "length" else "stop", self._usage)

    async def _raise_if_held(self, *, is_late: bool) -> None:
        about = (self._run.tenant_id, self._run.id)
        if refusal := await in_thread(partial(outcomes.refusal_of, *about)):
            await _commit(CancelIfNotStarted(self._pending))
            raise refusal
        if is_late and (error := await in_thread(partial(outcomes.at_deadline, *about))):
            raise error


def _authenticate(key: BearerToken) -> Actor:
    actor = authentication.authenticate(key, or_bound=True)
    actor.require(Permission.SEND)
    return actor


async def _commit(command: Command) -> None:
    """A command that is on its way can't be withdrawn, so it is shielded from the request's end."""
    try:
        await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(writer.submit(command))), _WRITER_SECONDS)
    except TimeoutError:
        raise Unavailable("The database is not answering. Try again.") from None


_background: set[asyncio.Task[None]] = set()


def _in_background(work: Callable[[], None]) -> None:
    async def attempt() -> None:
        with contextlib.suppress(Error):  # The other nodes then start a run of their own for an equal request.
            await in_thread(work)

    _background.add(task := asyncio.create_task(attempt()))
    task.add_done_callback(_background.discard)
