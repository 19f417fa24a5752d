"""Answers a completion request, whole or as a stream. A `ReplyFormat` says how one of OpenAI's two APIs writes it."""

from typing import Any, Protocol

from handrail.wire import to_json
from handrail_server.runs.completions.request import Done, ReplyHead, ReplyPart
from handrail_server.tenants.base.errors import RequestError


class ReplyFormat(Protocol):
    """One instance writes one reply. A stream is `begin`, then `part` until a `Done`, or until an `error`."""

    def whole(self, head: ReplyHead, done: Done) -> dict[str, Any]: ...

    def begin(self, head: ReplyHead) -> str: ...

    def part(self, part: ReplyPart) -> str: ...

    def error(self, error: RequestError) -> str: ...


def server_sent_event(data: Any, name: str | None = None) -> str:
    """Escapes three characters that JSON allows, but that many clients take for line breaks."""
    line = to_json(data).replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")
    return f"event: {name}\ndata: {line}\n\n" if name else f"data: {line}\n\n"
