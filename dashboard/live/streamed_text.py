"""The reply that a model is still writing, put together from its pieces for a run's page."""

import asyncio

from django.template.loader import render_to_string

from handrail_server.dashboard.pages.base.responses import StreamedCall
from handrail_server.dashboard.pages.components import markdown
from handrail_server.tenants.base.pubsub import TextDelta

TEMPLATE = "runs/transcript/streamed_text.html"


class StreamedText:
    """The pieces are never stored. A page that missed some shows the text after the gap, until the whole reply
    arrives.
    """

    def __init__(self) -> None:
        self._call = (0, 0)
        self._text = ""
        self._end = 0
        self._rendered: tuple[StreamedCall | None, str] | None = None
        self._html = ""

    def add(self, delta: TextDelta) -> None:
        call = (delta.step, delta.attempt)
        if call > self._call:
            self._call, self._text, self._end = call, "", 0
        if call < self._call or delta.offset + len(delta.text) <= self._end:
            return
        if delta.offset > self._end:
            self._text, self._end = "", delta.offset
        self._text = (self._text + delta.text[self._end - delta.offset :])[-markdown.PROSE_CHARS :]
        self._end = delta.offset + len(delta.text)

    def text_of(self, call: StreamedCall | None) -> str:
        if call is None or (call.step, call.attempt) != self._call:
            return ""
        return self._text if len(self._text) == self._end else f"…{self._text}"

    async def render(self, call: StreamedCall | None) -> str:
        if (shown := (call, self.text_of(call))) != self._rendered:
            self._html, self._rendered = await asyncio.to_thread(_render, *shown), shown
        return self._html


def _render(call: StreamedCall | None, text: str) -> str:
    return render_to_string(TEMPLATE, {"writing": call, "written": markdown.render(text)})
