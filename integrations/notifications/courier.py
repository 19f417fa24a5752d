"""Handing due deliveries to the hosted worker, as tasks."""

import time
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef

from handrail_server.integrations.notifications.lookout import look_out
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.runs import bulk
from handrail_server.runs.background import Background, logging_failure
from handrail_server.runs.models import Task
from handrail_server.runs.tasks.queue import DeliveryWork, QueuedTask, Route
from handrail_server.tenants import clock, hints

KEPT_FOR = timedelta(days=35)
"""Longer than a month, since the log is also what keeps a budget's warning from being sent again."""

_AT_ONCE = 4
"""For each webhook. One whose receiver hangs therefore holds up no other, and no model call."""
_POLL_SECONDS = 1.0
_LOOK_SHARE = 20
"""Looking out takes at most one part in so many of the time, however many tenants there are."""
_PRUNE_SECONDS = 600


class Courier(Background):
    def __init__(self) -> None:
        super().__init__("courier", self._carry)
        self._look_at = self._prune_at = 0.0

    def hear(self, hint: hints.Hint) -> None:
        if isinstance(hint, hints.Changed) and "deliveries" in hint.topics:
            self.wake()

    def _carry(self) -> float:
        now = clock.now_ms()
        due = Delivery.objects.filter(webhook=OuterRef("id"), status=Delivery.Status.PENDING, due_at__lte=now)
        for id in Webhook.objects.filter(Exists(due), enabled=True, tenant__suspended_at=None).values_list(
            "id", flat=True
        ):
            with logging_failure(f"queue the deliveries of notification {id}"):
                _hand_over(id, now)
        if (began := time.monotonic()) >= self._look_at:
            self._look_at = began + _POLL_SECONDS  # Also if it fails.
            look_out(now)
            self._look_at += (time.monotonic() - began) * _LOOK_SHARE
        if began >= self._prune_at:
            old = Delivery.objects.filter(inserted_at__lt=clock.to_datetime(now) - KEPT_FOR)
            pruned, _ = Delivery.objects.filter(id__in=list(old.values_list("id", flat=True)[:500])).delete()
            self._prune_at = began + (0 if pruned else _PRUNE_SECONDS)
        return _POLL_SECONDS


def _hand_over(webhook_id: int, now: int) -> None:
    deliveries = Delivery.objects.filter(webhook=webhook_id)
    sending = deliveries.filter(status=Delivery.Status.SENDING)
    if sending.count() >= _AT_ONCE:
        return
    with transaction.atomic():
        if not (webhook := Webhook.objects.select_for_update(skip_locked=True).filter(id=webhook_id).first()):
            return
        due = deliveries.filter(status=Delivery.Status.PENDING, due_at__lte=now).order_by("due_at", "id")
        due = due.select_for_update(skip_locked=True)  # Whoever deletes the webhook has these, and waits for its row.
        taken = list(due.values_list("id", "tries")[: max(_AT_ONCE - sending.count(), 0)])
        deliveries.filter(id__in=[id for id, _ in taken]).update(status=Delivery.Status.SENDING)
        route = Route(webhook.tenant_id, "delivery", "")
        tasks = [QueuedTask(f"delivery-{id}-{now}-{tries}", route, DeliveryWork(id)) for id, tries in taken]
        bulk.insert(Task, [task.to_row(None, bulk.timestamp(now)) for task in tasks])
    hints.send(hints.Changed(webhook.tenant_id, frozenset({"tasks"})))
