"""The tables of an SQLite file other than the installation's own, and the migrations that made them.

JOINED: PostgreSQL is told to cut off a node that stalls. To it, a command that waits for a slow disk looks the same.
"""

import sqlite3
import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings
from django.db import DatabaseError, connection, connections
from django.db.backends.sqlite3.base import DatabaseWrapper
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from handrail_server.runs import bulk
from handrail_server.tenants.base import encryption
from handrail_server.tenants.base.errors import Conflict

Migration = tuple[str, str]

_ALIAS = "file"
_MADE_BY_MIGRATING = ("auth_", "django_content_type", "django_migrations")


@dataclass(frozen=True)
class Table:
    name: str
    types: dict[str, str]
    """By column, as Django declares them on SQLite."""

    @property
    def columns(self) -> str:
        return ", ".join(f'"{column}"' for column in self.types)

    @property
    def select(self) -> str:
        return f'SELECT {self.columns} FROM "{self.name}"'

    @property
    def count(self) -> str:
        return f'SELECT count(*) FROM "{self.name}"'

    @property
    def insert(self) -> str:
        return f'INSERT INTO "{self.name}" ({self.columns}) VALUES ({", ".join("?" * len(self.types))})'


def tables_of(file: sqlite3.Connection) -> list[Table]:
    """Those that hold Handrail's data. The index of memories is not among them: each database fills its own."""
    names = set(connection.introspection.django_table_names())
    return [
        Table(name, {column: type.lower() for _, column, type, *_ in file.execute(f'PRAGMA table_info("{name}")')})
        for (name,) in file.execute("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name").fetchall()
        if name in names and not name.startswith(_MADE_BY_MIGRATING)
    ]


def secrets_in(file: sqlite3.Connection) -> list[str]:
    return [
        sealed
        for table in tables_of(file)
        for column in table.types
        if column.startswith(encryption.COLUMN_PREFIX)
        for (sealed,) in file.execute(f'SELECT "{column}" FROM "{table.name}" WHERE "{column}" IS NOT NULL')
    ]


def missing_migrations(applied: Collection[Migration], what: str) -> set[Migration]:
    """The migrations that a database still needs. One that this release doesn't know is refused."""
    known = set(MigrationLoader(None).graph.nodes)
    if unknown := sorted(set(applied) - known):
        raise Conflict(
            f"{what} is from a newer release of Handrail, with the migration {'.'.join(unknown[0])}. Upgrade first."
        )
    return known - set(applied)


def migrate(path: Path, wanted: Collection[Migration]) -> None:
    """For a file that is thrown away if this fails."""
    options = {"init_command": "PRAGMA journal_mode=MEMORY; PRAGMA synchronous=OFF"}
    given = {"ENGINE": "django.db.backends.sqlite3", "NAME": path, "OPTIONS": options}
    file = connections[_ALIAS] = DatabaseWrapper(connections.configure_settings({"default": given})["default"], _ALIAS)
    try:
        executor = MigrationExecutor(file)
        latest = executor.loader.graph.leaf_nodes()
        plan = [step for step in executor.migration_plan(latest) if (step[0].app_label, step[0].name) in wanted]
        executor.migrate(latest, plan)
    except DatabaseError as error:  # Which would read as a fault of the installation's own database.
        raise sqlite3.OperationalError(str(error)) from error
    finally:
        file.close()
        del connections[_ALIAS]


@contextmanager
def migrated(file: sqlite3.Connection, what: str) -> Iterator[sqlite3.Connection]:
    """The file itself or, if an older release wrote it, a migrated copy."""
    if not (missing := missing_migrations(file.execute("SELECT app, name FROM django_migrations").fetchall(), what)):
        yield file
        return
    settings.DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.DATA_DIR, prefix="migrating-") as folder:
        path = Path(folder) / "copy.sqlite3"
        try:
            with closing(sqlite3.connect(path)) as copy:
                file.backup(copy)
            migrate(path, missing)
        except sqlite3.Error as error:
            raise Conflict(
                f"{what} is from an older release, and migrating a copy in {folder} failed: {error}."
            ) from None
        with closing(sqlite3.connect(path)) as copy:
            yield copy


def allow_a_long_transaction() -> None:
    for timeout in ("idle_in_transaction_session_timeout", "statement_timeout", "tcp_user_timeout"):
        bulk.query(f"SET LOCAL {timeout} = 0")
