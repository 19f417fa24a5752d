"""A tenant's recent activity for the overview page, read without scanning its runs.

Run ids rise with the time at which a run started or was imported. So a binary search turns a time into an id, and runs
can be counted from the indexes alone.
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
"""For each moment, builds the id of the last run before it one bit at a time, from the highest bit down."""
_COUNT = """(SELECT count(*) FROM (
    SELECT 1 FROM runs_run WHERE tenant_id = %s {} AND id > low AND id <= high ORDER BY id DESC LIMIT %s
) AS counted)"""


@dataclass(frozen=True)
class Hour:
    start: datetime
    started: int
    """Counting stops just above `MAX_RUNS_PER_HOUR`."""
    failed: int
    """How many of the runs that started in this hour have failed."""
    last_run_id: int


def last_hours(tenant: Tenant) -> list[Hour]:
    """The last `HOURS` hours, oldest first. The last one is the current hour."""
    this_hour = clock.now().replace(minute=0, second=0, microsecond=0)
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
    """For each moment, the id of the last run that started before it, or 0. `moments` must be in ascending order."""
    newest = Run.objects.filter(tenant=tenant).order_by("-id").values_list("id", flat=True).first() or 0
    moment = "(CAST(%s AS timestamptz))" if bulk.on_postgres() else "(%s)"
    sql = _BISECTION.format(moments=", ".join([moment] * len(moments)), stride=1 << newest.bit_length(), newest=newest)
    texts = (bulk.timestamp(round(each.timestamp() * 1000)) for each in moments)
    return [found for (found,) in bulk.query(sql, *texts, tenant.id)]


def recent_failures(tenant: Tenant) -> list[int]:
    """The ids of the runs that failed in the last 24 hours, latest first. It stops just above `MAX_FAILURES`."""
    since = clock.now() - timedelta(hours=HOURS)
    newest = Run.objects.filter(tenant=tenant, state="failed").order_by("-id").values("id")[: MAX_FAILURES + 1]
    recent = Run.objects.filter(id__in=newest, ended_at__gte=since)
    return list(recent.order_by("-ended_at", "-id").values_list("id", flat=True))
