"""Deletes what is older than a tenant's retention periods, in transactions too short to delay the writer.

Each node does this every hour. It also sweeps up what expires whatever those periods are, such as sessions.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any

from axes.models import AccessAttempt, AccessLog
from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import QuerySet, Sum
from django.utils import timezone

from handrail_server.integrations.notifications.models import Delivery
from handrail_server.integrations.retention import erasure, periods
from handrail_server.integrations.retention.periods import PruneCounts, Retention
from handrail_server.integrations.triggers.models import HookDelivery
from handrail_server.runs.actions import deletion
from handrail_server.runs.background import BackgroundThread
from handrail_server.runs.files import storage as file_storage
from handrail_server.runs.models import Conversation, ErasedRun, Run, RunningTotal
from handrail_server.runs.search import removal as search_removal
from handrail_server.runs.tasks import offline_workers
from handrail_server.tenants.audit_chain.appending import ENTRIES_AT_ONCE, first_batch, locked_chain
from handrail_server.tenants.audit_chain.removal import delete_entries
from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.models import AuditEntry, Role, Tenant
from handrail_server.tenants.roles import Actor, Permission

_TREES_PER_BATCH = 100
_EVENTS_PER_BATCH = 2000
_ROWS_PER_BATCH = 500
_MIN_PAUSE_SECONDS = 0.03
"""The shortest pause between transactions. A writer that finds SQLite locked retries about this often."""
_ROUND_SECONDS = 3600
_TOTALS_MARGIN_MS = 600_000
"""An empty total is kept this much longer, for a batch of the writer that read the time earlier."""
_KEEP_SIGN_INS_FOR = timedelta(days=30)


class TenantPrune:
    """One prune of one tenant. Several can run at once, because each skips the rows that another has locked."""

    def __init__(self, actor: Actor, conversation_days: int | None = None) -> None:
        """If `conversation_days` is given, it replaces the tenant's own setting."""
        actor.require(Permission.ADMINISTER)
        self.deleted = PruneCounts()
        self._actor, self._days = actor, conversation_days
        self._last_run_id = 0

    def retention(self) -> Retention:
        """Read again for every step, so that an admin who corrects a mistaken setting saves what is left."""
        stored = periods.load_retention(self._actor.tenant.id)
        return stored if self._days is None else stored.model_copy(update={"conversation_days": self._days})

    def steps(self) -> Iterator[float]:
        """Runs the prune. After each transaction, yields the seconds that the caller should pause for."""
        for step in (self._delete_conversations, self._scrub_search_index, self._delete_audit_entries):
            yield from _repeat_with_pauses(step)
        if any(self.deleted):
            deletion.truncate_sqlite_wal()

    def _delete_conversations(self) -> bool:
        """Deletes one batch of conversations. Returns False if none was due."""
        if (days := self.retention().conversation_days) is None:
            return False
        tenant = self._actor.tenant
        due = periods.last_runs_of_due(tenant, periods.cutoff(days))
        if not (
            found := list(due.filter(id__gt=self._last_run_id).values_list("id", "conversation")[:_TREES_PER_BATCH])
        ):
            return False
        last_runs = _first_batch(found)
        with transaction.atomic():
            roots = Conversation.objects.filter(id__in=last_runs.values()).select_for_update(skip_locked=True)
            locked = set(roots.values_list("id", flat=True))
            # Check again under the locks, because a new message may have arrived.
            if root_ids := locked.intersection(due.filter(id__in=last_runs).values_list("conversation", flat=True)):
                deletion.delete_trees(root_ids)
                self._entry_for(PruneCounts(conversations=len(root_ids))).save()
        deletion.purge_events(tenant.id)
        self._last_run_id = max(last_runs)
        pubsub.publish(pubsub.Changed(tenant.id, frozenset({"runs", "asks"}), frozenset(last_runs)))
        return True

    def _scrub_search_index(self) -> bool:
        return bool(self.deleted.conversations) and search_removal.scrub_step()

    def _delete_audit_entries(self) -> bool:
        """Deletes one batch of audit entries. Returns False if it deleted none."""
        if (days := self.retention().audit_days) is None:
            return False
        if not (due := periods.due_entries(self._actor.tenant.id, periods.cutoff(days), ENTRIES_AT_ONCE)).exists():
            return False
        with locked_chain() as chain:
            if ids := first_batch(due):
                delete_entries(chain, ids, chain.record(self._entry_for(PruneCounts(audit_entries=len(ids)))))
        return bool(ids)

    def _entry_for(self, more: PruneCounts) -> AuditEntry:
        """Counts what one transaction deletes, and returns its audit entry, which is not saved yet."""
        self.deleted = PruneCounts(*map(sum, zip(self.deleted, more, strict=True)))
        tenant = self._actor.tenant
        return AuditEntry(
            tenant=tenant,
            actor=self._actor.name,
            action="retention.prune",
            target=f"tenant:{tenant.id}",
            details=more._asdict() | self.retention().model_dump(),
            inserted_at=clock.to_datetime(clock.now_ms()),
        )


def _first_batch(found: list[tuple[int, int]]) -> dict[int, int]:
    """The first of these (last run, conversation) pairs, with about _EVENTS_PER_BATCH events in all.

    A tree is never split, however large it is.
    """
    own = Run.objects.filter(conversation__in=[id for _, id in found]).values("id")
    trees = Run.objects.filter(root_run_id__in=own).values_list("conversation__root_id")
    events = dict(trees.annotate(Sum("last_sequence")))
    before_each = itertools.accumulate((events.get(id, 0) for _, id in found), initial=0)
    return dict(pair for pair, before in zip(found, before_each, strict=False) if before < _EVENTS_PER_BATCH)


class Pruner(BackgroundThread):
    """A node's background thread, which prunes all tenants once an hour."""

    def __init__(self, first_after: float = 60) -> None:
        """The first round waits `first_after` seconds, because a node that has just started has more urgent work."""
        super().__init__("pruner", self._step)
        self._round_at = time.monotonic() + first_after
        self._steps: Iterator[float] = iter(())

    def _step(self) -> float:
        pause = next(self._steps, None)
        if pause is not None:
            return pause
        if time.monotonic() < self._round_at:
            return self._round_at - time.monotonic()
        self._round_at, self._steps = time.monotonic() + _ROUND_SECONDS, _round()
        return 0


def sweep() -> Iterator[float]:
    """Deletes what has expired, in all tenants. It yields pauses, as `TenantPrune.steps` does."""
    now, now_ms = timezone.now(), clock.now_ms()
    expired: list[QuerySet[Any]] = [
        Session.objects.filter(expire_date__lt=now),
        AccessAttempt.objects.filter(attempt_time__lt=now - settings.AXES_COOLOFF_TIME),
        AccessLog.objects.filter(attempt_time__lt=now - _KEEP_SIGN_INS_FOR),
        RunningTotal.objects.filter(empty_at__lt=now_ms - _TOTALS_MARGIN_MS),
        Delivery.objects.filter(inserted_at__lt=clock.to_datetime(now_ms) - Delivery.KEPT_FOR),
        HookDelivery.objects.filter(inserted_at__lt=clock.to_datetime(now_ms) - HookDelivery.KEPT_FOR),
    ]
    for rows in expired:
        yield from _repeat_with_pauses(partial(_delete_batch, rows))
    offline_workers.delete_old()
    file_storage.purge_expired()


def _delete_batch(rows: QuerySet[Any]) -> bool:
    return rows.filter(pk__in=rows.values("pk")[:_ROWS_PER_BATCH]).delete()[0] > 0


def _repeat_with_pauses(step: Callable[[], bool]) -> Iterator[float]:
    """Calls `step` until it returns False. Each pause is as long as the step, which leaves the writer half the time."""
    began = time.monotonic()
    while step():
        yield max(time.monotonic() - began, _MIN_PAUSE_SECONDS)
        began = time.monotonic()


def finish_deletions() -> None:
    """Finishes deletions that a crash interrupted after the runs were deleted, but before their events were."""
    for tenant_id in set(ErasedRun.objects.values_list("tenant_id", flat=True).distinct()):
        deletion.purge_events(tenant_id)
        search_removal.scrub()


def _round() -> Iterator[float]:
    yield from sweep()
    finish_deletions()
    erasure.finish_pending()
    with_retention = Tenant.objects.exclude(keep_conversations_days=None, keep_audit_days=None)
    # In random order, so that nodes work on different tenants, and one that always fails doesn't block the rest.
    for tenant in with_retention.filter(suspended_at=None).order_by("?"):
        yield from TenantPrune(Actor(tenant, Role.ADMIN, "retention")).steps()
    deletion.truncate_sqlite_wal()
