"""The clock for runs and timers. On PostgreSQL it is the database's clock, so that all nodes agree on the time."""

import time
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db import connection
from django.db.models import Expression
from django.db.models.functions import Now

POSTGRES_MS = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

skew_ms = 0
"""Added to the time. Tests move the clock forward with it, and the demo sets it back to run its history."""


def now_ms() -> int:
    """The time in milliseconds since the Unix epoch."""
    if connection.vendor != "postgresql":
        return time.time_ns() // 1_000_000 + skew_ms
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {POSTGRES_MS}")
        return int(cursor.fetchone()[0]) + skew_ms


def now() -> datetime:
    return to_datetime(now_ms())


def lease_end() -> Expression:
    """An SQL expression for the end of a lease that starts or is renewed now. `skew_ms` has no effect on it."""
    return Now() + timedelta(seconds=settings.LEASE_SECONDS)


def to_datetime(ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=ms)
