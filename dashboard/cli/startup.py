"""Setting Django up and bringing the database up to date. Commands call `start` before they import any model."""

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
_MOVED = "moved-to-postgresql"


def start(migrate: bool = False) -> None:
    """SQLite is always migrated. PostgreSQL is only with `migrate`, since nodes of an older release may be using it."""
    set_up()
    if connection.vendor == "sqlite":
        # The lock covers the first connection too, whose switch to WAL fails at once when another process is at it.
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
        elif _is_behind():
            raise ImproperlyConfigured("The database is not up to date. Run `handrail migrate`.")


def start_existing() -> None:
    """For commands that have no use for a new installation, and would leave one behind in the wrong folder."""
    environment.require_database()
    start()


def set_up() -> None:
    """Without touching the database."""
    # Not setdefault: a shell may well export the variable for another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "handrail_server.dashboard.settings"
    if not apps.ready:
        django.setup()
    if connection.vendor == "sqlite":
        _refuse_if_moved()
        connection_created.connect(_overwrite_what_is_deleted)


def require_connection(given_as: str = URL_VARIABLE) -> None:
    if connection.vendor != "sqlite":
        with _direct_connection(given_as):
            pass


def single_node_lock() -> AbstractContextManager[None]:
    """On SQLite, which takes one."""
    if connection.vendor != "sqlite":
        return nullcontext()
    advice = "SQLite takes one node; for more, use PostgreSQL."
    return _serve_lock(f"Another `handrail serve` is using {settings.DATA_DIR}. {advice}")


def stopped_server_lock() -> AbstractContextManager[None]:
    """On SQLite. Only the database knows of PostgreSQL's nodes."""
    return _serve_lock(_in_use()) if connection.vendor == "sqlite" else nullcontext()


@contextmanager
def retiring_sqlite() -> Iterator[None]:
    """Unless the block fails, nothing will use the data folder's file again."""
    with _serve_lock(_in_use()):
        # Set beforehand, so that no crash can leave two copies that both look current.
        (mark := settings.DATA_DIR / _MOVED).touch()
        try:
            yield
        except BaseException:
            mark.unlink()
            raise


def _in_use() -> str:
    return f"A server is running on {settings.DATA_DIR}. Stop it first."


@contextmanager
def _serve_lock(refusal: str) -> Iterator[None]:
    try:
        lock = FileLock(settings.DATA_DIR / "serve.lock", timeout=0, mode=0o600).acquire()
    except Timeout:
        raise ImproperlyConfigured(refusal) from None
    with lock:
        _refuse_if_moved()
        yield


def _refuse_if_moved() -> None:
    if (mark := settings.DATA_DIR / _MOVED).exists():
        raise ImproperlyConfigured(
            "This installation has moved to PostgreSQL. Set HANDRAIL_DATABASE_URL. "
            f"If the move was cut off, or to go back to the data from before it, delete {mark}."
        )


def _refuse_a_backup() -> None:
    """Served as it is, it would repeat the side effects that it shows as queued."""
    from handrail_server.integrations.backups.backup_file import APPLICATION_ID

    with connection.cursor() as cursor:
        if cursor.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID:
            raise ImproperlyConfigured(
                f"{connection.settings_dict['NAME']} is a backup. Move it away, and run `handrail restore` on it."
            )


def _overwrite_what_is_deleted(connection: Any, **_: Any) -> None:
    """Always, and not only around a deletion: every update of a row frees its earlier copy."""
    connection.connection.execute("PRAGMA secure_delete=ON")


def _migrate() -> None:
    if _is_behind():
        call_command("migrate", interactive=False, verbosity=0, skip_checks=True)


def _is_behind() -> bool:
    from django.db.migrations.executor import MigrationExecutor  # It loads the whole ORM, which --help can do without.

    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


@contextmanager
def _direct_connection(given_as: str = URL_VARIABLE) -> Iterator[Any]:
    """Outside the pool, which would wait out its timeout and then hide why it can't connect.

    Closing it also frees its advisory lock, as does the death of the process.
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
    """A pooler in transaction mode moves a connection between server processes, or lends one process to both."""
    seen = [each.execute("SELECT pg_backend_pid()").fetchone()[0] for each in [first, first, second] * 3]
    if seen != [seen[0], seen[0], seen[2]] * 3 or seen[0] == seen[2]:
        raise ImproperlyConfigured(
            f"{given_as} leads to a connection pooler in transaction or statement mode, which loses the locks, "
            "timeouts and prepared statements that Handrail keeps on each connection. In PgBouncer, add "
            "pool_mode=session to this database's line under [databases]. Or connect to PostgreSQL directly."
        )
