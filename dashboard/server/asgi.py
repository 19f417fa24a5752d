"""The types of ASGI, and two helpers for its messages."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from django.http import HttpResponse

Scope = dict[str, Any]
Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Any, Any, Any], Awaitable[Any]]
"""Django and Channels each have their own types for the three arguments."""

BODY_BYTES = "handrail.body_bytes"
"""The key in a request's scope that holds the size of its body. A chunked request has no header that tells it."""


async def send_response(send: Send, response: HttpResponse) -> None:
    headers = [(name.encode(), value.encode("latin-1")) for name, value in response.items()]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.content})


def starts_stream(start: Message) -> bool:
    """Whether an `http.response.start` message begins a response of unknown length."""
    return not any(name.lower() == b"content-length" for name, _ in start["headers"])
