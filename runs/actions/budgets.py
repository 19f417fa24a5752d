"""Reading and setting a tenant's monthly budget. `runs.tasks.budget_gate` enforces it. Months are in UTC."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from django.db import transaction
from django.db.models import Sum

from handrail_server.runs.models import Task
from handrail_server.runs.queries.usage import spent_this_month, today
from handrail_server.runs.tasks.queue import STALE
from handrail_server.tenants import audit, owner_actions
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.money import format_dollars, nanos_or_none, usd_or_none, usd_text
from handrail_server.tenants.models import Tenant
from handrail_server.tenants.roles import Actor, Owner, Permission


@dataclass(frozen=True)
class Budget:
    """All amounts are in nanodollars."""

    month: date
    monthly: int | None
    """The budget in force: the lower of `own` and `ceiling`."""
    own: int | None
    """Set by the tenant's admins."""
    ceiling: int | None
    """Set by the installation's owner."""
    spent: int
    reserved: int
    """Set aside for the model calls that workers are making now."""


def get_budget(actor: Actor) -> Budget:
    actor.require(Permission.READ)
    tenant_id = actor.tenant.id
    held = Task.objects.filter(tenant_id=tenant_id, holder_id__isnull=False).exclude(holder_id=STALE)
    reserved = int(held.aggregate(total=Sum("reserved", default=0))["total"])
    tenant = Tenant.objects.get(id=tenant_id)
    caps = tenant.spending_cap, tenant.monthly_budget, tenant.budget_ceiling
    return Budget(today().replace(day=1), *caps, spent_this_month(tenant_id), reserved)


def set_budget(actor: Actor, monthly_usd: Decimal | None) -> Budget:
    """The new budget applies at once, but calls that have already been sent may finish. None removes the budget."""
    actor.require(Permission.ADMINISTER)
    new = nanos_or_none(monthly_usd)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        tenant = Tenant.objects.filter(id=actor.tenant.id)
        old, ceiling = tenant.values_list("monthly_budget", "budget_ceiling").get()
        if new is not None and ceiling is not None and new > ceiling:
            raise Invalid.field(
                "monthly_usd",
                f"can't be above {format_dollars(ceiling)}, the ceiling that the installation's owner has set",
            )
        if old != new:
            tenant.update(monthly_budget=new)
            now, was = usd_or_none(new), usd_or_none(old)
            audit.record(actor, "budget.update", f"tenant:{actor.tenant.id}", monthly_usd=now, was=was)
    return get_budget(actor)


def set_ceiling(owner: Owner, tenant_id: int, usd: Decimal | None) -> Tenant:
    """Sets the most that a tenant may spend in a month. A higher budget keeps its value, but the ceiling applies."""
    new = nanos_or_none(usd)
    with transaction.atomic():
        tenant = owner_actions.lock_tenant(owner, tenant_id)
        if new == (old := tenant.budget_ceiling):
            return tenant
        if new is not None and new < (spent := spent_this_month(tenant_id)):
            advice = f"can't be below the ${usd_text(spent)} spent this month. To stop {tenant.slug}, suspend it."
            raise Invalid.field("budget_ceiling_usd", advice)
        tenant.budget_ceiling = new
        tenant.save()
        details = {"budget_ceiling_usd": usd_or_none(new), "was": usd_or_none(old)}
        audit.record(owner.as_admin_of(tenant), "ceiling.update", f"tenant:{tenant_id}", **details)
    return tenant
