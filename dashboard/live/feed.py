"""Keeping one open page up to date. It reads the page again and sends what differs, so a lost hint loses nothing."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from enum import IntEnum

from dashboard.live import stream
from dashboard.live.reading import Reading, Viewer, read
from tenants import hints
from tenants.refusals import Refusal

SHORTEST_GAP = 0.2
LONGEST_GAP = 5.0
PATIENCE = 20.0
"""Seconds that a browser has to confirm a message."""


class Closing(IntEnum):
    """Why the server closed a socket. The page's script comes back after TRY_AGAIN only."""

    NO_ACCESS = 4403
    TRY_AGAIN = 4503


class Feed:
    def __init__(self, viewer: Viewer, send: Callable[[str], Awaitable[None]]) -> None:
        self._viewer = viewer
        self._send = send
        self._sent: dict[str, str] = {}
        self._stream = stream.Stream()
        self._wake = asyncio.Event()
        self._confirmed = asyncio.Event()
        self._stale = False
        self._reading: Reading

    def confirm(self) -> None:
        self._confirmed.set()

    async def run(self) -> Closing:
        try:
            self._reading = await read(self._viewer)
            stop = hints.listen(self._reading.actor.tenant.id, self._listener(asyncio.get_running_loop()))
            try:
                return await self._follow()
            finally:
                stop()
        except Refusal:
            return Closing.NO_ACCESS
        except TimeoutError:
            return Closing.TRY_AGAIN

    async def _follow(self) -> Closing:
        role, read_at, was_read = self._reading.actor.role, time.monotonic(), True
        # Something may have changed between the first reading and the start of listening.
        self._mark_stale()
        while self._reading.actor.role == role:
            await self._send_changes(even_none=was_read)
            await asyncio.sleep(SHORTEST_GAP)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(read_at + LONGEST_GAP - time.monotonic()):
                    await self._wake.wait()
            self._wake.clear()
            if was_read := self._stale or time.monotonic() >= read_at + LONGEST_GAP:
                self._stale, read_at = False, time.monotonic()
                self._reading = await read(self._viewer)
        return Closing.NO_ACCESS

    async def _send_changes(self, even_none: bool) -> None:
        """A message with no fragments tells the page that it is still live."""
        page, fragments = self._reading.page, self._reading.fragments
        if page.streamed_run:
            html = await asyncio.to_thread(stream.render, page.writing, self._stream.text_of(page.writing))
            fragments = {**fragments, stream.TEMPLATE: html}
        changed = [html for name, html in fragments.items() if self._sent.get(name) != html]
        self._sent = fragments
        if changed or even_none:
            # daphne buffers without limit for a reader that has stalled, so only one message is ever under way.
            self._confirmed.clear()
            await self._send("\n" + "".join(changed))
            async with asyncio.timeout(PATIENCE):
                await self._confirmed.wait()

    def _listener(self, loop: asyncio.AbstractEventLoop) -> hints.Listener:
        def hear(hint: hints.Hint) -> None:
            page = self._reading.page
            if isinstance(hint, hints.Text):
                if hint.run_id == page.streamed_run:
                    loop.call_soon_threadsafe(self._add_text, hint)
            elif (
                not hint.topics
                or hint.topics & {"asks", "config"}
                or (hint.trees and page.every_tree)
                or page.tree in hint.trees
            ):
                loop.call_soon_threadsafe(self._mark_stale)

        return hear

    def _add_text(self, piece: hints.Text) -> None:
        self._stream.add(piece)
        self._wake.set()

    def _mark_stale(self) -> None:
        self._stale = True
        self._wake.set()
