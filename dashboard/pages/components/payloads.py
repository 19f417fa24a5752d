"""Text or JSON of any size, for a page. What is large is left out, and is loaded when someone opens it."""

import json
from dataclasses import dataclass, replace
from typing import Any

from django.utils.safestring import SafeString

from handrail_server.dashboard.pages.base.responses import Page, Partial
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components import markdown, values
from handrail_server.dashboard.pages.components.invisible_characters import escape_invisible
from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.base.text import truncate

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
    readable: SafeString | None = None
    """Fields and tables, if the text is JSON."""

    @property
    def raw_url(self) -> str:
        return raw_url(self.url)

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
    value: Payload | None = None
    """What to show instead of the text, if that is JSON."""


def payload(value: Any, url: str, *, is_code: bool = True) -> Payload:
    """`value` is a text, which may hold JSON, or a JSON value. `url` must serve it with `full_text_partial`."""
    plain = _text_payload(value, url, is_code)
    if plain.text is None or (document := values.parse(_source(value))) is None:
        return plain
    return replace(plain, readable=values.render(document, url))


def raw_payload(value: Any, url: str, *, is_code: bool = True) -> Payload:
    """A payload that stays text, for the pages that show exactly what was stored or sent."""
    return _text_payload(value, raw_url(url), is_code)


def raw_url(url: str) -> str:
    return values.with_query(url, raw=1)


def _text_payload(value: Any, url: str, is_code: bool) -> Payload:
    size = len((text := pretty(value)).encode())
    text = _revealed(text if size <= INLINE_BYTES else text[:INLINE_BYTES]) if is_code else text
    return Payload(url, size, text if size <= INLINE_BYTES else None, one_line(text), is_code)


def markdown_payload(text: str, url: str) -> Payload:
    """A payload that one model wrote for another, such as a task or a report. A short one is rendered.

    `url` may serve more than this text, such as all arguments of the call.
    """
    plain = _text_payload(text, url, is_code=False)
    if plain.text is not None and (document := values.parse(text)):
        return replace(_text_payload(text, url, is_code=True), readable=values.render_whole(document))
    return replace(plain, html=markdown.render_stored(text)) if plain.is_short else plain


def reply_prose(text: str, url: str) -> Prose:
    """What a model wrote. That is Markdown, or JSON if its agent has an output schema."""
    if len(text) > markdown.PROSE_CHARS or (document := values.parse(text)) is None or document.note:
        return prose(text, url, is_markdown=True)
    shown = replace(_text_payload(text, url, is_code=True), readable=values.render(document, url))
    return Prose(text, None, None, shown)


def prose(text: str, url: str, *, is_markdown: bool) -> Prose:
    head = text[: markdown.PROSE_CHARS]
    whole = Payload(url, len(text.encode()), gist="Show the full text", is_code=False) if head != text else None
    return Prose(head, markdown.render_stored(head) if is_markdown else None, whole)


def pretty(value: Any) -> str:
    return value if isinstance(value, str) else pretty_json(value)


def pretty_json(value: Any) -> str:
    return escape_invisible(json.dumps(value, indent=2, ensure_ascii=False, default=str))


def one_line(text: str) -> str:
    return truncate(" ".join(text[: _GIST_CHARS * 4].split()), _GIST_CHARS)


def full_text_partial(visit: Visit, parts: dict[str, Any]) -> Partial:
    """The one of `parts` that the query parameter `part` names.

    JSON is shown as fields and tables, unless the query has `raw`. Its links add `inside` and `start` to the query.
    """
    if (value := parts.get(visit.query.get("part", ""))) is None:
        raise NotFound("There is no such part.")
    url = visit.here(inside=None, start=None)
    context: dict[str, object]
    if visit.query.get("raw") or (document := values.parse(_source(value))) is None:
        context = {"text": _revealed(pretty(value))}
    elif inside := visit.query.get("inside"):
        context = {"part": values.render_part(document, url, inside, visit.number("start"))}
    else:
        context = {"readable": values.render(document, url, is_opened=True), "raw_url": raw_url(url)}
    return Partial("components/full_text.html", context)


def full_text_page(text: Partial, title: str, section: str, *, up: str, up_label: str, in_place: str = "") -> Page:
    """A `full_text_partial` on a page of its own, for links and for browsers without JavaScript."""
    context = {**text.context, "up": up, "up_label": up_label, "in_place": in_place}
    return Page("base/full_text_page.html", title, section, context)


def _source(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _revealed(text: str) -> str:
    """Escapes invisible characters, except those of a Windows line break."""
    return escape_invisible(text.replace("\r\n", "\n"))
