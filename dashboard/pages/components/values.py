"""Shows JSON for people: an object as labelled fields, a list of records as a table, and any other list as items.

Nothing is rounded, merged or hidden. A number keeps the digits that it was written with, a repeated key is shown twice,
and invisible characters are marked. Whatever is too long or too deep to show becomes a link that loads that part.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias
from urllib.parse import urlencode

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from handrail_server.dashboard.pages.base.visit import number_or_zero
from handrail_server.dashboard.pages.components.invisible_characters import mark_invisible
from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.base.text import counted

_PREVIEW_ITEMS, _PAGE_ITEMS = 10, 50
_GIST_CHARS, _PREVIEW_CHARS, _PAGE_CHARS = 40, 400, 20_000
_PREVIEW_LINES = 8
_KEY_CHARS = 100
_MAX_COLUMNS = 12
_MAX_DEPTH = 3
_BUDGET = 40_000
"""After this many characters of HTML, the remaining values are only links and gists."""
_AMBIGUOUS = re.compile(r"|true|false|null|\[]|{}|-?\d+(\.\d+)?([eE][-+]?\d+)?|\s.*|.*\s|\".*\"", re.DOTALL)
"""Texts that need quotation marks, because they would pass for another value or have space at an end."""


class _Number(str):
    """A number, as it was written."""


@dataclass(frozen=True)
class _Object:
    pairs: list[tuple[str, "Value"]]

    def __len__(self) -> int:
        return len(self.pairs)


Value: TypeAlias = "_Object | list[Value] | str | bool | None"
_Path = tuple[int, ...]
"""Leads to a value by its position in each object or list on the way."""

_decoder = json.JSONDecoder(object_pairs_hook=_Object, parse_float=_Number, parse_int=_Number, parse_constant=_Number)


class Document(NamedTuple):
    value: Value
    note: str
    """The lines after the JSON, such as an approver's note."""


def parse(text: str) -> Document | None:
    """None unless the text is a JSON object or array."""
    if not (text := text.lstrip(" \t\r\n")).startswith(("{", "[")):
        return None
    try:
        value, end = _decoder.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    note = text[end:].strip(" \t\r\n")
    # "[1] is the source" is a sentence, and several lines of JSON are not one value.
    if note and (text[end] != "\n" or len(note) > _PAGE_CHARS or re.match(r'{|\[\s*[-\d"{\[\]]', note)):
        return None
    return Document(value, note)


def render(document: Document, url: str, *, is_opened: bool = False) -> SafeString:
    """`url` must serve the same JSON, for the links. More is shown if someone has opened the value to read it."""
    return _Renderer(url).document(document, 0 if is_opened else None)


def render_whole(document: Document) -> SafeString | None:
    """For JSON that no URL serves. None if it can't be shown without links."""
    renderer = _Renderer("")
    html = renderer.document(document, 0)
    return None if renderer.has_links else html


def render_part(document: Document, url: str, inside: str, start: int) -> SafeString:
    """What one of the links loads: a page of the value at the path `inside`, from the position `start`."""
    value, path = document.value, tuple(number_or_zero(each) for each in inside.split(".")[1:])
    for position in path:
        if not isinstance(value, _Object | list) or position >= len(value):
            raise NotFound("There is no such part.")
        value = value.pairs[position][1] if isinstance(value, _Object) else value[position]
    html = _Renderer(url, path).value(value, path, 0, start)
    # The link that had the focus is gone, so what replaces it takes the focus.
    return mark_safe(f'<div class="part readable" tabindex="-1" autofocus data-keep>{html}</div>')


def with_query(url: str, **query: object) -> str:
    return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}"


class _Renderer:
    """Its methods return HTML. All text from the JSON passes through `mark_invisible`, which escapes it."""

    def __init__(self, url: str, loaded: _Path | None = None) -> None:
        """`loaded` is the path of the part that a link asked for. `render_part` makes that one replaceable."""
        self._url, self._loaded, self._spent, self.has_links = url, loaded, 0, False

    def document(self, document: Document, start: int | None) -> SafeString:
        note = f'<p class="hint text">{mark_invisible(document.note)}</p>' if document.note else ""
        return mark_safe(self.value(document.value, (), 0, start) + note)

    def value(self, value: Value, path: _Path, depth: int, start: int | None = None) -> str:
        """A page of the value that begins at `start`. Without `start`, it is a short preview."""
        spent = self._spent
        if value is None or isinstance(value, bool):
            html = f'<span class="literal">{json.dumps(value)}</span>'
        elif isinstance(value, str):
            html = self._text(value, path, start)
        elif not value:
            html = f'<span class="literal">{"[]" if isinstance(value, list) else "{}"}</span>'
        elif depth >= _MAX_DEPTH or spent > _BUDGET:
            html = _replaceable(self._link(f"Show {counted(len(value), _noun(value))}", path, 0))
        else:
            html = self._collection(value, path, depth, start)
        self._spent = spent + len(html)
        return html

    def _text(self, text: str, path: _Path, start: int | None) -> str:
        if start is None or self._spent > _BUDGET:
            start, head = None, text[: _GIST_CHARS if self._spent > _BUDGET else _PREVIEW_CHARS]
            shown = range(len("\n".join(head.split("\n")[:_PREVIEW_LINES])))
        else:
            shown = _page(len(text), start, _PAGE_CHARS)
        html: str = mark_invisible(text[shown.start : shown.stop])
        if isinstance(text, _Number):
            html = f'<span class="digits">{html}</span>'
        else:
            is_quoted = len(shown) == len(text) and _AMBIGUOUS.fullmatch(text)
            html = f'<span class="text">{f"&quot;{html}&quot;" if is_quoted else html}</span>'
        return self._with_rest(html, path, shown, len(text), "character", None if start is None else _PAGE_CHARS)

    def _collection(self, value: _Object | list[Value], path: _Path, depth: int, start: int | None) -> str:
        shown = _page(len(value), start or 0, _PREVIEW_ITEMS if start is None else _PAGE_ITEMS)
        noun = _noun(value)
        if isinstance(value, _Object):
            html = self._fields(value, path, depth, shown, is_opened=start is not None)
        elif len(value) > 1 and (columns := _columns(value[shown.start : shown.stop])):
            html, noun = self._table(value, path, shown, columns), "row"
        else:
            html = self._items(value, path, depth, shown)
        return self._with_rest(html, path, shown, len(value), noun, None if start is None else _PAGE_ITEMS)

    def _fields(self, value: _Object, path: _Path, depth: int, shown: range, *, is_opened: bool) -> str:
        """An opened object shows a whole page of each of its own texts."""
        fields = []
        for position, (key, item) in enumerate(value.pairs[shown.start : shown.stop], shown.start):
            html = self.value(item, (*path, position), depth + 1, 0 if is_opened and isinstance(item, str) else None)
            fields.append(f"<div><dt>{self._key(key)}</dt><dd>{html}</dd></div>")
        return f"<dl>{''.join(fields)}</dl>"

    def _items(self, items: list[Value], path: _Path, depth: int, shown: range) -> str:
        cells = "".join(f"<li>{self.value(items[at], (*path, at), depth + 1)}</li>" for at in shown)
        return f'<ul class="{"short" if all(_is_short(items[at]) for at in shown) else "long"}">{cells}</ul>'

    def _table(self, records: list[Value], path: _Path, shown: range, columns: list[str]) -> str:
        rows = {at: record.pairs for at in shown if isinstance(record := records[at], _Object)}
        wordy = {key for pairs in rows.values() for key, item in pairs if not isinstance(item, _Number | None)}
        aligned = {key: "" if key in wordy else ' class="number"' for key in columns}
        head = "".join(f'<th scope="col"{aligned[key]}>{self._key(key)}</th>' for key in columns)
        body = []
        for at, pairs in rows.items():
            cells = {key: self._cell(item, (*path, at, position)) for position, (key, item) in enumerate(pairs)}
            body.append("".join(f"<td{aligned[key]}>{cells.get(key, '')}</td>" for key in columns))
        table = f"<table><thead><tr>{head}</tr></thead><tbody><tr>{'</tr><tr>'.join(body)}</tr></tbody></table>"
        return f'<div class="records" tabindex="0" role="group" aria-label="Table">{table}</div>'

    def _cell(self, value: Value, path: _Path) -> str:
        """A cell has room for a few short items. Any other collection in it is a link."""
        items = [item for _, item in value.pairs] if isinstance(value, _Object) else value
        fits = isinstance(items, list) and len(items) <= 3 and all(map(_is_short, items))
        return self.value(value, path, _MAX_DEPTH - fits)

    def _key(self, key: str) -> str:
        html = mark_invisible(key[:_KEY_CHARS]) + ("…" if key[_KEY_CHARS:] else "")
        self._spent += len(html)
        return html if key and key == key.strip() else f"&quot;{html}&quot;"

    def _with_rest(self, html: str, path: _Path, shown: range, total: int, noun: str, page_size: int | None) -> str:
        """Adds the links to what is not shown: one after a preview, and a pager after a page."""
        if len(shown) == total:
            return html
        if page_size is None:
            rest = self._link(counted(total - len(shown), f"more {noun}"), path, 0)
        else:
            rest = f"<span>{noun.capitalize()}s {shown.start + 1:,} to {shown.stop:,} of {total:,}</span>"
            rest += self._link("Previous", path, max(shown.start - page_size, 0)) if shown.start else ""
            rest += self._link("Next", path, shown.stop) if shown.stop < total else ""
        html = f'{html}<p class="rest">{rest}</p>'
        return html if path == self._loaded else _replaceable(html)

    def _link(self, label: str, path: _Path, start: int) -> str:
        self.has_links = True
        url = with_query(self._url, inside=".".join(map(str, ("value", *path))), start=start)
        return format_html(
            '<a class="loads" href="{0}" hx-get="{0}" hx-target="closest .part" hx-swap="outerHTML">{1}</a>', url, label
        )


def _replaceable(html: str) -> str:
    """What a link inside it replaces. `data-keep` stops a live update from putting the preview back."""
    return f'<div class="part" data-keep>{html}</div>'


def _page(total: int, start: int, size: int) -> range:
    start = start if start < total else 0
    return range(start, min(start + size, total))


def _columns(items: Sequence[Value]) -> list[str]:
    """The keys of the items, if they are records that would fill at least half of a table. Otherwise none."""
    keys: list[str] = []
    for item in items:
        if not isinstance(item, _Object) or not 0 < len(item) <= _MAX_COLUMNS or len(dict(item.pairs)) < len(item):
            return []
        keys += dict(item.pairs)
    columns = list(dict.fromkeys(keys))
    return columns if len(columns) <= _MAX_COLUMNS and 2 * len(keys) >= len(columns) * len(items) else []


def _is_short(value: Value) -> bool:
    return len(value) <= _GIST_CHARS and "\n" not in value if isinstance(value, str) else isinstance(value, bool | None)


def _noun(value: _Object | list[Value]) -> str:
    return "field" if isinstance(value, _Object) else "item"
