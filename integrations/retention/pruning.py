"""Deleting what has outlived a tenant's retention, in transactions too short to hold up the writer.

JOINED: A node's hourly round: each tenant's retention, and what signing in leaves behind.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from axes.models import AccessAttempt, AccessLog
from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Sum
from django.utils import timezone

from handrail_server.integrations.retention import periods as retention
from handrail_server.integrations.retention.periods import PruneCounts, Retention
from handrail_server.runs.actions import deletion
from handrail_server.runs.background import BackgroundThread
from handrail_server.runs.models import Conversation, ErasedRun, Run
from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.models import AuditEntry, Role, Tenant
from handrail_server.tenants.roles import Actor, Permission

_TREES_AT_ONCE = 100
_EVENTS_AT_ONCE = 2000
_ENTRIES_AT_ONCE = 1000
_LEAST_PAUSE = 0.03
"""A writer that finds SQLite locked looks again about this often."""


class TenantPrune:
    """Of one tenant. Several may run at once, since each passes over the trees that another has locked."""

    def __init__(self, actor: Actor, conversation_days: int | None = None) -> None:
        """`conversation_days` takes the place of the tenant's own."""
        actor.require(Permission.ADMINISTER)
        self.deleted = PruneCounts()
        self._actor, self._days = actor, conversation_days
        self._after = 0
        self._entry: AuditEntry | None = None

    def retention(self) -> Retention:
        """Read for every step, so that an admin who takes a mistake back saves what is left."""
        stored = retention.load_retention(self._actor.tenant.id)
        return stored if self._days is None else stored.model_copy(update={"conversation_days": self._days})

    def steps(self) -> Iterator[float]:
        """After each transaction, the seconds for which to leave the database to others."""
        step: Callable[[], bool]
        for step in (self._some_conversations, self._some_entries):
            began = time.monotonic()
            while step():
                yield max(time.monotonic() - began, _LEAST_PAUSE)
                began = time.monotonic()
        if any(self.deleted):
            deletion.truncate_sqlite_wal()

    def _some_conversations(self) -> bool:
        if (days := self.retention().conversation_days) is None:
            return False
        tenant = self._actor.tenant
        due = retention.last_runs_of_due(tenant, retention.cutoff(days))
        if not (found := list(due.filter(id__gt=self._after).values_list("id", "conversation")[:_TREES_AT_ONCE])):
            return False
        last_runs = _first_batch(found)
        with transaction.atomic():
            roots = Conversation.objects.filter(id__in=last_runs.values()).select_for_update(skip_locked=True)
            locked = set(roots.values_list("id", flat=True))
            # Asked again under the locks, since a message may have come in.
            if root_ids := locked.intersection(due.filter(id__in=last_runs).values_list("conversation", flat=True)):
                deletion.delete_trees(root_ids)
                self._record(PruneCounts(conversations=len(root_ids)))
        deletion.purge_events(tenant.id)
        self._after = max(last_runs)
        pubsub.publish(pubsub.Changed(tenant.id, frozenset({"runs", "asks"}), frozenset(last_runs)))
        return True

    def _some_entries(self) -> bool:
        if (days := self.retention().audit_days) is None:
            return False
        if not (due := retention.due_entries(self._actor.tenant.id, retention.cutoff(days), _ENTRIES_AT_ONCE)).exists():
            return False
        with transaction.atomic():
            if ids := list(due.select_for_update(skip_locked=True).values_list("id", flat=True)):
                self._record(PruneCounts(audit_entries=AuditEntry.objects.filter(id__in=ids).delete()[0]))
        return bool(ids)

    def _record(self, more: PruneCounts) -> None:
        """One entry for the whole prune, kept true by each of its transactions."""
        self.deleted = PruneCounts(*map(sum, zip(self.deleted, more, strict=True)))
        tenant = self._actor.tenant
        self._entry = self._entry or AuditEntry(
            tenant=tenant,
            actor=self._actor.name,
            action="retention.prune",
            target=f"tenant:{tenant.id}",
            inserted_at=clock.to_datetime(clock.now_ms()),
        )
        self._entry.details = self.deleted._asdict() | self.retention().model_dump()
        self._entry.save()


def _first_batch(found: list[tuple[int, int]]) -> dict[int, int]:
    """The first of these runs and their conversations. A tree goes whole, however large it is."""
    own = Run.objects.filter(conversation__in=[id for _, id in found]).values("id")
    trees = Run.objects.filter(root_run_id__in=own).values_list("conversation__root_id")
    events = dict(trees.annotate(Sum("last_sequence")))
    before_each = itertools.accumulate((events.get(id, 0) for _, id in found), initial=0)
    return dict(pair for pair, before in zip(found, before_each, strict=False) if before < _EVENTS_AT_ONCE)


_ROUND_SECONDS = 3600
_SIGN_INS_LAST = timedelta(days=30)


class Pruner(BackgroundThread):
    def __init__(self, first_after: float = 60) -> None:
        """A node that has just started has more pressing work."""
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


def sweep_sign_ins() -> None:
    now = timezone.now()
    deletion.delete_in_batches(Session.objects.filter(expire_date__lt=now))
    deletion.delete_in_batches(AccessAttempt.objects.filter(attempt_time__lt=now - settings.AXES_COOLOFF_TIME))
    deletion.delete_in_batches(AccessLog.objects.filter(attempt_time__lt=now - _SIGN_INS_LAST))


def finish_deletions() -> None:
    """Those that a crash cut off after their runs were gone, and before their events were."""
    for tenant_id in set(ErasedRun.objects.values_list("tenant_id", flat=True).distinct()):
        deletion.purge_events(tenant_id)


def _round() -> Iterator[float]:
    sweep_sign_ins()
    finish_deletions()
    keeping_less = Tenant.objects.exclude(keep_conversations_days=None, keep_audit_days=None)
    # In no fixed order, so that nodes spread out, and a tenant whose prune fails keeps no other from its turn.
    for tenant in keeping_less.filter(suspended_at=None).order_by("?"):
        yield from TenantPrune(Actor(tenant, Role.ADMIN, "retention")).steps()
    deletion.truncate_sqlite_wal()
