"""Handing due deliveries to the hosted worker, as tasks.

JOINED: What comes of an attempt: the delivery is done, is tried again later, or has failed.
"""

import random
import time
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from http import HTTPStatus

from django.db import transaction
from django.db.models import Exists, OuterRef

from handrail.wire import Failure, Result, ToolReply
from handrail_server.integrations.notifications import outbox
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.integrations.notifications.reminders import queue_reminders
from handrail_server.runs import bulk
from handrail_server.runs.background import BackgroundThread, log_and_continue
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.models import Task
from handrail_server.runs.tasks.queue import DeliveryWork, QueuedTask, Route
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command, internal_fault
from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.base.clock import to_datetime

KEPT_FOR = timedelta(days=35)
"""Longer than a month, since the log is also what keeps a budget's warning from being sent again."""

_AT_ONCE = 4
"""For each webhook. One whose receiver hangs therefore holds up no other, and no model call."""
_POLL_SECONDS = 1.0
_LOOK_SHARE = 20
"""Looking out takes at most one part in so many of the time, however many tenants there are."""
_PRUNE_SECONDS = 600


class NotificationSender(BackgroundThread):
    def __init__(self) -> None:
        super().__init__("courier", self._carry)
        self._look_at = self._prune_at = 0.0

    def on_message(self, hint: pubsub.Message) -> None:
        if isinstance(hint, pubsub.Changed) and "deliveries" in hint.topics:
            self.wake()

    def _carry(self) -> float:
        now = clock.now_ms()
        due = Delivery.objects.filter(webhook=OuterRef("id"), status=Delivery.Status.PENDING, due_at__lte=now)
        for id in Webhook.objects.filter(Exists(due), enabled=True, tenant__suspended_at=None).values_list(
            "id", flat=True
        ):
            with log_and_continue(f"queue the deliveries of notification {id}"):
                _hand_over(id, now)
        if (began := time.monotonic()) >= self._look_at:
            self._look_at = began + _POLL_SECONDS  # Also if it fails.
            queue_reminders(now)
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
    pubsub.publish(pubsub.Changed(webhook.tenant_id, frozenset({"tasks"})))


_PAUSES = (5, 30, 300, 1800, 2 * 3600, 5 * 3600, 8 * 3600, 10 * 3600)
"""In seconds. Together a little over a day."""
_ATTEMPTS_KEPT = 20


@dataclass
class RecordAttempt(Command):
    tenant_id: int
    task_id: str
    delivery_id: int
    result: Result

    def run(self, batch: Batch) -> None:
        task = Task.objects.filter(id=self.task_id)
        began = task.values_list("inserted_at", flat=True).first()
        is_first, _ = task.delete()
        delivery = Delivery.objects.defer("body").filter(id=self.delivery_id).first()
        if not (is_first and began and delivery):
            return
        failure = self.result if isinstance(self.result, Failure) else None
        if failure and failure.http_status == HTTPStatus.GONE:
            self._switch_off(batch, delivery.webhook_id, began)
        outcome = failure.error if failure else str(self.result.result if isinstance(self.result, ToolReply) else "")
        attempt = {"at": to_datetime(batch.now).isoformat(), "ok": failure is None, "outcome": outcome}
        changes = {"attempts": [*delivery.attempts, attempt][-_ATTEMPTS_KEPT:], "tries": delivery.tries + 1}
        if failure is None:
            changes["status"] = Delivery.Status.DELIVERED
        elif failure.error_type == "refused" or delivery.tries >= len(_PAUSES) or delivery.event == "test":
            changes["status"] = Delivery.Status.FAILED
        else:
            pause = max(_PAUSES[delivery.tries] * random.uniform(0.9, 1.1), min(failure.retry_after or 0, _PAUSES[-1]))
            changes |= {"status": Delivery.Status.PENDING, "due_at": batch.now + round(pause * 1000)}
        Delivery.objects.filter(id=delivery.id).update(**changes)
        outbox.wake_sender(self.tenant_id)

    def fallback(self, error: Exception) -> Command | None:
        """Otherwise the delivery would read as under way for ever."""
        failure = Failure(internal_fault(error).error, "refused")
        return None if self.result == failure else replace(self, result=failure)

    def _switch_off(self, batch: Batch, webhook_id: int, began: datetime) -> None:
        """As Standard Webhooks asks. One that was edited since the attempt began may have another address by now."""
        pubsub.lock_config(self.tenant_id)
        gone = Webhook.objects.filter(id=webhook_id, kind="webhook", enabled=True, updated_at__lte=began)
        if webhook := gone.first():
            pubsub.config_changed(self.tenant_id)
            webhook.enabled = False
            webhook.save(update_fields=["enabled", "updated_at"])
            entry = WriteAudit(
                f"webhook:{webhook.name}", "webhook.gone", f"webhook:{webhook.id}", {"name": webhook.name}
            )
            batch.rows.audit(self.tenant_id, entry)
