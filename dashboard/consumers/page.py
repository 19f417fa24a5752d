"""The socket of an open page, at `/live?page=PATH`. The server sends HTML, and the browser confirms each message.

JOINED: Keeping one open page up to date. It reads the page again and sends what differs, so a lost hint loses nothing.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from enum import IntEnum
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.conf import settings
from django.http.cookie import parse_cookie

from handrail_server.dashboard.live import streamed_text
from handrail_server.dashboard.live.page_reader import PageReader, Snapshot, Viewer
from handrail_server.runs.writer import writer
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import RequestError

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


async def _feed_then_close(feed: "Feed", send: Send) -> None:
    try:
        closing = await feed.run()
    except Exception:
        logger.exception("A live page could not be read")
        closing = CloseCode.TRY_AGAIN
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


SHORTEST_GAP = 0.2
LONGEST_GAP = 5.0
BUSY_SHARE = 0.08
"""Of a busy node's time, for all open pages together. The more a page costs, the longer it then waits."""
LONGEST_BUSY_GAP = 20.0
"""Reached only when dozens of different pages are open."""
PATIENCE = 20.0
"""Seconds that a browser has to confirm a message."""


class CloseCode(IntEnum):
    """Why the server closed a socket. The page's script comes back after TRY_AGAIN only."""

    NO_ACCESS = 4403
    TRY_AGAIN = 4503


class Feed:
    _open = 0

    def __init__(self, viewer: Viewer, send: Callable[[str], Awaitable[None]]) -> None:
        self._viewer = viewer
        self._send = send
        self._sent: dict[str, str] = {}
        self._stream = streamed_text.StreamedText()
        self._wake = asyncio.Event()
        self._confirmed = asyncio.Event()
        self._changed_at = -math.inf
        self._access_changed_at = -math.inf
        self._reading: Snapshot

    def confirm(self) -> None:
        self._confirmed.set()

    async def run(self) -> CloseCode:
        Feed._open += 1
        try:
            with contextlib.closing(PageReader(self._viewer)) as reader:
                self._reading = await reader.read(since=time.monotonic())
                stop = pubsub.subscribe(self._reading.actor.tenant.id, self._listener(asyncio.get_running_loop()))
                try:
                    return await self._follow(reader)
                finally:
                    stop()
        except RequestError:
            return CloseCode.NO_ACCESS
        except TimeoutError:
            return CloseCode.TRY_AGAIN
        finally:
            Feed._open -= 1

    async def _follow(self, reader: PageReader) -> CloseCode:
        role, is_due = self._reading.actor.role, True
        # Anything may have changed between the first reading and the start of listening.
        sent_at = self._access_changed_at = time.monotonic()
        while self._reading.actor.role == role:
            await self._send_changes(even_none=is_due)
            await asyncio.sleep(SHORTEST_GAP)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(self._next_reading(), sent_at + LONGEST_GAP) - time.monotonic()):
                    await self._wake.wait()
            self._wake.clear()
            is_due = time.monotonic() >= sent_at + LONGEST_GAP
            if time.monotonic() >= self._next_reading():
                self._reading = await reader.read(since=max(self._reading.drawing.began, self._access_changed_at))
                is_due = True
            sent_at = time.monotonic() if is_due else sent_at
        return CloseCode.NO_ACCESS

    def _next_reading(self) -> float:
        """Counted from the drawing, so that the pages which share one come for the next together."""
        drawn_at = self._reading.drawing.began
        if self._access_changed_at >= min(drawn_at, self._reading.admitted_at):
            return drawn_at
        gap = 0 if self._changed_at >= drawn_at else LONGEST_GAP
        if writer.is_busy():
            gap = max(gap, min(self._reading.seconds * Feed._open / BUSY_SHARE, LONGEST_BUSY_GAP))
        return drawn_at + gap

    async def _send_changes(self, even_none: bool) -> None:
        """A message with no fragments tells the page that it is still live."""
        page, fragments = self._reading.drawing.page, self._reading.drawing.fragments
        if page.streamed_run:
            fragments = {**fragments, streamed_text.TEMPLATE: await self._stream.draw(page.writing)}
        changed = [html for name, html in fragments.items() if self._sent.get(name) != html]
        self._sent = fragments
        if changed or even_none:
            # daphne buffers without limit for a reader that has stalled, so only one message is ever under way.
            self._confirmed.clear()
            await self._send("\n" + "".join(changed))
            async with asyncio.timeout(PATIENCE):
                await self._confirmed.wait()

    def _listener(self, loop: asyncio.AbstractEventLoop) -> pubsub.Subscriber:
        def hear(hint: pubsub.Message) -> None:
            page = self._reading.drawing.page
            if isinstance(hint, pubsub.TextDelta):
                if hint.run_id == page.streamed_run:
                    loop.call_soon_threadsafe(self._add_text, hint)
            elif not hint.topics or "config" in hint.topics:  # The viewer may have lost their access.
                self._access_changed_at = time.monotonic()
                loop.call_soon_threadsafe(self._wake.set)
            elif "asks" in hint.topics or (hint.trees and page.every_tree) or page.tree in hint.trees:
                before, self._changed_at = self._changed_at, time.monotonic()
                if before < self._reading.drawing.began:
                    loop.call_soon_threadsafe(self._wake.set)

        return hear

    def _add_text(self, piece: pubsub.TextDelta) -> None:
        self._stream.add(piece)
        self._wake.set()
