"""The text that a model is writing, gathered from its pieces."""

import asyncio

from django.template.loader import render_to_string

from handrail_server.dashboard.pages.base.responses import StreamedCall
from handrail_server.dashboard.pages.components import markdown
from handrail_server.tenants.base.pubsub import TextDelta

TEMPLATE = "run/stream.html"


class StreamedText:
    """Pieces are never stored. A page that missed some shows what follows the gap, until the whole reply is in."""

    def __init__(self) -> None:
        self._call = (0, 0)
        self._text = ""
        self._end = 0
        self._drawn: tuple[StreamedCall | None, str] | None = None
        self._html = ""

    def add(self, piece: TextDelta) -> None:
        call = (piece.step, piece.attempt)
        if call > self._call:
            self._call, self._text, self._end = call, "", 0
        if call < self._call or piece.offset + len(piece.text) <= self._end:
            return
        if piece.offset > self._end:
            self._text, self._end = "", piece.offset
        self._text = (self._text + piece.text[self._end - piece.offset :])[-markdown.PROSE_CHARS :]
        self._end = piece.offset + len(piece.text)

    def text_of(self, writing: StreamedCall | None) -> str:
        if writing is None or (writing.step, writing.attempt) != self._call:
            return ""
        return self._text if len(self._text) == self._end else f"…{self._text}"

    async def draw(self, writing: StreamedCall | None) -> str:
        if (shown := (writing, self.text_of(writing))) != self._drawn:
            self._html, self._drawn = await asyncio.to_thread(_render, *shown), shown
        return self._html


def _render(writing: StreamedCall | None, text: str) -> str:
    return render_to_string(TEMPLATE, {"writing": writing, "written": markdown.render(text)})
