"""Tells temporary database errors from those that the same statement would cause again.

The exception's class is not enough. Both databases raise `OperationalError` for a lost connection or a full disk, and
also for a statement that exceeds one of their limits. So this module reads SQLite's result code and PostgreSQL's
SQLSTATE.
"""

import sqlite3

from django.db import Error, InterfaceError, InternalError, OperationalError

_TEMPORARY_ON_SQLITE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_SCHEMA,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
}
_LOCK_NOT_AVAILABLE = "55P03"
_OUT_OF_TIME_OR_MEMORY = (
    "25P03",  # The transaction was idle for too long.
    "25P04",  # The transaction took too long.
    "53200",  # Out of memory.
    "57014",  # The statement took too long, or was cancelled.
)
_TEMPORARY_ON_POSTGRES = (
    "08",  # The connection failed.
    "25006",  # The server is read-only, as during a failover.
    "40",  # A deadlock, or a conflict with another transaction.
    "53100",  # The disk is full.
    "53300",  # Too many connections.
    "53000",  # Some other resource has run out.
    "55006",  # An object is in use.
    "57",  # The server is stopping or starting.
    "58",  # The operating system reported an error.
    _LOCK_NOT_AVAILABLE,
    *_OUT_OF_TIME_OR_MEMORY,
)


def is_temporary(error: BaseException) -> bool:
    """Whether the same work may succeed later."""
    if not isinstance(error, OperationalError | InterfaceError | InternalError):
        return False
    cause = error.__cause__
    if sqlstate := _sqlstate(error):
        is_listed = sqlstate.startswith(_TEMPORARY_ON_POSTGRES)
    elif code := getattr(cause, "sqlite_errorcode", None):
        is_listed = code & 0xFF in _TEMPORARY_ON_SQLITE  # The higher bits only add detail.
    else:
        return True  # The database gave no answer at all.
    # A full disk ends SQLite's transaction. The rollback to a savepoint then fails too, and hides the first error.
    earlier = cause.__context__ if cause else None
    return is_listed or (isinstance(earlier, Error) and is_temporary(earlier))


def is_out_of_time_or_memory(error: BaseException) -> bool:
    """Whether PostgreSQL ran out of either. The server may be overloaded, or this work may be too large for it."""
    return _sqlstate(error) in _OUT_OF_TIME_OR_MEMORY


def is_lock_timeout(error: BaseException) -> bool:
    return _sqlstate(error) == _LOCK_NOT_AVAILABLE


def is_row_lock_timeout(error: BaseException) -> bool:
    """Whether the lock was on a row, not a table. PostgreSQL gives the error a context only for a row."""
    return is_lock_timeout(error) and error.__cause__.diag.context is not None  # type: ignore[union-attr]


def _sqlstate(error: BaseException) -> str | None:
    return getattr(error.__cause__, "sqlstate", None)
