"""Reading Tantra's three stores. Nothing here writes to one."""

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

from handrail_server.integrations.tantra.journal import DamagedJournal, Header, NotJson, parsed, read_header
from handrail_server.tenants.base.errors import RequestError

Warn = Callable[[str], None]

_HEADER, _EVENTS = "session.json", "events.jsonl"
_SOURCES = "Give the folder of a FileSystemStore, the file of a SQLiteStore, or a postgresql:// URL."


class Listed(NamedTuple):
    id: str
    parent_id: str | None


class Store(Protocol):
    def sessions(self) -> list[Listed]:
        """Oldest first."""

    def where(self, id: str) -> str: ...

    def header(self, id: str) -> Header: ...

    def records(self, id: str, warn: Warn) -> Iterator[tuple[str, Any]]:
        """Each with where it stands."""


@contextmanager
def open_store(source: str, schema: str = "tantra") -> Iterator[Store]:
    if source.startswith(("postgres://", "postgresql://")):
        with _postgres(source, schema) as store:
            yield store
    elif os.path.isdir(source):
        yield _Files(Path(source))
    elif os.path.isfile(source):
        with _sqlite(Path(source)) as store:
            yield store
    else:  # What looks like a connection string may hold a password.
        named = "That source" if re.search("://|[=@]", source) else source
        raise RequestError(f"{named} is neither a folder nor a file. {_SOURCES}")


class _Files:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def sessions(self) -> list[Listed]:
        if (self._folder / _HEADER).exists():
            raise RequestError(f"{self._folder} is a single session. Give the folder that holds it.")
        found = []
        for path in self._folder.iterdir():
            if os.path.exists(path / _HEADER) or os.path.exists(path / _EVENTS):
                try:
                    header = self.header(path.name)
                    found.append((header.created_ms, Listed(path.name, header.parent_id)))
                except DamagedJournal:  # It is reported when the session is read.
                    found.append((0, Listed(path.name, None)))
        if not found:
            raise RequestError(f"No folder in {self._folder} has a {_HEADER}. {_SOURCES}")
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
                    yield where, parsed(line, where)
            except NotJson:
                if number < len(lines):
                    raise
                warn(f"{where}: the last line is torn, and was skipped.")


def _as_utf8(path: Path) -> bytes:
    """UTF-8 stays undecoded, since a torn line may end in half a character."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise DamagedJournal(str(path), f"it can't be read ({error.strerror})") from None
    if (encoding := json.detect_encoding(raw)).startswith("utf-8"):
        return raw.removeprefix(codecs.BOM_UTF8)
    return raw.decode(encoding, errors="replace").encode()


class _Tables:
    """`select` takes a statement with `{sessions}` and `{events}` for the tables and `%s` for values."""

    def __init__(self, name: str, select: Callable[..., list[Any]]) -> None:
        self._name, self._select = name, select

    def sessions(self) -> list[Listed]:
        return [Listed(*row) for row in self._select("SELECT id, parent_id FROM {sessions} ORDER BY created_at, id")]

    def where(self, id: str) -> str:
        return f"{self._name}, session {id}"

    def header(self, id: str) -> Header:
        ((text,),) = self._select("SELECT CAST(header AS text) FROM {sessions} WHERE id = %s", id)
        return read_header(text.encode(errors="surrogateescape"), self.where(id))

    def records(self, id: str, warn: Warn) -> Iterator[tuple[str, Any]]:
        rows = self._select("SELECT seq, CAST(stamped AS text) FROM {events} WHERE session_id = %s ORDER BY seq", id)
        for seq, text in rows:
            where = f"{self.where(id)}, event {seq}"
            yield where, _unwrapped(parsed(text.encode(errors="surrogateescape"), where), where)


def _unwrapped(value: Any, where: str) -> Any:
    """On PostgreSQL an event is wrapped in base64, which takes NUL through `jsonb`."""
    match value:
        case {"tantra_stamped": {"version": 1, "payload": str(payload)}}:
            with suppress(ValueError):
                return parsed(base64.b64decode(payload, validate=True), where)
            raise DamagedJournal(where, "its payload is not base64")
    return value


@contextmanager
def _sqlite(path: Path) -> Iterator[Store]:
    def select(statement: str, *values: str) -> list[Any]:
        statement = statement.format(sessions="sessions", events="events").replace("%s", "?")
        return connection.execute(statement, values).fetchall()

    # Even a reader of a WAL database makes files beside it. Where it can't, and there are none, nothing is writing.
    is_frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    address = f"{path.resolve().as_uri()}?mode=ro{'&immutable=1' * is_frozen}"
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            connection.text_factory = lambda raw: raw.decode(errors="surrogateescape")
            connection.execute("BEGIN")  # One snapshot, though Tantra may still be at work.
            yield _Tables(str(path), select)
    except sqlite3.Error as error:
        raise RequestError(f"Can't read {path} as Tantra's store: {error}. {_SOURCES}") from None


@contextmanager
def _postgres(url: str, schema: str) -> Iterator[Store]:
    import psycopg  # Slow to load.
    from psycopg import conninfo, sql

    def select(statement: str, *values: str) -> list[Any]:
        tables = {table: sql.Identifier(schema, table) for table in ("sessions", "events")}
        return connection.execute(sql.SQL(statement).format(**tables), values or None).fetchall()

    # A bare `@` or `/` in a password turns its pieces into a host, port or database, which errors would quote.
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
            yield _Tables(f"schema {schema}", select)
    except psycopg.errors.UndefinedTable:
        raise RequestError(
            f"The schema '{schema}' has no tables of Tantra's. Name the right one with --schema."
        ) from None
    except psycopg.Error as error:
        raise RequestError(f"Can't read Tantra's database: {str(error).splitlines()[0]}") from None
