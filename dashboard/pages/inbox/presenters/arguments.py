"""A call's arguments, for the person who approves it. Each has its own row, so that a long one can't hide the next."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from handrail_server.dashboard.pages.components.formatting import common_prefix_length
from handrail_server.dashboard.pages.components.payloads import Payload, pretty_json, raw_url
from handrail_server.tenants.base.schemas import changed_keys

_VALUE_CHARS = 4000
_NAME_CHARS = 200
_MAX_ROWS = 100
_PIECES = re.compile(r"(?P<invisible>(?:\\u[0-9a-f]{4})+)|(?P<breaks>(?:\\[rn])+)|\\.?|[^\\]+")
"""Splits JSON text into escaped invisible characters, escaped line breaks, and the rest."""


@dataclass(frozen=True)
class Argument:
    name: SafeString
    value: SafeString
    left_out: int
    """How many characters of the value are not shown."""


@dataclass(frozen=True)
class Arguments:
    count: int
    rows: list[Argument]
    has_invisible: bool
    whole: Payload | None
    """All of the arguments, if the rows leave anything out."""


@dataclass(frozen=True)
class Change:
    name: SafeString
    before: SafeString | None
    after: SafeString | None


def show_arguments(arguments: dict[str, Any], url: str) -> Arguments:
    texts = [(_name(key), pretty_json(value)) for key, value in islice(arguments.items(), _MAX_ROWS)]
    rows = [
        Argument(_html(name[:_NAME_CHARS]), _html(value[:_VALUE_CHARS]), len(value[_VALUE_CHARS:]))
        for name, value in texts
    ]
    is_cut = len(rows) < len(arguments) or any(name[_NAME_CHARS:] or value[_VALUE_CHARS:] for name, value in texts)
    whole = (
        Payload(raw_url(url), len(pretty_json(arguments).encode()), gist="Show all of the arguments")
        if is_cut
        else None
    )
    return Arguments(len(arguments), rows, any("<mark" in row.name + row.value for row in rows), whole)


def show_changes(before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
    """The arguments that an edit changed. These are never cut short, because the approver must see every difference."""
    changed = {*changed_keys(before, after), *(before.keys() ^ after.keys())}
    changes = []
    for key in (key for key in before | after if key in changed):
        old, new = (pretty_json(side[key]) if key in side else "" for side in (before, after))
        changes.append(Change(_html(_name(key)), _highlighted(old, new), _highlighted(new, old)))
    return changes


def _name(key: str) -> str:
    """An unusual name is quoted, which reveals spaces in it or that it is empty."""
    return key if key.isascii() and key.replace("-", "_").isidentifier() else pretty_json(key)


def _highlighted(text: str, other: str) -> SafeString | None:
    """`text` as HTML, in bold from the first word that differs from `other` to the last."""
    if not text:
        return None
    start = _common_words_length(text, other)
    end = len(text) - _common_words_length(text[start:][::-1], other[start:][::-1])
    return mark_safe(f"{_html(text[:start])}<b>{_html(text[start:end])}</b>{_html(text[end:])}")


def _common_words_length(text: str, other: str) -> int:
    """The length of the whole words that both texts begin with."""
    return text.rfind(" ", 0, common_prefix_length(text, other)) + 1


def _html(json_text: str) -> SafeString:
    """Marks invisible characters. Several line breaks are drawn as one, so they can't push the rest out of sight."""
    wraps = {"invisible": "<mark>{}</mark>", "breaks": '<span class="breaks">{}</span><br>'}
    pieces = _PIECES.finditer(json_text)
    return mark_safe("".join(wraps.get(piece.lastgroup or "", "{}").format(escape(piece[0])) for piece in pieces))
