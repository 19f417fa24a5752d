"""Who did what. An entry is written in the transaction of the change that it records."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from handrail.text import clean_text
from handrail.wire import to_json
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.models import AuditEntry, Tenant
from handrail_server.tenants.roles import Actor, Owner, Permission


def record(actor: Actor, action: str, target: str, /, **details: Any) -> None:
    """Actions look like `agent.update` and targets like `agent:12`. Details never hold a secret."""
    AuditEntry.objects.create(tenant=actor.tenant, actor=actor.name, action=action, target=target, details=details)


def record_for_installation(by: str, action: str, target: str, /, **details: Any) -> None:
    AuditEntry.objects.create(tenant=None, actor=by, action=action, target=target, details=details)


def record_many(tenant: Tenant | None, by: str, action: str, details: Mapping[str, Mapping[str, Any]]) -> None:
    """One entry for each target in `details`, quickly enough for thousands. With no tenant, the installation's."""
    common = (tenant.id if tenant else None, by, action, connection.ops.adapt_datetimefield_value(timezone.now()))
    with connection.cursor() as cursor:
        cursor.executemany(
            "INSERT INTO tenants_auditentry (tenant_id, actor, action, inserted_at, target, details) "
            "VALUES (%s, %s, %s, %s, %s, %s)",
            [(*common, target, to_json(facts)) for target, facts in details.items()],
        )


def list_installation_entries(owner: Owner) -> QuerySet[AuditEntry]:
    """The entries that concern no one tenant, newest first."""
    return AuditEntry.objects.filter(tenant=None).order_by("-id")


def list_entries(
    actor: Actor,
    *,
    action: str | None = None,
    by: str | None = None,
    target: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> QuerySet[AuditEntry]:
    """Newest first, up to but not including `until`. A filter matches exactly or, if it ends in `*`, the beginning."""
    actor.require(Permission.INSPECT)
    filters: dict[str, object] = {"inserted_at__gte": since, "inserted_at__lt": until}
    for column, given in (("action", action), ("actor", by), ("target", target)):
        text = clean_text(given or "")
        filters[f"{column}__startswith" if text.endswith("*") else column] = text.removesuffix("*")
    wanted = {lookup: value for lookup, value in filters.items() if value}
    return AuditEntry.objects.filter(tenant=actor.tenant, **wanted).order_by("-id")


def get_entry(actor: Actor, id: int) -> AuditEntry:
    actor.require(Permission.INSPECT)
    return get_by_id(AuditEntry.objects.all(), actor.tenant, id, "audit entry")


def in_batches(entries: QuerySet[AuditEntry], size: int = 1000) -> Iterator[list[AuditEntry]]:
    """All that `list_entries` found, with no cursor held between batches."""
    batch = list(entries[:size])
    while batch:
        yield batch
        batch = list(entries.filter(id__lt=batch[-1].id)[:size])
