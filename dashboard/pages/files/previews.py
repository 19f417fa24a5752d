"""The beginning of a text file, as text or as a table. Only that much of the file is read."""

import csv
import io
from dataclasses import dataclass, field, replace
from itertools import islice

from handrail.files import DecodedText, decode_text
from handrail_server.dashboard.pages.components.invisible_characters import escape_invisible
from handrail_server.dashboard.pages.files.presenters import show_file
from handrail_server.runs.files import storage
from handrail_server.runs.models import File

_MAX_BYTES = 32 * 1024
_MAX_ROWS, _MAX_COLUMNS, _CELL_CHARS = 50, 30, 200
_TABLES = ("text/csv", "text/tab-separated-values")


@dataclass(frozen=True)
class Preview:
    is_cut: bool
    """The file has more than is shown."""
    text: str = ""
    rows: list[list[str]] = field(default_factory=list)
    """For a table. All rows have the same length, and the first is shown as the header."""
    caveat: str = ""
    """Says so if the encoding is a guess."""


def read_preview(file: File) -> Preview | None:
    """None for a file that is not text."""
    if not show_file(file).is_text:
        return None
    is_cut = file.size > _MAX_BYTES
    text, caveat = _decode(next(storage.read(file))[:_MAX_BYTES])
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if is_cut:
        text = text.removesuffix("\N{REPLACEMENT CHARACTER}")  # The cut may have split the last character.
    table = _table(text, is_cut) if file.media_type in _TABLES else None
    return replace(table or Preview(is_cut, escape_invisible(text)), caveat=caveat)


def _decode(head: bytes) -> DecodedText:
    try:
        return decode_text(head)
    except UnicodeDecodeError:  # The upload was checked as a whole, but this part of it may end inside a character.
        return DecodedText(head.decode(errors="replace"), "")


def _table(text: str, is_cut: bool) -> Preview | None:
    """None if the text has no whole row. The delimiter is the one that the first line has most of."""
    delimiter = max(",;\t|", key=text.lstrip("\n").partition("\n")[0].count)
    rows = list(islice(filter(None, csv.reader(io.StringIO(text), delimiter=delimiter)), _MAX_ROWS + 2))
    if not (shown := rows[: min(len(rows) - is_cut, _MAX_ROWS + 1)]):  # Half a row could pass for a whole one.
        return None
    width = max(map(len, shown))
    cells = [[_cell(value) for value in (row + [""] * _MAX_COLUMNS)[: min(width, _MAX_COLUMNS)]] for row in shown]
    return Preview(is_cut or len(shown) < len(rows) or width > _MAX_COLUMNS, rows=cells)


def _cell(value: str) -> str:
    return escape_invisible(value[:_CELL_CHARS]) + ("…" if value[_CELL_CHARS:] else "")
