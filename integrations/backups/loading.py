"""Copies all rows of an SQLite file into an empty installation. A restore and a move to PostgreSQL both do this."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db import DataError, connection, transaction

from handrail_server.integrations.backups import databases
from handrail_server.integrations.backups.databases import Table, allow_a_long_transaction
from handrail_server.runs import bulk
from handrail_server.runs.actions import deletion
from handrail_server.tenants.base import encryption
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.models import ApiKey, AuditEntry, NodeStart, Tenant, User
from handrail_server.tenants.vault import node_key_check

Progress = Callable[[int, int], None]
"""A callback that takes the number of rows copied so far, and the total."""

_ROWS_PER_PROGRESS_REPORT = 2000


def require_empty() -> None:
    """Raises Conflict if the database has data, or a node is running on it.

    A database that was served but never used counts as empty, and so does one that has no tables yet.
    """
    tables = connection.introspection.table_names()
    for model, what in ((Tenant, "tenants"), (User, "users"), (ApiKey, "keys"), (AuditEntry, "an audit log")):
        if model._meta.db_table in tables and model._default_manager.exists():
            where = "Create a new database for it" if bulk.on_postgres() else "Set HANDRAIL_DATA_DIR to a new folder"
            raise Conflict(f"The installation to be filled is not empty: it has {what}. {where}.")
    if NodeStart._meta.db_table in tables:
        require_no_node()


def require_no_node() -> None:
    """Checks the nodes' leases on PostgreSQL. On SQLite, the caller must hold `serve.lock` instead."""
    if bulk.on_postgres() and node_key_check.running_nodes().exists():
        raise Conflict("A server is running on the database, or was a few seconds ago. Stop every node first.")


@contextmanager
def load_from(file: sqlite3.Connection, progress: Progress, skipped_ids: Mapping[str, int]) -> Iterator[int]:
    """Copies the rows, and yields their number. The body of the `with` block runs in the same transaction.

    `skipped_ids` says, by table, how many ids to leave unused after the last one in the file.
    """
    tables = databases.tables_of(file)
    encryption.require_decryptable(databases.secrets_in(file))
    counts = {table.name: file.execute(table.count).fetchone()[0] for table in tables}
    total, done = sum(counts.values()), 0
    last_ids = dict(file.execute("SELECT name, seq FROM sqlite_sequence"))

    def rows_of(table: Table) -> Iterator[Any]:
        nonlocal done
        for row in file.execute(table.select):
            yield row
            if (done := done + 1) % _ROWS_PER_PROGRESS_REPORT == 0:
                progress(done, total)

    with transaction.atomic():
        _clear(tables)
        for table in tables:
            _insert_rows(table, rows_of(table))
            if (arrived := bulk.query(table.count)[0][0]) != counts[table.name]:
                raise Conflict(f"{arrived:,} of {table.name}'s {counts[table.name]:,} rows arrived, so none was kept.")
            if table.types.get("id") == "integer":
                _set_next_id(table, last_ids.get(table.name, 0) + skipped_ids.get(table.name, 0))
        node_key_check.end_all_leases()
        progress(total, total)
        yield total
    deletion.truncate_sqlite_wal()


def _clear(tables: list[Table]) -> None:
    """Deletes the rows that an unused server leaves behind, such as the link for the first admin."""
    if bulk.on_postgres():
        allow_a_long_transaction()
        bulk.query(f"LOCK TABLE {', '.join(table.name for table in tables)}")
    require_empty()
    for table in tables:
        bulk.query(f'DELETE FROM "{table.name}"')


def _insert_rows(table: Table, rows: Iterable[Any]) -> None:
    try:
        with connection.wrap_database_errors:
            if not bulk.on_postgres():
                connection.connection.executemany(table.insert, rows)
                return
            with connection.connection.cursor().copy(f'COPY "{table.name}" ({table.columns}) FROM STDIN') as copy:
                for row in rows:
                    copy.write_row(row)
    except DataError as error:  # Use only the error's first line, because the others quote the row.
        raise Conflict(f"A row of {table.name} doesn't fit ({str(error).splitlines()[0]}), so none was kept.") from None
    bulk.query(f'ANALYZE "{table.name}"')


def _set_next_id(table: Table, last_id: int) -> None:
    """Sets the table's next id.

    The ids of deleted rows are not reused: the audit log or other systems may refer to them.
    """
    last_id = max(last_id, bulk.query(f'SELECT coalesce(max(id), 0) FROM "{table.name}"')[0][0])
    if bulk.on_postgres():
        bulk.query("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s, false)", table.name, last_id + 1)
    else:
        bulk.query("DELETE FROM sqlite_sequence WHERE name = %s", table.name)
        bulk.query("INSERT INTO sqlite_sequence VALUES (%s, %s)", table.name, last_id)
