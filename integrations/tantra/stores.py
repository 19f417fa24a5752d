"""Reads Tantra's three kinds of store: a folder of files, SQLite and PostgreSQL. It never writes to them."""

import base64
import codecs
import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from handrail_server.integrations.tantra.journal import DamagedJournal, Header, NotJson, parse_json, read_header
from handrail_server.tenants.base.errors import RequestError

Warn = Callable[[str], None]

_HEADER, _EVENTS = "session.json", "events.jsonl"
_SOURCE_ADVICE = "Give the folder of a FileSystemStore, the file of a SQLiteStore, or a postgresql:// URL."


class ListedSession(NamedTuple):
    """A session as the store lists it, before its journal is read."""

    id: str
    parent_id: str | None


class Store(Protocol):
    def sessions(self) -> list[ListedSession]:
        """All sessions, oldest first."""

    def where(self, id: str) -> str:
        """The location of a session, for error messages."""

    def header(self, id: str) -> Header: ...

    def records(self, id: str, warn: Warn) -> Iterator[tuple[str, Any]]:
        """The session's raw events in order, each after its location for error messages."""


@contextmanager
def open_store(source: str, schema: str = "tantra") -> Iterator[Store]:
    """Opens a folder, an SQLite file or a PostgreSQL URL. `schema` applies only to PostgreSQL."""
    if source.startswith(("postgres://", "postgresql://")):
        with _postgres(source, schema) as store:
            yield store
    elif os.path.isdir(source):
        yield _FileStore(Path(source))
    elif os.path.isfile(source):
        with _sqlite(Path(source)) as store:
            yield store
    else:  # Don't quote what looks like a connection string, because it may contain a password.
        named = "That source" if re.search("://|[=@]", source) else source
        raise RequestError(f"{named} is neither a folder nor a file. {_SOURCE_ADVICE}")


class _FileStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def sessions(self) -> list[ListedSession]:
        if (self._folder / _HEADER).exists():
            raise RequestError(f"{self._folder} is a single session. Give the folder that holds it.")
        found = []
        for path in self._folder.iterdir():
            if os.path.exists(path / _HEADER) or os.path.exists(path / _EVENTS):
                try:
                    header = self.header(path.name)
                    found.append((header.created_ms, ListedSession(path.name, header.parent_id)))
                except DamagedJournal:  # The damage is reported later, when the session is read.
                    found.append((0, ListedSession(path.name, None)))
        if not found:
            raise RequestError(f"No folder in {self._folder} has a {_HEADER}. {_SOURCE_ADVICE}")
        return [listed for _, listed in sorted(found)]

    def where(self, id: str) -> str:
        return str(self._folder / id / _HEADER)

    def header(self, id: str) -> Header:
        return read_header(_as_utf8(self._folder / id / _HEADER), self.where(id))

    def records(self, id: str, warn: Warn) -> Iterator[tuple[str, Any]]:
        lines = _as_utf8(path := self._folder / id / _EVENTS).rstrip().splitlines()
        for number, line in enumerate(lines, 1):
            where = f"{path}, line {number}"
            try:
                if line.strip():
                    yield where, parse_json(line, where)
            except NotJson:
                if number < len(lines):
                    raise
                warn(f"{where}: the last line is torn, and was skipped.")


def _as_utf8(path: Path) -> bytes:
    """The file's content as UTF-8 bytes.

    It is not decoded yet, because a cut-off last line may end in half a character.
    """
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise DamagedJournal(str(path), f"it can't be read ({error.strerror})") from None
    if (encoding := json.detect_encoding(raw)).startswith("utf-8"):
        return raw.removeprefix(codecs.BOM_UTF8)
    return raw.decode(encoding, errors="replace").encode()


class _SqlStore:
    """A store in a database. `select` runs SQL that has `{sessions}` and `{events}` for tables, and `%s` for values."""

    def __init__(self, name: str, select: Callable[..., list[Any]]) -> None:
        self._name, self._select = name, select

    def sessions(self) -> list[ListedSession]:
        return [
            ListedSession(*row) for row in self._select("SELECT id, parent_id FROM {sessions} ORDER BY created_at, id")
        ]

    def where(self, id: str) -> str:
        return f"{self._name}, session {id}"

    def header(self, id: str) -> Header:
        ((text,),) = self._select("SELECT CAST(header AS text) FROM {sessions} WHERE id = %s", id)
        return read_header(text.encode(errors="surrogateescape"), self.where(id))

    def records(self, id: str, warn: Warn) -> Iterator[tuple[str, Any]]:
        rows = self._select("SELECT seq, CAST(stamped AS text) FROM {events} WHERE session_id = %s ORDER BY seq", id)
        for seq, text in rows:
            where = f"{self.where(id)}, event {seq}"
            yield where, _unwrapped(parse_json(text.encode(errors="surrogateescape"), where), where)


def _unwrapped(value: Any, where: str) -> Any:
    """On PostgreSQL, Tantra wraps an event in base64, because `jsonb` can't hold the NUL character."""
    match value:
        case {"tantra_stamped": {"version": 1, "payload": str(payload)}}:
            with suppress(ValueError):
                return parse_json(base64.b64decode(payload, validate=True), where)
            raise DamagedJournal(where, "its payload is not base64")
    return value


@contextmanager
def _sqlite(path: Path) -> Iterator[Store]:
    def select(statement: str, *values: str) -> list[Any]:
        statement = statement.format(sessions="sessions", events="events").replace("%s", "?")
        return connection.execute(statement, values).fetchall()

    # Even reading a WAL database creates files next to it. If the folder is read-only and has no WAL file, then
    # nothing is writing to the database, and it is safe to open it as immutable.
    is_immutable = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    address = f"{path.resolve().as_uri()}?mode=ro{'&immutable=1' * is_immutable}"
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            connection.text_factory = lambda raw: raw.decode(errors="surrogateescape")
            connection.execute("BEGIN")  # Read from one snapshot, since Tantra may still be writing.
            yield _SqlStore(str(path), select)
    except sqlite3.Error as error:
        raise RequestError(f"Can't read {path} as Tantra's store: {error}. {_SOURCE_ADVICE}") from None


@contextmanager
def _postgres(url: str, schema: str) -> Iterator[Store]:
    import psycopg  # Imported here because it is slow to load.
    from psycopg import conninfo, sql

    def select(statement: str, *values: str) -> list[Any]:
        tables = {table: sql.Identifier(schema, table) for table in ("sessions", "events")}
        return connection.execute(sql.SQL(statement).format(**tables), values or None).fetchall()

    # If a password has an unescaped `@` or `/`, parts of it are parsed as the host, port or database. Connection
    # errors quote those, so such a URL is refused before connecting.
    unreadable = RequestError(
        "That PostgreSQL URL can't be read. Percent-encode special characters, such as %40 for @."
    )
    try:
        given = conninfo.conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise unreadable from None
    if any("@" in str(given.get(part, "")) for part in ("host", "port", "dbname")):
        raise unreadable
    if not re.fullmatch("[0-9,]*", str(given.get("port", ""))):
        raise unreadable
    try:
        with closing(psycopg.connect(url, connect_timeout=given.get("connect_timeout", 10))) as connection:
            connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
            yield _SqlStore(f"schema {schema}", select)
    except psycopg.errors.UndefinedTable:
        raise RequestError(
            f"The schema '{schema}' has no tables of Tantra's. Name the right one with --schema."
        ) from None
    except psycopg.Error as error:
        raise RequestError(f"Can't read Tantra's database: {str(error).splitlines()[0]}") from None
