"""The one clock for runs and timers. On PostgreSQL it is the database's, so that all nodes agree."""

import time
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db import connection
from django.db.models import Expression
from django.db.models.functions import Now

POSTGRES_MS = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

skew_ms = 0
"""Tests move time by raising this."""


def now_ms() -> int:
    if connection.vendor != "postgresql":
        return time.time_ns() // 1_000_000 + skew_ms
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {POSTGRES_MS}")
        return int(cursor.fetchone()[0]) + skew_ms


def lease_end() -> Expression:
    """For a lease that begins or is renewed now. `skew_ms` doesn't move it."""
    return Now() + timedelta(seconds=settings.LEASE_SECONDS)


def to_datetime(ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=ms)
