"""Turns the pieces of a model's replies into text messages.

Pieces can overlap or be missing, and a retried call begins its text again. A message in AG-UI can only grow, so a piece
that doesn't fit is left out. The whole reply, or else a snapshot, makes up for it.
"""

from collections.abc import Iterable, Iterator

from ag_ui.core import BaseEvent, TextMessageContentEvent, TextMessageEndEvent, TextMessageStartEvent

from handrail_server.dashboard.protocols.ag_ui.threads import reply_id
from handrail_server.tenants.base.pubsub import TextDelta


class TextMessages:
    def __init__(self, delivered: Iterable[str]) -> None:
        self.delivered = set(delivered)
        """The ids of the messages that the client has whole, or will have with the next snapshot."""
        self._open_id: str | None = None
        self._attempt = 0
        self._text = ""

    @property
    def is_open(self) -> bool:
        return self._open_id is not None

    def is_replaced_by(self, delta: TextDelta) -> bool:
        """Whether the open message is from an attempt that has failed. Only a snapshot can take its text back."""
        return self._open_id == reply_id(delta.run_id, delta.step) and delta.attempt != self._attempt

    def add(self, delta: TextDelta) -> Iterator[BaseEvent]:
        if (id := reply_id(delta.run_id, delta.step)) in self.delivered:
            return
        if id != self._open_id and delta.offset == 0:
            yield from self._open(id)
            self._attempt = delta.attempt
        if id == self._open_id and delta.offset <= len(self._text):
            yield from self._append(id, delta.text[len(self._text) - delta.offset :])

    def complete(self, id: str, text: str) -> Iterator[BaseEvent]:
        """Sends what the client lacks of a stored message."""
        if id in self.delivered:
            return
        self.delivered.add(id)
        if id != self._open_id:
            yield from self._open(id)
        if text.startswith(self._text):
            yield from self._append(id, text[len(self._text) :])
        yield from self.close()

    def close(self) -> Iterator[BaseEvent]:
        if self._open_id:
            yield TextMessageEndEvent(message_id=self._open_id)
        self._open_id, self._text = None, ""

    def _open(self, id: str) -> Iterator[BaseEvent]:
        yield from self.close()
        self._open_id = id
        yield TextMessageStartEvent(message_id=id, role="assistant")

    def _append(self, id: str, text: str) -> Iterator[BaseEvent]:
        if text:
            self._text += text
            yield TextMessageContentEvent(message_id=id, delta=text)
