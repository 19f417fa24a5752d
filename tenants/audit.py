"""Who did what. An entry is written in the transaction of the change that it records."""

from typing import Any

from django.db.models import QuerySet

from handrail.text import clean_text
from tenants.models import AuditEntry
from tenants.roles import Actor, Permission


def record(actor: Actor, action: str, target: str, /, **details: Any) -> None:
    """Actions look like `agent.update` and targets like `agent:12`. Details never hold a secret."""
    AuditEntry.objects.create(tenant=actor.tenant, actor=actor.name, action=action, target=target, details=details)


def list_entries(
    actor: Actor, *, action: str | None = None, by: str | None = None, target: str | None = None
) -> QuerySet[AuditEntry]:
    """Newest first. Each filter matches exactly."""
    actor.require(Permission.INSPECT)
    wanted = {"action": action, "actor": by, "target": target}
    filters = {column: clean_text(value) for column, value in wanted.items() if value}
    return AuditEntry.objects.filter(tenant=actor.tenant, **filters).order_by("-id")
