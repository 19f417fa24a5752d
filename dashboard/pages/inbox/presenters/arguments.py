"""A call's arguments for the person who decides it. Each has a row, so that a long one can't bury the next."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from handrail_server.dashboard.pages.components.payloads import Payload, pretty_json
from handrail_server.tenants.base.schemas import changed_keys

_VALUE_CHARS = 4000
_NAME_CHARS = 200
_MOST_ROWS = 100
_PIECES = re.compile(r"(?P<unseen>(?:\\u[0-9a-f]{4})+)|(?P<breaks>(?:\\[rn])+)|\\.?|[^\\]+")


@dataclass(frozen=True)
class Argument:
    name: SafeString
    value: SafeString
    left_out: int
    """Characters."""


@dataclass(frozen=True)
class Arguments:
    rows: list[Argument]
    has_unseen: bool
    whole: Payload | None
    """Set if the rows leave anything out."""


@dataclass(frozen=True)
class Change:
    name: SafeString
    before: SafeString | None
    after: SafeString | None


def show_arguments(arguments: dict[str, Any], url: str) -> Arguments:
    texts = [(_name(key), pretty_json(value)) for key, value in islice(arguments.items(), _MOST_ROWS)]
    rows = [
        Argument(_html(name[:_NAME_CHARS]), _html(value[:_VALUE_CHARS]), len(value[_VALUE_CHARS:]))
        for name, value in texts
    ]
    is_cut = len(rows) < len(arguments) or any(name[_NAME_CHARS:] or value[_VALUE_CHARS:] for name, value in texts)
    whole = Payload(url, len(pretty_json(arguments).encode()), gist="Show all of the arguments") if is_cut else None
    return Arguments(rows, any("<mark" in row.name + row.value for row in rows), whole)


def show_changes(before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
    """Never cut: what differs is the whole point."""
    changed = {*changed_keys(before, after), *(before.keys() ^ after.keys())}
    changes = []
    for key in (key for key in before | after if key in changed):
        old, new = (pretty_json(side[key]) if key in side else "" for side in (before, after))
        changes.append(Change(_html(_name(key)), _stressed(old, new), _stressed(new, old)))
    return changes


def _name(key: str) -> str:
    """Quotes show the spaces in a name, or that it is empty."""
    return key if key.isascii() and key.replace("-", "_").isidentifier() else pretty_json(key)


def _stressed(text: str, other: str) -> SafeString | None:
    """The words from the first difference to the last stand out."""
    if not text:
        return None
    start = _shared_words(text, other)
    end = len(text) - _shared_words(text[start:][::-1], other[start:][::-1])
    return mark_safe(f"{_html(text[:start])}<b>{_html(text[start:end])}</b>{_html(text[end:])}")


def _shared_words(text: str, other: str) -> int:
    """The length of the whole words that both begin with."""
    pairs = enumerate(zip(text, other, strict=False))
    same = next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(text), len(other)))
    return text.rfind(" ", 0, same) + 1


def _html(json_text: str) -> SafeString:
    """A run of line breaks is drawn as one, so that blank lines can't push the rest out of sight."""
    wraps = {"unseen": "<mark>{}</mark>", "breaks": '<span class="breaks">{}</span><br>'}
    pieces = _PIECES.finditer(json_text)
    return mark_safe("".join(wraps.get(piece.lastgroup or "", "{}").format(escape(piece[0])) for piece in pieces))
