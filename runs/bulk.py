"""Statements that write many rows at once. They bypass the ORM, which costs more per row than the database does."""

from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.models import Model

from handrail.wire import to_json
from handrail_server.runs import columns
from handrail_server.runs.columns import Table
from handrail_server.tenants.base.clock import to_datetime

Row = dict[str, Any]
"""By column. All rows of one statement have the same columns."""

PREPARED_SETTINGS = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "jit": "off"}
"""The settings of a connection that plans each statement once, since planning costs more than running it. That may be
while its tables are empty, and the plan must go by their indexes all the same."""


@cache
def on_postgres() -> bool:
    return connection.vendor == "postgresql"


def release_connection() -> None:
    """Return this thread's connection to the pool before a wait, so that waiting requests can't drain it."""
    if on_postgres() and not connection.in_atomic_block:
        connection.close()


def timestamp(ms: int) -> str:
    """A time as both databases take it, and as Django writes it on SQLite."""
    return to_datetime(ms).replace(tzinfo=None).isoformat(" ")


class _Statement(NamedTuple):
    verb: Literal["insert", "insert_new", "add", "update", "delete"]
    table: Table
    key: tuple[str, ...] = ()


class Writes:
    """Statements that touch no row twice. PostgreSQL gets them as one, since a round trip costs more than its rows."""

    def __init__(self) -> None:
        self._unsent: list[tuple[_Statement, Sequence[Row]]] = []

    def insert(self, model: type[Model], rows: Sequence[Row], *, skip_existing: bool = False) -> None:
        if rows:
            verb: Literal["insert", "insert_new"] = "insert_new" if skip_existing else "insert"
            self._unsent.append((_Statement(verb, Table(model, tuple(rows[0]))), rows))

    def add_to(self, model: type[Model], rows: Sequence[Row], key: tuple[str, ...]) -> None:
        """Insert the rows. Where one with that key exists, add to its other columns."""
        if rows:
            self._unsent.append((_Statement("add", Table(model, tuple(rows[0])), key), rows))

    def update(self, model: type[Model], rows: Sequence[Row]) -> None:
        """Each row names itself by `id`."""
        if rows:
            self._unsent.append((_Statement("update", Table(model, tuple(rows[0]))), rows))

    def delete(self, model: type[Model], ids: Collection[str]) -> None:
        if ids:
            self._unsent.append((_Statement("delete", Table(model, ("id",))), [{"id": id} for id in ids]))

    def send(self) -> None:
        unsent, self._unsent = self._unsent, []
        if not unsent:
            return
        database = connections[DEFAULT_DB_ALIAS]
        database.ensure_connection()
        with database.wrap_database_errors:
            if on_postgres():
                values = columns.parameters([(statement.table, rows) for statement, rows in unsent])
                cursor = database.Database.RawCursor(database.connection)  # type: ignore[attr-defined]
                cursor.execute(_for_postgres(*(statement for statement, _ in unsent)), values)
            else:
                for statement, rows in unsent:
                    database.connection.executemany(_for_sqlite(statement), rows)


def insert(model: type[Model], rows: Sequence[Row], *, skip_existing: bool = False) -> None:
    (writes := Writes()).insert(model, rows, skip_existing=skip_existing)
    writes.send()


def update(model: type[Model], rows: Sequence[Row]) -> None:
    (writes := Writes()).update(model, rows)
    writes.send()


def query(sql: str, *values: Any) -> list[Any]:
    """Run a statement with `%s` for each value, and return its rows. A `PREPARED_SETTINGS` connection prepares it."""
    database = connections[DEFAULT_DB_ALIAS]
    if database.connection is None:
        database.ensure_connection()
    raw = database.connection
    with database.wrap_database_errors:
        if not on_postgres():
            cursor = raw.execute(sql.replace("%s", "?"), values)
            return list(cursor.fetchall())
        if raw.prepare_threshold is None:
            cursor = raw.execute(sql, values)
        else:
            cursor = database.Database.RawCursor(raw).execute(_numbered(sql), values)  # type: ignore[attr-defined]
        return list(cursor.fetchall()) if cursor.rownumber is not None else []


def query_in(sql: str, values: Collection[int] | Collection[str]) -> list[Any]:
    """Run a statement in which `IN (...)` stands for `values`, however many there are."""
    if not values:
        return []
    if not on_postgres():
        return query(sql.replace("IN (...)", "IN (SELECT value FROM json_each(%s))"), to_json(list(values)))
    kind = "bigint" if isinstance(next(iter(values)), int) else "text"
    return query(sql.replace("IN (...)", f"= ANY(%s::{kind}[])"), _array(list(values)))


def _array(ids: list[Any]) -> str:
    """An array literal differs from JSON only in its brackets, for integers and for our own ids."""
    return "{" + to_json(ids)[1:-1] + "}"


@lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    first, *rest = sql.split("%s")
    return (first + "".join(f"${number}{part}" for number, part in enumerate(rest, 1))).encode()


@lru_cache(maxsize=512)
def _for_postgres(*statements: _Statement) -> bytes:
    parts, first = ["marks AS (SELECT $1::text, $2::text)"], columns.FIRST
    for statement in statements:
        table, given = statement.table, columns.select(statement.table, first)
        name = table.model._meta.db_table
        if statement.verb == "delete":
            parts.append(f"DELETE FROM {name} WHERE id = ANY({columns.among(table, first)})")
        elif statement.verb == "update":
            # The ids come twice, since a join that was planned while the table was nearly empty would read all of it.
            named = f"{name}.id = given.id AND {name}.id = ANY({columns.among(table, first)})"
            parts.append(f"{_update(table, 'given.')} FROM ({given}) AS given WHERE {named}")
        else:
            parts.append(_insert(statement, given))
        first += len(table.columns)
    marks, *others, last = parts
    return f"WITH {', '.join([marks, *(f'w{n} AS ({sql})' for n, sql in enumerate(others))])} {last}".encode()


@cache
def _for_sqlite(statement: _Statement) -> str:
    table = statement.table
    if statement.verb == "delete":
        return f"DELETE FROM {table.model._meta.db_table} WHERE id = :id"
    if statement.verb == "update":
        return f"{_update(table, ':')} WHERE id = :id"
    return _insert(statement, f"VALUES ({', '.join(f':{column}' for column in table.columns)})")


def _insert(statement: _Statement, source: str) -> str:
    verb, (model, names), key = statement
    table = model._meta.db_table
    sql = f"""INSERT INTO {table} ({", ".join(f'"{name}"' for name in names)}) {source}"""
    if verb == "add":
        sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in names if name not in key)
        return f"{sql} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {sums}"
    return f"{sql} ON CONFLICT DO NOTHING" if verb == "insert_new" else sql


def _update(table: Table, prefix: str) -> str:
    changes = ", ".join(f'"{column}" = {prefix}{column}' for column in table.columns if column != "id")
    return f"UPDATE {table.model._meta.db_table} SET {changes}"
