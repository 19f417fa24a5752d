"""Keeps other sites away from the pages' socket. A browser sends our cookies with a socket that any site opens."""

from typing import Any
from urllib.parse import urlsplit

from channels.middleware import BaseMiddleware
from channels.security.websocket import OriginValidator, WebsocketDenier
from django.conf import settings


class SameOriginValidator(BaseMiddleware):
    """Accepts only the origin that the request was sent to, and that of `HANDRAIL_PUBLIC_URL`.

    Channels' `AllowedHostsOriginValidator` is not strict enough: it ignores the scheme and the port, and accepts every
    origin on a server that answers to any host name.
    """

    async def __call__(self, scope: Any, receive: Any, send: Any) -> Any:
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        schemes = ["https"] if settings.PUBLIC_URL.startswith("https:") else ["http", "https"]
        allowed = [f"{scheme}://{headers.get(b'host', '')}" for scheme in schemes]
        if settings.PUBLIC_URL:
            allowed.append(settings.PUBLIC_URL)
        if all(map(_is_url, [headers.get(b"origin", ""), *allowed])):
            await OriginValidator(self.inner, allowed)(scope, receive, send)
        else:
            await WebsocketDenier()(scope, receive, send)


def _is_url(text: str) -> bool:
    try:
        return bool((parts := urlsplit(text)).hostname) and parts.port != 0
    except ValueError:
        return False
