"""Deleting what has outlived a tenant's retention, in transactions too short to hold up the writer."""

import itertools
import time
from collections.abc import Callable, Iterator

from django.db import transaction
from django.db.models import Sum

from handrail_server.integrations.upkeep import retention
from handrail_server.integrations.upkeep.retention import Retention, Tally
from handrail_server.runs import erasing
from handrail_server.runs.models import Conversation, Run
from handrail_server.tenants import clock, hints
from handrail_server.tenants.models import AuditEntry
from handrail_server.tenants.roles import Actor, Permission

_TREES_AT_ONCE = 100
_EVENTS_AT_ONCE = 2000
_ENTRIES_AT_ONCE = 1000
_LEAST_PAUSE = 0.03
"""A writer that finds SQLite locked looks again about this often."""


class Prune:
    """Of one tenant. Several may run at once, since each passes over the trees that another has locked."""

    def __init__(self, actor: Actor, conversation_days: int | None = None) -> None:
        """`conversation_days` takes the place of the tenant's own."""
        actor.require(Permission.ADMINISTER)
        self.deleted = Tally()
        self._actor, self._days = actor, conversation_days
        self._after = 0
        self._entry: AuditEntry | None = None

    def retention(self) -> Retention:
        """Read for every step, so that an admin who takes a mistake back saves what is left."""
        stored = retention.stored(self._actor.tenant.id)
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
            erasing.empty_the_log()

    def _some_conversations(self) -> bool:
        if (days := self.retention().conversation_days) is None:
            return False
        tenant = self._actor.tenant
        due = retention.last_runs_of_due(tenant, retention.cutoff(days))
        if not (found := list(due.filter(id__gt=self._after).values_list("id", "conversation")[:_TREES_AT_ONCE])):
            return False
        last_runs = _a_transactions_worth(found)
        with transaction.atomic():
            roots = Conversation.objects.filter(id__in=last_runs.values()).select_for_update(skip_locked=True)
            locked = set(roots.values_list("id", flat=True))
            # Asked again under the locks, since a message may have come in.
            if root_ids := locked.intersection(due.filter(id__in=last_runs).values_list("conversation", flat=True)):
                erasing.erase_trees(root_ids)
                self._record(Tally(conversations=len(root_ids)))
        erasing.erase_events(tenant.id)
        self._after = max(last_runs)
        hints.send(hints.Changed(tenant.id, frozenset({"runs", "asks"}), frozenset(last_runs)))
        return True

    def _some_entries(self) -> bool:
        if (days := self.retention().audit_days) is None:
            return False
        if not (due := retention.due_entries(self._actor.tenant.id, retention.cutoff(days), _ENTRIES_AT_ONCE)).exists():
            return False
        with transaction.atomic():
            if ids := list(due.select_for_update(skip_locked=True).values_list("id", flat=True)):
                self._record(Tally(audit_entries=AuditEntry.objects.filter(id__in=ids).delete()[0]))
        return bool(ids)

    def _record(self, more: Tally) -> None:
        """One entry for the whole prune, kept true by each of its transactions."""
        self.deleted = Tally(*map(sum, zip(self.deleted, more, strict=True)))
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


def _a_transactions_worth(found: list[tuple[int, int]]) -> dict[int, int]:
    """The first of these runs and their conversations. A tree goes whole, however large it is."""
    own = Run.objects.filter(conversation__in=[id for _, id in found]).values("id")
    trees = Run.objects.filter(root_run_id__in=own).values_list("conversation__root_id")
    events = dict(trees.annotate(Sum("last_sequence")))
    before_each = itertools.accumulate((events.get(id, 0) for _, id in found), initial=0)
    return dict(pair for pair, before in zip(found, before_each, strict=False) if before < _EVENTS_AT_ONCE)
