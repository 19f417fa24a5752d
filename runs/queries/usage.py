"""When models were last called, as far as the daily usage tells it."""

from collections.abc import Collection, Sequence
from datetime import date, timedelta
from typing import Any, Literal

from django.db.models import Max, Sum

from handrail_server.runs.models import Usage
from handrail_server.tenants.base import clock
from handrail_server.tenants.models import Tenant
from handrail_server.tenants.roles import Actor, Permission

LAST_CALLED_DAYS = 90
"""How far back it looks."""


def last_called(tenant: Tenant, models: Collection[str]) -> dict[str, date]:
    rows = Usage.objects.filter(
        tenant_id=tenant.id, day__gt=today() - timedelta(days=LAST_CALLED_DAYS), model__in=models
    )
    return dict(rows.values_list("model").annotate(last=Max("day")))


Grouping = Literal["day", "agent_id", "model"]


def today() -> date:
    return clock.to_datetime(clock.now_ms()).date()


def spent_this_month(tenant_id: int) -> int:
    return spent_by_tenant([tenant_id])[tenant_id]


def spent_by_tenant(ids: Sequence[int]) -> dict[int, int]:
    """This month."""
    rows = Usage.objects.filter(tenant_id__in=ids, day__gte=today().replace(day=1)).values_list("tenant_id")
    return dict.fromkeys(ids, 0) | {id: int(total) for id, total in rows.annotate(Sum("cost"))}


def read_usage(
    actor: Actor,
    first: date,
    last: date,
    by: Sequence[Grouping] = (),
    *,
    agent_id: int | None = None,
    model: str | None = None,
) -> list[dict[str, Any]]:
    """A row for each group, with its keys and `Usage.FIGURES`. With no grouping, the one row of totals."""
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
