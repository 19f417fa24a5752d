"""Text of any size, of which a page carries only what is cheap."""

import json
from dataclasses import dataclass, replace
from typing import Any

from django.utils.safestring import SafeString

from handrail_server.dashboard.pages.base.responses import Partial
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components import markdown
from handrail_server.dashboard.pages.components.invisible_characters import escape_invisible
from handrail_server.tenants.base.errors import NotFound

INLINE_BYTES = 2048
_OPEN_CHARS, _OPEN_LINES = 400, 10
_GIST_CHARS = 160


@dataclass(frozen=True)
class Payload:
    url: str
    """Where all of it is."""
    size: int
    text: str | None = None
    """None if it is too large to come with the page."""
    gist: str = ""
    is_code: bool = True
    html: SafeString | None = None
    """Set for a model's Markdown."""

    @property
    def is_short(self) -> bool:
        return self.text is not None and len(self.text) <= _OPEN_CHARS and self.text.count("\n") < _OPEN_LINES


@dataclass(frozen=True)
class Prose:
    """A message that is there to be read, so it gets more room than a payload."""

    text: str
    html: SafeString | None
    """None for what a person wrote, which is shown as it was typed."""
    whole: Payload | None
    """Set if `text` is only the beginning."""


def payload(value: Any, url: str, *, is_code: bool = True) -> Payload:
    text = pretty(value)
    size = len(text.encode())
    return Payload(url, size, text if size <= INLINE_BYTES else None, one_line(text), is_code)


def markdown_payload(text: str, url: str) -> Payload:
    """What a model wrote for another to read, such as a task or a report."""
    plain = payload(text, url, is_code=False)
    return replace(plain, html=markdown.render_stored(text)) if plain.is_short else plain


def prose(text: str, url: str, *, is_markdown: bool) -> Prose:
    head = text[: markdown.PROSE_CHARS]
    whole = Payload(url, len(text.encode()), gist="Cut here. Show all of it", is_code=False) if head != text else None
    return Prose(head, markdown.render_stored(head) if is_markdown else None, whole)


def pretty(value: Any) -> str:
    return value if isinstance(value, str) else pretty_json(value)


def pretty_json(value: Any) -> str:
    return escape_invisible(json.dumps(value, indent=2, ensure_ascii=False, default=str))


def one_line(text: str) -> str:
    line = " ".join(text[: _GIST_CHARS * 4].split())
    return line if len(line) <= _GIST_CHARS else f"{line[:_GIST_CHARS]}…"


def full_text_partial(visit: Visit, parts: dict[str, Any]) -> Partial:
    if (value := parts.get(visit.query.get("part", ""))) is None:
        raise NotFound("It has no such part.")
    return Partial("whole_text/text.html", {"text": pretty(value)})
