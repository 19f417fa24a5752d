"""What a tenant's runs did lately, read without going through all their rows.

Ids rise with time, or for imported runs with the time of the import.
So a moment is turned into an id by bisection, and runs are counted in the indexes of ids alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from handrail_server.runs import bulk
from handrail_server.runs.models import Run
from handrail_server.tenants.base import clock
from handrail_server.tenants.models import Tenant

HOURS = 24
MAX_RUNS_PER_HOUR = 5000
MAX_FAILURES = 1000

_BISECTION = """
WITH RECURSIVE moments (moment) AS (VALUES {moments}), narrowed (moment, found, stride) AS (
    SELECT moment, CAST(0 AS bigint), CAST({stride} AS bigint) FROM moments
    UNION ALL
    SELECT moment, found + CASE WHEN found + stride > {newest} THEN 0 WHEN moment > (
        SELECT coalesce(imported_at, inserted_at) FROM runs_run
        WHERE tenant_id = %s AND id >= found + stride ORDER BY id LIMIT 1
    ) THEN stride ELSE 0 END, stride / 2
    FROM narrowed WHERE stride > 0
)
SELECT found FROM narrowed WHERE stride = 0 ORDER BY moment
"""
_COUNT = """(SELECT count(*) FROM (
    SELECT 1 FROM runs_run WHERE tenant_id = %s {} AND id > low AND id <= high ORDER BY id DESC LIMIT %s
) AS counted)"""


@dataclass(frozen=True)
class Hour:
    start: datetime
    started: int
    """Counting stops once it has passed MOST_IN_AN_HOUR."""
    failed: int
    """Of those that started in it."""
    last_run_id: int


def last_hours(tenant: Tenant) -> list[Hour]:
    """Oldest first. The last is the one that is under way."""
    this_hour = clock.to_datetime(clock.now_ms()).replace(minute=0, second=0, microsecond=0)
    edges = [this_hour + timedelta(hours=number + 1 - HOURS) for number in range(HOURS + 1)]
    ids = last_runs_before(tenant, edges)
    spans = ", ".join(f"({number}, {ids[number]}, {ids[number + 1]})" for number in range(HOURS))
    started, failed = _COUNT.format(""), _COUNT.format("AND state = 'failed'")
    sql = (
        f"WITH spans (place, low, high) AS (VALUES {spans}) SELECT {started}, {failed}, high FROM spans ORDER BY place"
    )
    rows = bulk.query(sql, *(tenant.id, MAX_RUNS_PER_HOUR + 1) * 2)
    return [Hour(start, *row) for start, row in zip(edges, rows, strict=False)]


def last_runs_before(tenant: Tenant, moments: Sequence[datetime]) -> list[int]:
    """For each of these moments, which are in order, the id of the last run that started before it, or else 0."""
    newest = Run.objects.filter(tenant=tenant).order_by("-id").values_list("id", flat=True).first() or 0
    moment = "(CAST(%s AS timestamptz))" if bulk.on_postgres() else "(%s)"
    sql = _BISECTION.format(moments=", ".join([moment] * len(moments)), stride=1 << newest.bit_length(), newest=newest)
    texts = (bulk.timestamp(round(each.timestamp() * 1000)) for each in moments)
    return [found for (found,) in bulk.query(sql, *texts, tenant.id)]


def recent_failures(tenant: Tenant) -> list[int]:
    """The runs that failed in the last 24 hours, latest first. Counting stops once it has passed MOST_FAILURES."""
    since = clock.to_datetime(clock.now_ms()) - timedelta(hours=HOURS)
    newest = Run.objects.filter(tenant=tenant, state="failed").order_by("-id").values("id")[: MAX_FAILURES + 1]
    recent = Run.objects.filter(id__in=newest, ended_at__gte=since)
    return list(recent.order_by("-ended_at", "-id").values_list("id", flat=True))
