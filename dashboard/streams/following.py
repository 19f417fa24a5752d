"""Following one run to its end. Events are read by cursor, so a lost hint only costs time."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass

from handrail_server.dashboard.streams.reading import ENDINGS, Page, read_page
from handrail_server.runs.history import ShownEvent
from handrail_server.runs.models import Run
from handrail_server.tenants import hints
from handrail_server.tenants.bearers import Bearer
from handrail_server.tenants.hints import Text

SHORTEST_GAP = 0.05
LONGEST_GAP = 5.0
HELD_CHARS = 256 * 1024
"""Of text that a reader has yet to take. Beyond it the oldest is dropped, which the offsets show."""

_AFTER_TEXT = ("llm_response", "retry", *ENDINGS)


@dataclass(frozen=True)
class News:
    """With no items, it says that the run is still being followed."""

    items: list[ShownEvent | Text]
    open_asks: frozenset[int] = frozenset()


class Follower:
    def __init__(self, key: Bearer, run: Run, after: int = 0, *, with_text: bool = False) -> None:
        self._key = key
        self._run_id, self._tree, self._tenant_id = run.id, run.root_run_id, run.tenant_id
        self._cursor = after
        self._with_text = with_text
        self._text = _HeldText()
        self._wake = asyncio.Event()
        self._stale = True

    async def follow(self) -> AsyncGenerator[News]:
        """Reads no further than its consumer has taken. Raises a refusal once the key or the run is gone."""
        stop = hints.listen(self._tenant_id, self._listener(asyncio.get_running_loop()))
        try:
            read_at = 0.0
            while True:
                self._wake.clear()
                if self._stale or time.monotonic() >= read_at + LONGEST_GAP:
                    self._stale, read_at = False, time.monotonic()
                    page = await read_page(self._key, self._run_id, self._cursor)
                    yield News(list(self._in_order(page)), page.open_asks)
                    if page.ended:
                        return
                    if page.more:
                        self._stale = True
                        continue
                elif pieces := list(self._text.take()):
                    yield News([*pieces])
                await asyncio.sleep(SHORTEST_GAP)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(read_at + LONGEST_GAP - time.monotonic()):
                        await self._wake.wait()
        finally:
            stop()

    def _in_order(self, page: Page) -> Iterator[ShownEvent | Text]:
        """A step's text goes after its request and before its reply, though it comes by another road."""
        for event in page.events:
            if event.event_type in ("llm_request", "llm_response"):
                self._text.begun = event.payload["step"]
            if event.event_type in _AFTER_TEXT:
                yield from self._text.take()
            if event.event_type == "llm_response":
                self._text.answered = event.payload["step"]
            self._cursor = event.sequence
            yield event
        if not page.more and not page.ended:
            self._text.begun = max(self._text.begun, page.step)
            yield from self._text.take()

    def _listener(self, loop: asyncio.AbstractEventLoop) -> hints.Listener:
        def hear(hint: hints.Hint) -> None:
            if isinstance(hint, Text):
                if self._with_text and hint.run_id == self._run_id:
                    loop.call_soon_threadsafe(self._add_text, hint)
            elif self._tree in hint.trees or "config" in hint.topics or ("runs" in hint.topics and not hint.trees):
                loop.call_soon_threadsafe(self._mark_stale)

        return hear

    def _add_text(self, piece: Text) -> None:
        self._text.add(piece)
        self._stale |= piece.step > self._text.begun
        self._wake.set()

    def _mark_stale(self) -> None:
        self._stale = True
        self._wake.set()


class _HeldText:
    def __init__(self) -> None:
        self.begun = 0
        self.answered = 0
        """The last steps whose request, and whose reply, the reader has been given."""
        self._pieces: deque[Text] = deque()
        self._chars = 0

    def add(self, piece: Text) -> None:
        if piece.text:
            self._pieces.append(piece)
            self._chars += len(piece.text)
        while self._chars > HELD_CHARS and len(self._pieces) > 1:
            self._pop()

    def take(self) -> Iterator[Text]:
        while self._pieces and self._pieces[0].step <= self.begun:
            if (piece := self._pop()).step > self.answered:
                yield piece

    def _pop(self) -> Text:
        piece = self._pieces.popleft()
        self._chars -= len(piece.text)
        return piece
