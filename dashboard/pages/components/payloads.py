"""Text of any size, for a page. A large text is left out, and is loaded when someone opens it."""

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
_SHORT_CHARS, _SHORT_LINES = 400, 10
_GIST_CHARS = 160


@dataclass(frozen=True)
class Payload:
    """Arguments, a result or an event's data. Unless it is short, it is collapsed to one line."""

    url: str
    """Where the full text is served."""
    size: int
    text: str | None = None
    """None if the text is too large to come with the page."""
    gist: str = ""
    """The line that is shown while it is collapsed."""
    is_code: bool = True
    html: SafeString | None = None
    """The rendered text, if it is a model's Markdown."""

    @property
    def is_short(self) -> bool:
        return self.text is not None and len(self.text) <= _SHORT_CHARS and self.text.count("\n") < _SHORT_LINES


@dataclass(frozen=True)
class Prose:
    """A message. It is meant to be read, so much more of it comes with the page than of a payload."""

    text: str
    html: SafeString | None
    """None for a person's message, which is shown as it was typed."""
    whole: Payload | None
    """The full text, if `text` is only its beginning."""


def payload(value: Any, url: str, *, is_code: bool = True) -> Payload:
    text = pretty(value)
    size = len(text.encode())
    return Payload(url, size, text if size <= INLINE_BYTES else None, one_line(text), is_code)


def markdown_payload(text: str, url: str) -> Payload:
    """A payload that one model wrote for another, such as a task or a report. A short one is rendered."""
    plain = payload(text, url, is_code=False)
    return replace(plain, html=markdown.render_stored(text)) if plain.is_short else plain


def prose(text: str, url: str, *, is_markdown: bool) -> Prose:
    head = text[: markdown.PROSE_CHARS]
    whole = Payload(url, len(text.encode()), gist="Show the full text", is_code=False) if head != text else None
    return Prose(head, markdown.render_stored(head) if is_markdown else None, whole)


def pretty(value: Any) -> str:
    return value if isinstance(value, str) else pretty_json(value)


def pretty_json(value: Any) -> str:
    return escape_invisible(json.dumps(value, indent=2, ensure_ascii=False, default=str))


def one_line(text: str) -> str:
    line = " ".join(text[: _GIST_CHARS * 4].split())
    return line if len(line) <= _GIST_CHARS else f"{line[:_GIST_CHARS]}…"


def full_text_partial(visit: Visit, parts: dict[str, Any]) -> Partial:
    """The one of `parts` that the query parameter `part` names."""
    if (value := parts.get(visit.query.get("part", ""))) is None:
        raise NotFound("There is no such part.")
    return Partial("components/full_text.html", {"text": pretty(value)})
