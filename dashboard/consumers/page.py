"""The socket of an open page, at `/live?page=PATH`.

Whenever something changes, the consumer renders the page again and sends the HTML fragments that differ. The browser
confirms each message.
"""

import asyncio
import contextlib
import logging
import math
import time
from enum import IntEnum

from django.conf import settings
from django.template.loader import render_to_string

from handrail_server.dashboard.live import broadcast
from handrail_server.dashboard.live.channel_layer import GroupMessage
from handrail_server.dashboard.live.page_reader import PageReader, Snapshot, Viewer, open_pages
from handrail_server.dashboard.live.partial_reply import PartialReply
from handrail_server.dashboard.pages.base.responses import StreamedCall
from handrail_server.dashboard.pages.components import markdown
from handrail_server.runs.writer import writer
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.base.pubsub import TextDelta
from handrail_server.workers.gateway.consumer import SocketConsumer

logger = logging.getLogger(__name__)

MIN_GAP_SECONDS = 0.2
"""The shortest time between two messages to a page."""
POLL_SECONDS = 5.0
"""A page is read again after this long, even if no change was announced."""
BUSY_SHARE = 0.08
"""The part of a core that all open pages of a busy node should use together. A costlier page therefore waits longer."""
MAX_LAG_SECONDS = 1.0
"""The longest that a page waits for that reason, once a change has been announced."""
MAX_BUSY_POLL_SECONDS = 20.0
"""The longest that it waits otherwise."""
CONFIRM_SECONDS = 20.0
"""How long a browser has to confirm a message."""


class CloseCode(IntEnum):
    """Why the server closed a socket. The page's script reconnects only after `TRY_AGAIN`."""

    NO_ACCESS = 4403
    TRY_AGAIN = 4503


class PageConsumer(SocketConsumer):
    """Keeps one open page up to date."""

    _snapshot: Snapshot

    def __init__(self) -> None:
        super().__init__()
        self._sent: dict[str, str] = {}
        """The HTML that the browser has, by template."""
        self._text = StreamedText(None)
        self._wake = asyncio.Event()
        self._confirmed = asyncio.Event()
        self._changed_at = self._access_changed_at = -math.inf

    async def connect(self) -> None:
        # Access is checked after accepting. A script can't tell a refused handshake from an outage, but it can read a
        # close code.
        await self.accept()
        session_key = self.scope["session"].session_key or ""
        csrf_token = self.scope["cookies"].get(settings.CSRF_COOKIE_NAME, "")
        self.start_task(self._update_then_close(Viewer(session_key, csrf_token, self.query_parameter("page"))))

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        self._confirmed.set()

    async def data_changed(self, message: GroupMessage) -> None:
        self._changed_at = time.monotonic()
        self._wake.set()

    async def access_changed(self, message: GroupMessage) -> None:
        self._access_changed_at = time.monotonic()
        self._wake.set()

    async def text_delta(self, message: GroupMessage) -> None:
        for delta in broadcast.deltas_in(message):
            self._text.add(delta)
        self._wake.set()

    async def _update_then_close(self, viewer: Viewer) -> None:
        code = CloseCode.NO_ACCESS
        try:
            with contextlib.suppress(RequestError), contextlib.closing(PageReader(viewer)) as reader:
                await self._update_until_role_changes(reader)
        except TimeoutError:
            code = CloseCode.TRY_AGAIN
        except Exception:
            logger.exception("A live page could not be read")
            code = CloseCode.TRY_AGAIN
        await self.close(code.value)

    async def _update_until_role_changes(self, reader: PageReader) -> None:
        await self._read(reader, since=time.monotonic())
        role, must_send, sent_at = self._snapshot.actor.role, True, time.monotonic()
        while self._snapshot.actor.role == role:
            await self._send_changes(even_if_none=must_send)
            await asyncio.sleep(MIN_GAP_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(self._next_read_at(), sent_at + POLL_SECONDS) - time.monotonic()):
                    await self._wake.wait()
            self._wake.clear()
            must_send = time.monotonic() >= sent_at + POLL_SECONDS
            if time.monotonic() >= self._next_read_at():
                await self._read(reader, since=max(self._snapshot.rendering.began, self._access_changed_at))
                must_send = True
            sent_at = time.monotonic() if must_send else sent_at

    async def _read(self, reader: PageReader, since: float) -> None:
        """Takes a new snapshot, and joins the groups that announce changes to what it shows."""
        self._snapshot = await reader.read(since)
        tenant_id, page = self._snapshot.actor.tenant.id, self._snapshot.rendering.page
        groups = {broadcast.access_group(tenant_id), broadcast.asks_group(tenant_id)}
        if page.every_tree:
            groups.add(broadcast.runs_group(tenant_id))
        if page.evals:
            groups.add(broadcast.evals_group(tenant_id))
        if page.tree:
            groups.add(broadcast.tree_group(page.tree))
        if page.streamed_run:
            groups |= {broadcast.text_group(page.streamed_run), broadcast.text_so_far_group(page.streamed_run)}
        if await self.set_groups(groups):
            # A change between the snapshot and the join was announced to nobody, so the page is read once more.
            self._access_changed_at = time.monotonic()
        if page.streamed_run and page.streamed_run != self._text.run_id:
            self._text = StreamedText(page.streamed_run)
            await broadcast.request_text_so_far(page.streamed_run)

    def _next_read_at(self) -> float:
        """It is counted from the start of the rendering, so pages that share a rendering also share the next one."""
        rendered_at = self._snapshot.rendering.began
        if self._access_changed_at >= min(rendered_at, self._snapshot.checked_at):
            return rendered_at
        has_news = self._changed_at >= rendered_at
        gap = 0 if has_news else POLL_SECONDS
        if writer.is_busy():
            fair_gap = self._snapshot.cpu_seconds * open_pages() / BUSY_SHARE
            gap = max(gap, min(fair_gap, MAX_LAG_SECONDS if has_news else MAX_BUSY_POLL_SECONDS))
        return rendered_at + gap

    async def _send_changes(self, even_if_none: bool) -> None:
        """A message with no fragments tells the page that it is still live."""
        page, fragments = self._snapshot.rendering.page, self._snapshot.rendering.fragments
        if page.streamed_run:
            fragments = {**fragments, _STREAMED_TEXT_TEMPLATE: await self._text.render(page.writing)}
        changed = [html for name, html in fragments.items() if self._sent.get(name) != html]
        self._sent = fragments
        if changed or even_if_none:
            # Waiting for the confirmation keeps messages from piling up behind a slow browser.
            self._confirmed.clear()
            await self.send("\n" + "".join(changed))
            async with asyncio.timeout(CONFIRM_SECONDS):
                await self._confirmed.wait()


_STREAMED_TEXT_TEMPLATE = "runs/transcript/streamed_text.html"


class StreamedText:
    """What one run's model is writing. If a piece is lost, the page shows the text after it until the reply ends."""

    def __init__(self, run_id: int | None) -> None:
        self.run_id = run_id
        self._reply = PartialReply()
        self._rendered: tuple[StreamedCall | None, str] | None = None
        self._html = ""

    def add(self, delta: TextDelta) -> None:
        if delta.run_id == self.run_id:
            self._reply.add(delta)

    def text_of(self, call: StreamedCall | None) -> str:
        written = self._reply.delta
        if call != StreamedCall(written.step, written.attempt):
            return ""
        return f"…{written.text}" if written.offset else written.text

    async def render(self, call: StreamedCall | None) -> str:
        if (shown := (call, self.text_of(call))) != self._rendered:
            self._html, self._rendered = await asyncio.to_thread(_render_streamed_text, *shown), shown
        return self._html


def _render_streamed_text(call: StreamedCall | None, text: str) -> str:
    return render_to_string(_STREAMED_TEXT_TEMPLATE, {"writing": call, "written": markdown.render(text)})
