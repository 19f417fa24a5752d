"""A tenant's retention periods, and the queries that find the conversations and audit entries that are older."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any, NamedTuple

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from pydantic import Field

from handrail_server.runs.evals.models import SuiteRun
from handrail_server.runs.models import Run
from handrail_server.runs.queries.activity import last_runs_before
from handrail_server.tenants import audit
from handrail_server.tenants.base import clock
from handrail_server.tenants.base.schemas import StrictSchema, merge_changes, parse
from handrail_server.tenants.models import AuditEntry, Tenant
from handrail_server.tenants.roles import Actor, Permission

MAX_DAYS = 36_500
MAX_COUNTED = 1000
"""A preview stops counting after this many, and says "over 1,000"."""

_Days = Annotated[int, Field(ge=1, le=MAX_DAYS)]
_UPDATE_ACTION = "retention.update"


class Retention(StrictSchema):
    conversation_days: _Days | None = Field(None, description="From a conversation's last run's end. Null: for ever.")
    audit_days: _Days | None = Field(None, description="Null keeps audit entries for ever.")

    @property
    def is_limited(self) -> bool:
        return self.conversation_days is not None or self.audit_days is not None


class PruneCounts(NamedTuple):
    """How much a prune has deleted, or would delete."""

    conversations: int = 0
    audit_entries: int = 0

    def in_words(self, most: float = math.inf) -> str:
        """For example "3 conversations and 1 audit entry". A count above `most` is shown as "over" that number."""
        nouns = (("conversation", "conversations"), ("audit entry", "audit entries"))
        parts = (
            f"{f'over {most:,}' if count > most else f'{count:,}'} {one if count == 1 else many}"
            for count, (one, many) in zip(self, nouns, strict=True)
            if count
        )
        return " and ".join(parts) or "nothing"


def load_retention(tenant_id: int) -> Retention:
    """Reads the current periods from the database, without checking a permission."""
    days = {"conversation_days": F("keep_conversations_days"), "audit_days": F("keep_audit_days")}
    return Retention(**Tenant.objects.filter(id=tenant_id).values(**days).first() or {})


def get_retention(actor: Actor) -> Retention:
    actor.require(Permission.INSPECT)
    return load_retention(actor.tenant.id)


def update_retention(actor: Actor, data: Mapping[str, Any]) -> Retention:
    """Changes only the keys that `data` has."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        tenant = Tenant.objects.filter(id=actor.tenant.id)
        tenant.select_for_update(no_key=True).first()
        old = load_retention(actor.tenant.id)
        if (new := parse(Retention, merge_changes(old, data))) != old:
            tenant.update(keep_conversations_days=new.conversation_days, keep_audit_days=new.audit_days)
            audit.record(actor, _UPDATE_ACTION, f"tenant:{actor.tenant.id}", **new.model_dump(), was=old.model_dump())
    return new


def count_due(actor: Actor, retention: Retention, most: int | None = MAX_COUNTED + 1) -> PruneCounts:
    """What a prune with these periods would delete now. Each count stops at `most`."""
    actor.require(Permission.INSPECT)
    conversations = entries = 0
    if retention.conversation_days is not None:
        conversations = last_runs_of_due(actor.tenant, cutoff(retention.conversation_days))[:most].count()
    if retention.audit_days is not None:
        entries = due_entries(actor.tenant.id, cutoff(retention.audit_days), most).count()
    return PruneCounts(conversations, entries)


def cutoff(days: int) -> datetime:
    return clock.to_datetime(clock.now_ms()) - timedelta(days=days)


def last_runs_of_due(tenant: Tenant, before: datetime) -> QuerySet[Run]:
    """The last run of each root conversation that is due for deletion, oldest first.

    A conversation is due if all its runs, and all their sub-agents' runs, ended before `before`. One that has a run in
    a suite is spared, unless its agent has been removed.
    """
    (last_id,) = last_runs_before(tenant, [before])
    ended = Run.objects.filter(tenant=tenant, id__lte=last_id, parent_run_id=None, ended_at__lt=before)
    # Subqueries find the last run. For a join on the conversation's `run_id`, PostgreSQL would scan both tables.
    in_conversation = Run.objects.filter(conversation=OuterRef("conversation"))
    recent_in_tree = Run.objects.filter(Q(ended_at=None) | Q(ended_at__gte=before), root_run_id=OuterRef("id"))
    in_suite = SuiteRun.objects.filter(conversation_id=OuterRef("conversation"), suite__agent__removed_at=None)
    return ended.filter(
        ~Exists(in_suite),
        ~Exists(in_conversation.filter(id__gt=OuterRef("id"))),
        ~Exists(in_conversation.filter(Exists(recent_in_tree))),
    ).order_by("id")


def due_entries(tenant_id: int, before: datetime, most: int | None) -> QuerySet[AuditEntry]:
    """The audit entries from before `before`, among the tenant's `most` oldest.

    Entries about changes to the retention are never due, so that the log always explains its own gaps.
    """
    oldest = (
        AuditEntry.objects.filter(tenant=tenant_id).exclude(action=_UPDATE_ACTION).order_by("id").values("id")[:most]
    )
    return AuditEntry.objects.filter(id__in=oldest, inserted_at__lt=before)
