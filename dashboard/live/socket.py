"""The socket of an open page, at `/live?page=PATH`. The server sends HTML, and the browser confirms each message."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.conf import settings
from django.http.cookie import parse_cookie

from handrail_server.dashboard.live.feed import Closing, Feed
from handrail_server.dashboard.live.reading import Viewer

logger = logging.getLogger(__name__)

Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[dict[str, Any]], Awaitable[None]]


async def application(scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
    if (await receive())["type"] != "websocket.connect":
        return
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    if not _is_own_origin(headers):
        await send({"type": "websocket.close"})
        return
    # A refused handshake looks like an outage to a script. A close code tells it not to come back.
    await send({"type": "websocket.accept"})
    feed = Feed(_viewer(scope, headers), lambda html: send({"type": "websocket.send", "text": html}))
    feeding = asyncio.create_task(_feed_then_close(feed, send))
    try:
        while (await receive())["type"] == "websocket.receive":
            feed.confirm()
    finally:
        feeding.cancel()


async def _feed_then_close(feed: Feed, send: Send) -> None:
    try:
        closing = await feed.run()
    except Exception:
        logger.exception("A live page could not be read")
        closing = Closing.TRY_AGAIN
    await send({"type": "websocket.close", "code": closing.value})


def _is_own_origin(headers: Mapping[str, str]) -> bool:
    """Browsers send cookies with any site's socket, so this is what keeps other sites out."""
    origin, host = headers.get("origin", "").lower(), headers.get("host", "").lower()
    schemes = ["https"] if settings.PUBLIC_URL.startswith("https:") else ["http", "https"]
    own = [f"{scheme}://{host}" for scheme in schemes] if host else []
    if settings.PUBLIC_URL:
        public = urlsplit(settings.PUBLIC_URL.lower())
        own.append(f"{public.scheme}://{public.netloc}")
    return origin in own


def _viewer(scope: Mapping[str, Any], headers: Mapping[str, str]) -> Viewer:
    cookies = parse_cookie(headers.get("cookie", ""))
    page = parse_qs(scope["query_string"].decode("latin-1")).get("page", [""])[0]
    return Viewer(cookies.get(settings.SESSION_COOKIE_NAME, ""), cookies.get(settings.CSRF_COOKIE_NAME, ""), page)
