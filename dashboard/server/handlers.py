"""The two ways in which a request reaches its view: Django's own ASGI handler for pages, and a shorter one for REST."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import cast

from asgiref.sync import ThreadSensitiveContext
from django.core.handlers.asgi import ASGIHandler, ASGIRequest
from django.core.handlers.exception import convert_exception_to_response
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import resolve

from handrail_server.dashboard.server.asgi import DeferredResponse, Message, Receive, Scope, Send, starts_stream
from handrail_server.dashboard.server.request_threads import ThreadLease
from handrail_server.tenants.base.errors import RequestError

_BAD_CONTENT_TYPE = "The Content-Type header is malformed."
"""The cause of any `LookupError` or `ValueError` while Django builds a request."""


class PageHandler:
    """Runs Django's handler, with all its middleware, on the request's thread."""

    def __init__(self) -> None:
        self._django = ASGIHandler()

    async def __call__(self, lease: ThreadLease, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun, streaming = False, asyncio.Event()

        async def send_and_release(message: Message) -> None:
            nonlocal has_begun
            if not has_begun and starts_stream(message):
                lease.release()  # The view is done, and a download can take long.
                streaming.set()
            has_begun = True
            await send(message)

        async def receive_for_django() -> Message:
            """Tells Django that the client has gone only if that should end a stream.

            Django would drop a form that was sent just before its tab was closed. It would also leave the request's
            body in a reference cycle, which only the garbage collector frees.
            """
            if (message := await receive())["type"] == "http.disconnect":
                await streaming.wait()
            return message

        try:
            async with ThreadSensitiveContext(executor=lease):
                await self._django(scope, receive_for_django, send_and_release)  # type: ignore[arg-type]
        except (LookupError, ValueError) as error:
            if has_begun:
                raise
            raise RequestError(_BAD_CONTENT_TYPE) from error


def stay_synchronous(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Middleware that does nothing but be the innermost one, and synchronous.

    Django then calls all the middleware above it synchronously too. Otherwise each of them would cross from the event
    loop to the request's thread and back twice, and on a busy node every crossing waits its turn.
    """
    return lambda request: get_response(request)


class RestHandler:
    """Calls the view of a REST or metrics request directly, in one visit to the request's thread.

    These requests need none of the middleware. They carry no cookies, so sessions and CSRF don't apply. And workers and
    Prometheus reach a node at addresses of its own, which the host check and the redirect to HTTPS would refuse.
    Django's handler would also visit the thread four times, and sending a message would cost about 18% more.
    """

    def __init__(self) -> None:
        self._django = ASGIHandler()

    async def __call__(self, lease: ThreadLease, scope: Scope, receive: Receive, send: Send) -> None:
        with await self._django.read_body(receive) as body:  # type: ignore[arg-type]
            try:
                request = ASGIRequest(scope, body)
            except (LookupError, ValueError) as error:
                raise RequestError(_BAD_CONTENT_TYPE) from error
            response = await lease.run_and_release(partial(_respond, request))
        sending = self._send(response, send)
        if not response.streaming:
            await sending
            return
        # The only message still to come is the disconnect, which also follows the end of the response.
        stream = asyncio.create_task(sending)
        disconnect = asyncio.ensure_future(receive())
        disconnect.add_done_callback(lambda _: stream.cancel())
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await stream
        finally:
            disconnect.cancel()

    async def _send(self, response: HttpResponseBase, send: Send) -> None:
        if isinstance(response, DeferredResponse):
            response = await response.resolve()
        await self._django.send_response(response, send)


def _respond(request: HttpRequest) -> HttpResponseBase:
    with contextlib.closing(request):  # Closing it deletes the temporary files of an upload.
        return cast(HttpResponseBase, _call_view(request))


@convert_exception_to_response
def _call_view(request: HttpRequest) -> HttpResponseBase:
    match = request.resolver_match = resolve(request.path_info)
    response: HttpResponseBase = match.func(request, *match.args, **match.kwargs)
    return response
