"""Many rows as the parameters of one PostgreSQL statement: a text for each column, which the statement splits.

PostgreSQL takes longer to read rows from JSON than to store them. This way it reads them in under half of that time.
"""

import secrets
from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import Model

from handrail.wire import to_json

_NUMBERS = ("smallint", "integer", "bigint")
FIRST = 3
"""The number of the first column's parameter. Before it come the two marks."""


class Table(NamedTuple):
    model: type[Model]
    columns: tuple[str, ...]


class _Clash(Exception):
    """A value holds one of the marks."""


def select(table: Table, first: int) -> str:
    """The query that gives the rows back, from the parameters that begin at `first`."""
    splits, values = [], []
    for number, (column, type) in enumerate(zip(table.columns, _types(table), strict=True), first):
        if type in _NUMBERS:
            splits.append(f"string_to_table(${number}, ',', 'null')")
            values.append(f'"{column}"::{type}')
        else:
            # An empty text splits into no row, and is padded with NULL. A cast to varchar(N) would cut values short.
            splits.append(f"string_to_table(${number}, $1)")
            values.append(f"""nullif(coalesce("{column}", ''), $2)::{type.partition("(")[0]} AS "{column}\"""")
    names = ", ".join(f'"{column}"' for column in table.columns)
    return f"SELECT {', '.join(values)} FROM ROWS FROM ({', '.join(splits)}) AS split({names})"


def among(table: Table, first: int) -> str:
    """The array of the rows' ids."""
    at = table.columns.index("id")
    if _types(table)[at] in _NUMBERS:
        return f"string_to_array(${first + at}, ',')::bigint[]"
    return f"string_to_array(${first + at}, $1)"


def parameters(tables: Sequence[tuple[Table, Sequence[dict[str, Any]]]]) -> list[str]:
    """The mark between values, the mark for NULL, and each table's columns. No value holds a mark."""
    tag = ""
    while True:
        between, null = f"\x1f{tag}", f"\x1e{tag}"
        try:
            return [between, null] + [
                _joined(list(map(itemgetter(column), rows)), type, between, null)
                for table, rows in tables
                for column, type in zip(table.columns, _types(table), strict=True)
            ]
        except _Clash:
            tag = secrets.token_hex(8)


def _joined(values: list[Any], type: str, between: str, null: str) -> str:
    if type in _NUMBERS:
        return to_json(values)[1:-1]
    text = between.join([null if value is None else value for value in values] if None in values else values)
    if null in values or text.count(between) != len(values) - 1:
        raise _Clash
    return text


@cache
def _types(table: Table) -> tuple[str, ...]:
    types = {field.column: field.rel_db_type(connection) or "" for field in table.model._meta.concrete_fields}
    return tuple(types[column] for column in table.columns)
