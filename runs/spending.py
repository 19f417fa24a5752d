"""What a tenant has used, and its monthly budget. Days and months are UTC's."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, Literal

from django.db import transaction
from django.db.models import Sum

from agents.config_cache import current_config
from runs.models import Task, Usage
from runs.tasks.queue import STALE
from tenants import audit, clock, hints
from tenants.models import Tenant
from tenants.money import to_nanos, usd_text
from tenants.roles import Actor, Permission

Grouping = Literal["day", "agent_id", "model"]


@dataclass(frozen=True)
class Budget:
    """In nanodollars."""

    month: date
    monthly: int | None
    spent: int
    reserved: int
    """For the calls that are out."""


def today() -> date:
    return clock.to_datetime(clock.now_ms()).date()


def spent_this_month(tenant_id: int) -> int:
    rows = Usage.objects.filter(tenant_id=tenant_id, day__gte=today().replace(day=1))
    return int(rows.aggregate(total=Sum("cost", default=0))["total"])


def get_budget(actor: Actor) -> Budget:
    actor.require(Permission.READ)
    tenant_id = actor.tenant.id
    out = Task.objects.filter(tenant_id=tenant_id, holder_id__isnull=False).exclude(holder_id=STALE)
    reserved = int(out.aggregate(total=Sum("reserved", default=0))["total"])
    return Budget(
        today().replace(day=1), current_config(tenant_id).monthly_budget, spent_this_month(tenant_id), reserved
    )


def set_budget(actor: Actor, monthly_usd: Decimal | None) -> Budget:
    """It holds at once. Calls that are out are let finish."""
    actor.require(Permission.ADMINISTER)
    new = None if monthly_usd is None else to_nanos(monthly_usd)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        tenant = Tenant.objects.filter(id=actor.tenant.id)
        if (old := tenant.values_list("monthly_budget", flat=True).get()) != new:
            tenant.update(monthly_budget=new)
            now, was = (None if nanos is None else usd_text(nanos) for nanos in (new, old))
            audit.record(actor, "budget.update", f"tenant:{actor.tenant.id}", monthly_usd=now, was=was)
    return get_budget(actor)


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
