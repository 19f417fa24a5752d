"""A node's hourly round: each tenant's retention, and what signing in leaves behind."""

import time
from collections.abc import Iterator
from datetime import timedelta

from axes.models import AccessAttempt, AccessLog
from django.conf import settings
from django.contrib.sessions.models import Session
from django.utils import timezone

from handrail_server.integrations.upkeep.pruning import Prune
from handrail_server.runs import erasing
from handrail_server.runs.background import Background
from handrail_server.runs.models import ErasedRun
from handrail_server.tenants.models import Role, Tenant
from handrail_server.tenants.roles import Actor

_ROUND_SECONDS = 3600
_SIGN_INS_LAST = timedelta(days=30)


class Pruner(Background):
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
    erasing.erase_in_batches(Session.objects.filter(expire_date__lt=now))
    erasing.erase_in_batches(AccessAttempt.objects.filter(attempt_time__lt=now - settings.AXES_COOLOFF_TIME))
    erasing.erase_in_batches(AccessLog.objects.filter(attempt_time__lt=now - _SIGN_INS_LAST))


def finish_deletions() -> None:
    """Those that a crash cut off after their runs were gone, and before their events were."""
    for tenant_id in set(ErasedRun.objects.values_list("tenant_id", flat=True).distinct()):
        erasing.erase_events(tenant_id)


def _round() -> Iterator[float]:
    sweep_sign_ins()
    finish_deletions()
    keeping_less = Tenant.objects.exclude(keep_conversations_days=None, keep_audit_days=None)
    # In no fixed order, so that nodes spread out, and a tenant whose prune fails keeps no other from its turn.
    for tenant in keeping_less.filter(suspended_at=None).order_by("?"):
        yield from Prune(Actor(tenant, Role.ADMIN, "retention")).steps()
    erasing.empty_the_log()
