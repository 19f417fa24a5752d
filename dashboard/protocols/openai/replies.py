"""Answers a completion request, whole or as a stream. A `ReplyFormat` says how one of OpenAI's two APIs writes it."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from django.http import HttpRequest, HttpResponse, HttpResponseBase

from handrail.tracing import TraceParent
from handrail.wire import to_json
from handrail_server.dashboard.api.conventions.authentication import bearer_of
from handrail_server.dashboard.api.conventions.errors import as_request_error
from handrail_server.dashboard.live import sse
from handrail_server.dashboard.protocols.openai.errors import error_response
from handrail_server.dashboard.protocols.openai.pictures import PictureDownloads
from handrail_server.dashboard.protocols.openai.reply_parts import ReplyParts, in_thread
from handrail_server.dashboard.server.asgi import DeferredResponse
from handrail_server.runs.completions import actions
from handrail_server.runs.completions.actions import Pending
from handrail_server.runs.completions.listeners import Listener, ListenerInDoubt
from handrail_server.runs.completions.request import CompletionRequest, Done, ReplyHead, ReplyPart
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.roles import Actor

RUN_HEADER = "Handrail-Run-Id"
_DOUBT_SECONDS = 0.25


class ReplyFormat(Protocol):
    """One instance writes one reply. A stream is `begin`, then `part` until a `Done`, or until an `error`."""

    def whole(self, head: ReplyHead, done: Done) -> dict[str, Any]: ...

    def begin(self, head: ReplyHead) -> str: ...

    def part(self, part: ReplyPart) -> str: ...

    def error(self, error: RequestError) -> str: ...


def respond(
    request: HttpRequest, actor: Actor, completion: CompletionRequest, format: ReplyFormat, *, stream: bool
) -> HttpResponseBase:
    """The status is sent with the reply's first part. Until then, even a stream's error has a status of its own."""
    listener = Listener()
    trace = TraceParent.parse(request.headers.get("traceparent"))
    begin = partial(actions.begin, actor, completion, listener, PictureDownloads().content_of, trace)
    answer = partial(_answer, request, actor, format, stream=stream, wants_json=completion.output is not None)
    vars(request).pop("_body", None)  # Django's copy of the history would stay in memory while the request is held.
    try:
        return DeferredResponse(partial(answer, begin()))
    except ListenerInDoubt:
        return DeferredResponse(partial(_answer_once_sure, request, begin, answer))
    except Exception:
        listener.close()
        raise


async def _answer_once_sure(
    request: HttpRequest, begin: Callable[[], Pending], answer: Callable[[Pending], Awaitable[HttpResponseBase]]
) -> HttpResponseBase:
    """The doubt ends within one lease: the other node either renews its own, or loses it."""
    while True:
        await asyncio.sleep(_DOUBT_SECONDS)
        try:
            pending = await in_thread(begin)
        except ListenerInDoubt:
            continue
        except Exception as error:
            return error_response(as_request_error(request, error))
        return await answer(pending)


async def _answer(
    request: HttpRequest, actor: Actor, format: ReplyFormat, pending: Pending, *, stream: bool, wants_json: bool
) -> HttpResponseBase:
    # Text from before a tool call, or from a rejected answer, would spoil JSON.
    is_json = wants_json or pending.agent.definition.output_schema is not None
    parts = ReplyParts(bearer_of(request), actor, pending, streams_text=stream and not is_json).follow()
    head = ReplyHead(pending.row.id, pending.agent.name, int(pending.row.inserted_at.timestamp()))
    try:
        response = (
            _Stream(request, format, head, await anext(parts), parts) if stream else await _whole(format, head, parts)
        )
    except Exception as error:
        response = error_response(as_request_error(request, error))
    response[RUN_HEADER] = pending.run.id
    return response


async def _whole(format: ReplyFormat, head: ReplyHead, parts: AsyncGenerator[ReplyPart]) -> HttpResponseBase:
    done = [part async for part in parts if isinstance(part, Done)]
    return HttpResponse(to_json(format.whole(head, done[0])), content_type="application/json; charset=utf-8")


class _Stream(sse.ServerSentEvents):
    def __init__(
        self,
        request: HttpRequest,
        format: ReplyFormat,
        head: ReplyHead,
        first: ReplyPart,
        rest: AsyncGenerator[ReplyPart],
    ) -> None:
        super().__init__()
        self._request, self._format, self._head, self._first, self._rest = request, format, head, first, rest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """A client takes a stream that simply ends for a whole one, so every failure is sent as an event."""
        async with contextlib.aclosing(self._rest) as parts:
            try:
                yield (self._format.begin(self._head) + self._format.part(self._first)).encode()
                async for part in parts:
                    yield self._format.part(part).encode()
            except Exception as error:
                yield self._format.error(as_request_error(self._request, error)).encode()


def server_sent_event(data: Any, name: str | None = None) -> str:
    line = sse.escape_line_breaks(to_json(data))
    return f"event: {name}\ndata: {line}\n\n" if name else f"data: {line}\n\n"
