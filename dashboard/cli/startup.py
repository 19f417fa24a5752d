"""Sets Django up, migrates the database, and holds the locks that keep two processes out of one SQLite file.

A command calls `start` before it imports any model.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import django
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.backends.signals import connection_created
from filelock import FileLock, Timeout

from handrail_server.dashboard import environment
from handrail_server.dashboard.environment import URL_VARIABLE

_MIGRATION_LOCK = int.from_bytes(b"handrail")
_MOVED_MARK = "moved-to-postgresql"


def start(migrate: bool = False) -> None:
    """Set Django up, and make sure that the database is up to date.

    SQLite is always migrated. PostgreSQL is migrated only with `migrate`, because nodes of an older release may be
    using it.
    """
    set_up()
    if connection.vendor == "sqlite":
        # The lock also covers the first connection. Its switch to WAL fails if another process is switching too.
        with FileLock(settings.DATA_DIR / "migrate.lock", mode=0o600):
            _refuse_a_backup()
            _migrate()
        return
    with _direct_connection() as direct:
        if (encoding := direct.info.parameter_status("server_encoding")) != "UTF8":
            raise ImproperlyConfigured(
                f"The database's encoding is {encoding}, which can't hold all text. "
                "Create one with: CREATE DATABASE … ENCODING 'UTF8' TEMPLATE template0"
            )
        if migrate:
            direct.execute("SET lock_timeout = 0")
            direct.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
            _migrate()
        elif _has_unapplied_migrations():
            raise ImproperlyConfigured("The database is not up to date. Run `handrail migrate`.")


def start_existing() -> None:
    """Like `start`, but fail if there is no database, instead of creating one in what may be the wrong folder."""
    environment.require_database()
    start()


def set_up() -> None:
    """Set Django up, without touching the database."""
    # Overwrite the variable, because the shell may export it for another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "handrail_server.dashboard.settings"
    if not apps.ready:
        django.setup()
    if connection.vendor == "sqlite":
        _refuse_if_moved()
        connection_created.connect(_enable_secure_delete)


def require_connection(given_as: str = URL_VARIABLE) -> None:
    """Fail at once if PostgreSQL can't be used. `given_as` names where its URL came from, for the error message."""
    if connection.vendor != "sqlite":
        with _direct_connection(given_as):
            pass


def single_node_lock() -> AbstractContextManager[None]:
    """Keep a second server from using the same SQLite file. On PostgreSQL, this does nothing."""
    if connection.vendor != "sqlite":
        return nullcontext()
    advice = "SQLite takes one node; for more, use PostgreSQL."
    return _serve_lock(f"Another `handrail serve` is using {settings.DATA_DIR}. {advice}")


def stopped_server_lock() -> AbstractContextManager[None]:
    """Fail if a server is using the SQLite file, and keep one from starting.

    On PostgreSQL this does nothing, and the caller must ask the database whether a node is running.
    """
    return _serve_lock(_server_running_message()) if connection.vendor == "sqlite" else nullcontext()


@contextmanager
def retiring_sqlite() -> Iterator[None]:
    """Mark the SQLite file as moved to PostgreSQL, so that nothing uses it again. If the block fails, undo that."""
    with _serve_lock(_server_running_message()):
        # The mark is written first, so that a crash can't leave two databases that both look current.
        (mark := settings.DATA_DIR / _MOVED_MARK).touch()
        try:
            yield
        except BaseException:
            mark.unlink()
            raise


def _server_running_message() -> str:
    return f"A server is running on {settings.DATA_DIR}. Stop it first."


@contextmanager
def _serve_lock(message: str) -> Iterator[None]:
    try:
        lock = FileLock(settings.DATA_DIR / "serve.lock", timeout=0, mode=0o600).acquire()
    except Timeout:
        raise ImproperlyConfigured(message) from None
    with lock:
        _refuse_if_moved()
        yield


def _refuse_if_moved() -> None:
    if (mark := settings.DATA_DIR / _MOVED_MARK).exists():
        raise ImproperlyConfigured(
            "This installation has moved to PostgreSQL. Set HANDRAIL_DATABASE_URL. "
            f"If the move was cut off, or to go back to the data from before it, delete {mark}."
        )


def _refuse_a_backup() -> None:
    """Refuse to use a backup file as the database. It would repeat the side effects that it shows as queued."""
    from handrail_server.integrations.backups.backup_file import APPLICATION_ID

    with connection.cursor() as cursor:
        if cursor.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID:
            raise ImproperlyConfigured(
                f"{connection.settings_dict['NAME']} is a backup. Move it away, and run `handrail restore` on it."
            )


def _enable_secure_delete(connection: Any, **_: Any) -> None:
    """Make SQLite overwrite deleted data. This is always on, because every update frees the row's old copy."""
    connection.connection.execute("PRAGMA secure_delete=ON")


def _migrate() -> None:
    if _has_unapplied_migrations():
        call_command("migrate", interactive=False, verbosity=0, skip_checks=True)


def _has_unapplied_migrations() -> bool:
    from django.db.migrations.executor import MigrationExecutor  # Loads the whole ORM, which would slow down --help.

    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


@contextmanager
def _direct_connection(given_as: str = URL_VARIABLE) -> Iterator[Any]:
    """A PostgreSQL connection outside Django's pool. The pool would wait out its timeout, and then hide the cause.

    An advisory lock taken on this connection is released when it closes, or when the process dies.
    """
    with _connect(given_as) as direct:
        with _connect(given_as) as other:
            _require_own_sessions(direct, other, given_as)
        yield direct


def _connect(given_as: str) -> Any:
    import psycopg  # Slow to load, and not needed with SQLite.

    try:
        return psycopg.connect(**connection.get_connection_params(), autocommit=True)
    except psycopg.Error as error:
        raise OperationalError(f"{str(error).splitlines()[0]}. Check {given_as}.") from None


def _require_own_sessions(first: Any, second: Any, given_as: str) -> None:
    """Refuse a connection pooler in transaction or statement mode.

    Such a pooler moves a connection between backend processes, or gives two connections the same one. The process ids
    show that.
    """
    seen = [each.execute("SELECT pg_backend_pid()").fetchone()[0] for each in [first, first, second] * 3]
    if seen != [seen[0], seen[0], seen[2]] * 3 or seen[0] == seen[2]:
        raise ImproperlyConfigured(
            f"{given_as} leads to a connection pooler in transaction or statement mode, which loses the locks, "
            "timeouts and prepared statements that Handrail keeps on each connection. In PgBouncer, add "
            "pool_mode=session to this database's line under [databases]. Or connect to PostgreSQL directly."
        )
