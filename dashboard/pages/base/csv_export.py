"""CSV that a spreadsheet opens as it was meant: in UTF-8, and with no cell that runs as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain

from handrail_server.dashboard.pages.base.responses import Download

_BYTE_ORDER_MARK = "\ufeff"
# Where the separator is a semicolon or a tab, a cell can also begin in the middle of ours.
_FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r\n])')


def csv_download(filename: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Download:
    """Numbers stay numbers, and None is an empty cell. `rows` is read as `Download.texts` is."""
    return Download(filename, "text/csv; charset=utf-8", _lines(chain([header], rows)))


def _lines(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield _BYTE_ORDER_MARK
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(map(_cell, row))
        yield line.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, Decimal):
        return f"{value:f}"
    if value is None or isinstance(value, int | float):
        return value
    return _FORMULA.sub("'", str(value))
