"""The audit log, which says who changed what. An entry is written in the same transaction as the change."""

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
    """Adds an entry to the audit log of the actor's tenant. Never put a secret in `details`.

    An action looks like `agent.update`, and a target like `agent:12`.
    """
    AuditEntry.objects.create(tenant=actor.tenant, actor=actor.name, action=action, target=target, details=details)


def record_for_installation(by: str, action: str, target: str, /, **details: Any) -> None:
    """Adds an entry about a change that belongs to no tenant, such as a restore."""
    AuditEntry.objects.create(tenant=None, actor=by, action=action, target=target, details=details)


def record_many(tenant: Tenant | None, by: str, action: str, details: Mapping[str, Mapping[str, Any]]) -> None:
    """Adds one entry for each target in `details`. Without a tenant, the entries belong to the installation.

    This uses SQL directly, because a worker can declare thousands of tools at once, and each gets an entry.
    """
    common = (tenant.id if tenant else None, by, action, connection.ops.adapt_datetimefield_value(timezone.now()))
    with connection.cursor() as cursor:
        cursor.executemany(
            "INSERT INTO tenants_auditentry (tenant_id, actor, action, inserted_at, target, details) "
            "VALUES (%s, %s, %s, %s, %s, %s)",
            [(*common, target, to_json(values)) for target, values in details.items()],
        )


def list_installation_entries(owner: Owner) -> QuerySet[AuditEntry]:
    """The entries that belong to no tenant, newest first."""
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
    """The tenant's entries, newest first. `since` is inclusive and `until` is exclusive.

    A text filter must match exactly. If it ends in `*`, it matches a prefix.
    """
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
    """Reads a result of `list_entries` in batches, and holds no database cursor between them."""
    batch = list(entries[:size])
    while batch:
        yield batch
        batch = list(entries.filter(id__lt=batch[-1].id)[:size])
