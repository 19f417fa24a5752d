"""Writes a consistent snapshot of the database to a backup file, while nodes keep running."""

import os
import sqlite3
import tempfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

from django.db import connection, transaction

from handrail_server.integrations.backups import backup_file, databases
from handrail_server.integrations.backups.databases import Table, allow_a_long_transaction
from handrail_server.runs import bulk
from handrail_server.tenants.base import clock, encryption
from handrail_server.tenants.base.errors import Conflict

_BLOBS_AT_ONCE = 16
_BATCH_SIZE = 200
_AS_ON_SQLITE = {
    "datetime": "replace(to_char({} AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US'), '.000000', '')",
    "date": "to_char({}, 'YYYY-MM-DD')",
}
"""SQL that formats PostgreSQL's times as Django stores them on SQLite, where they are compared as text."""


def back_up(path: Path, *, replace: bool = False) -> datetime:
    """Writes the backup, and returns the time of the snapshot. If anything fails, `path` is left as it was."""
    if path.is_dir():
        raise Conflict(f"{path} is a folder. Name a file, such as {path / 'handrail.db'}.")
    if os.path.lexists(path) and not (replace and backup_file.is_backup(path)):
        raise _exists_error(path, "--force replaces only an earlier backup" if replace else "--force replaces a backup")
    try:
        descriptor, name = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
        draft = Path(name)
        try:
            taken_at = _copy_postgres(draft) if bulk.on_postgres() else _copy_sqlite(draft)
            with closing(_open_draft(draft)) as file:
                backup_file.mark_complete(file, draft, taken_at)
            os.fsync(descriptor)
            _put_in_place(draft, path, replace)
        finally:
            os.close(descriptor)
            draft.unlink(missing_ok=True)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise Conflict(f"Can't write {path}: {cause}. Check its folder, and that the disk has room.") from None
    return taken_at


def count_undecryptable_secrets(backup: Path) -> int:
    """How many of the backup's secrets this process's vault keys can't decrypt."""
    with closing(backup_file.connect(backup)) as file:
        return sum(not encryption.can_decrypt(secret) for secret in databases.secrets_in(file))


def _exists_error(path: Path, advice: str) -> Conflict:
    return Conflict(f"{path} exists. Choose another name: {advice}.")


def _copy_sqlite(draft: Path) -> datetime:
    """Uses `VACUUM INTO`. SQLite's backup API would also copy free pages, which can contain deleted data."""
    connection.ensure_connection()
    taken_at = clock.now()
    connection.connection.execute("VACUUM INTO ?", [str(draft)])
    return taken_at


def _copy_postgres(draft: Path) -> datetime:
    """Creates the same tables in the SQLite file, and copies all rows from one snapshot."""
    with transaction.atomic():
        bulk.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        allow_a_long_transaction()  # This is safe, because the transaction locks no rows.
        taken_at = clock.now()
        if "django_migrations" not in connection.introspection.table_names():
            raise Conflict("The database has no tables of Handrail's. Check HANDRAIL_DATABASE_URL.")
        applied = set(bulk.query("SELECT app, name FROM django_migrations"))
        if databases.missing_migrations(applied, "The database"):
            raise Conflict("The database is from an older release. Back it up with that one, or migrate it first.")
        databases.migrate(draft, applied)
        with closing(_open_draft(draft)) as file:
            for table in databases.tables_of(file):
                _copy_rows(table, file)
                _copy_sequence(table, file)
            file.commit()
    return taken_at


def _copy_rows(table: Table, file: sqlite3.Connection) -> None:
    columns = ", ".join(_AS_ON_SQLITE.get(type, "{}").format(f'"{column}"') for column, type in table.types.items())
    with connection.chunked_cursor() as cursor:
        cursor.execute(f'SELECT {columns} FROM "{table.name}"')
        while rows := cursor.fetchmany(_BLOBS_AT_ONCE if "blob" in table.types.values() else _BATCH_SIZE):
            file.executemany(table.insert, rows)


def _copy_sequence(table: Table, file: sqlite3.Connection) -> None:
    """Copies the last id that the table gave out, so that a restored database doesn't use it again."""
    if table.types.get("id") == "integer":
        ((last,),) = bulk.query("SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, 'id'))", table.name)
        file.execute("DELETE FROM sqlite_sequence WHERE name = ?", [table.name])
        file.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [table.name, last or 0])


def _open_draft(draft: Path) -> sqlite3.Connection:
    """Opens the draft for fast writing. It needs no journal, because it is discarded if anything fails."""
    file = sqlite3.connect(draft)
    file.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
    return file


def _put_in_place(draft: Path, path: Path, replace: bool) -> None:
    """Gives the finished draft its real name, atomically, and makes that survive a power cut."""
    if replace:
        os.replace(draft, path)
    else:
        try:
            os.link(draft, path)  # Unlike a rename, this fails if the file has been created in the meantime.
        except OSError:  # It also fails on a file system without hard links.
            if os.path.lexists(path):
                raise _exists_error(path, "something else has just written it") from None
            os.replace(draft, path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
