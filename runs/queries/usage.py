"""A tenant's model calls, tokens and cost, read from the daily totals. Days and months are in UTC."""

from collections.abc import Collection, Sequence
from datetime import date, timedelta
from typing import Any, Literal

from django.db.models import Max, Sum

from handrail_server.runs import bulk
from handrail_server.runs.models import Usage
from handrail_server.tenants.base import clock
from handrail_server.tenants.models import Tenant
from handrail_server.tenants.roles import Actor, Permission

Grouping = Literal["day", "agent_id", "model"]

LAST_CALLED_DAYS = 90
"""How far back `last_called` looks."""
SPENT_SQL = "SELECT coalesce(sum(cost), 0) FROM runs_usage WHERE tenant_id = %s AND day >= %s"
"""What a tenant has spent since a day, in nanodollars. It is raw SQL because the writer runs it."""


def today() -> date:
    return clock.now().date()


def month_start(now_ms: int) -> date:
    return clock.to_datetime(now_ms).date().replace(day=1)


def spent_this_month(tenant_id: int, now_ms: int | None = None) -> int:
    """In nanodollars. A caller that knows the time can pass `now_ms`, which saves a query on PostgreSQL."""
    ((spent,),) = bulk.query(SPENT_SQL, tenant_id, month_start(now_ms or clock.now_ms()).isoformat())
    return int(spent)


def spent_by_tenant(ids: Sequence[int]) -> dict[int, int]:
    """What each of these tenants has spent this month, in nanodollars."""
    rows = Usage.objects.filter(tenant_id__in=ids, day__gte=month_start(clock.now_ms())).values_list("tenant_id")
    return dict.fromkeys(ids, 0) | {id: int(total) for id, total in rows.annotate(Sum("cost"))}


def last_called(tenant: Tenant, models: Collection[str]) -> dict[str, date]:
    """The last day on which each model was called. A model with no call in `LAST_CALLED_DAYS` is left out."""
    since = today() - timedelta(days=LAST_CALLED_DAYS)
    rows = Usage.objects.filter(tenant_id=tenant.id, day__gt=since, model__in=models)
    return dict(rows.values_list("model").annotate(last=Max("day")))


def read_usage(
    actor: Actor,
    first: date,
    last: date,
    by: Sequence[Grouping] = (),
    *,
    agent_id: int | None = None,
    model: str | None = None,
) -> list[dict[str, Any]]:
    """Sums `Usage.FIGURES` from the day `first` through the day `last`.

    Returns one row for each group, with the keys named in `by`. If `by` is empty, returns one row of totals.
    """
    actor.require(Permission.READ)
    rows = Usage.objects.filter(tenant_id=actor.tenant.id, day__range=(first, last))
    rows = rows if agent_id is None else rows.filter(agent_id=agent_id)
    rows = rows if model is None else rows.filter(model=model)
    sums = {f"sum_{name}": Sum(name, default=0) for name in Usage.FIGURES}
    groups = rows.values(*by).annotate(**sums).order_by(*by) if by else [rows.aggregate(**sums)]
    return [
        {key: group[key] for key in by} | {name: int(group[f"sum_{name}"]) for name in Usage.FIGURES}
        for group in groups
    ]
