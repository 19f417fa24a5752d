"""The types of ASGI, and two helpers for its messages."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from django.http import HttpResponse, HttpResponseBase

Scope = dict[str, Any]
Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Any, Any, Any], Awaitable[Any]]
"""Django and Channels each have their own types for the three arguments."""

BODY_BYTES = "handrail.body_bytes"
"""The key in a request's scope that holds the size of its body. A chunked request has no header that tells it."""


class DeferredResponse(HttpResponseBase):
    """What a view returns if even the status is not known yet. The request then waits with no thread.

    `resolve` runs on the event loop, and is cancelled if the client leaves. Its response gets this one's headers too.
    """

    streaming = True

    def __init__(self, resolve: Callable[[], Awaitable[HttpResponseBase]]) -> None:
        super().__init__(content_type="application/json")
        self._resolve = resolve

    async def resolve(self) -> HttpResponseBase:
        response = await self._resolve()
        for name, value in self.items():
            response.setdefault(name, value)
        if isinstance(response, HttpResponse):
            response["Content-Length"] = len(response.content)
        return response


async def send_response(send: Send, response: HttpResponse) -> None:
    headers = [(name.encode(), value.encode("latin-1")) for name, value in response.items()]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.content})


def starts_stream(start: Message) -> bool:
    """Whether an `http.response.start` message begins a response of unknown length."""
    return not any(name.lower() == b"content-length" for name, _ in start["headers"])
