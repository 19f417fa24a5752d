"""Sending notifications: queues due deliveries as tasks for the hosted worker, and records each attempt's result.

A failed attempt is retried after a growing delay, for a little over a day.
"""

import random
import time
from dataclasses import dataclass, replace
from datetime import datetime
from http import HTTPStatus

from django.db import transaction
from django.db.models import Case, Exists, OuterRef, When

from handrail.wire import Failure, Result, ToolReply
from handrail_server.integrations.notifications import outbox
from handrail_server.integrations.notifications.models import CLICK, CLICK_REFUSED, SLACK_APP, Delivery, Webhook
from handrail_server.integrations.notifications.reminders import queue_reminders
from handrail_server.integrations.notifications.slack import decisions
from handrail_server.runs import bulk
from handrail_server.runs.background import BackgroundThread, log_and_continue
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.models import Task
from handrail_server.runs.tasks.queue import DeliveryWork, QueuedTask, Route
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command, internal_fault
from handrail_server.tenants.base import clock, pubsub

_MAX_IN_FLIGHT = 4
"""The most attempts in progress for one destination, so that a receiver that hangs can't fill the hosted worker."""
_POLL_SECONDS = 1.0
_REMINDER_BACKOFF_FACTOR = 20
"""After checking for reminders, wait this many times as long as the check took. That bounds its share of the time."""
_RETRY_DELAYS = (5, 30, 300, 1800, 2 * 3600, 5 * 3600, 8 * 3600, 10 * 3600)
"""The delay before each retry, in seconds."""
_ATTEMPTS_KEPT = 20


class NotificationSender(BackgroundThread):
    """A node's background thread. It also checks for reminders."""

    def __init__(self) -> None:
        super().__init__("notification sender", self._step)
        self._remind_at = 0.0

    def on_message(self, message: pubsub.Message) -> None:
        if isinstance(message, pubsub.Changed) and "deliveries" in message.topics:
            self.wake()

    def _step(self) -> float:
        now = clock.now_ms()
        due = Delivery.objects.filter(webhook=OuterRef("id"), status=Delivery.Status.PENDING, due_at__lte=now)
        webhooks = Webhook.objects.filter(Exists(due), enabled=True, tenant__suspended_at=None)
        for id in webhooks.values_list("id", flat=True):
            with log_and_continue(f"queue the deliveries of notification {id}"):
                _queue_due_deliveries(id, now)
        if (began := time.monotonic()) >= self._remind_at:
            self._remind_at = began + _POLL_SECONDS  # Set first, so that a check that fails is not repeated at once.
            queue_reminders(now)
            self._remind_at += (time.monotonic() - began) * _REMINDER_BACKOFF_FACTOR
        return _POLL_SECONDS


def _queue_due_deliveries(webhook_id: int, now: int) -> None:
    """Queues one destination's due deliveries as tasks. Does nothing if another node is doing the same."""
    deliveries = Delivery.objects.filter(webhook=webhook_id)
    sending = deliveries.filter(status=Delivery.Status.SENDING)
    if sending.count() >= _MAX_IN_FLIGHT:
        return
    with transaction.atomic():
        if not (webhook := Webhook.objects.select_for_update(skip_locked=True).filter(id=webhook_id).first()):
            return
        due = deliveries.filter(status=Delivery.Status.PENDING, due_at__lte=now).order_by("due_at", "id")
        if webhook.kind == SLACK_APP:
            # Two requests about one message could overtake each other. Clicks go first, because a person is waiting.
            due = due.exclude(ask_id__in=list(sending.exclude(ask_id=None).values_list("ask_id", flat=True)))
            due = due.order_by(Case(When(event__in=(CLICK, CLICK_REFUSED), then=0), default=1), "due_at", "id")
        # Don't wait for these rows. A deletion of the webhook may have locked them, and is waiting for our lock.
        due = due.select_for_update(skip_locked=True)
        found = list(due.values_list("id", "tries", "ask_id")[: max(_MAX_IN_FLIGHT - sending.count(), 0)])
        first_of_ask = {ask_id: id for id, _, ask_id in reversed(found)}
        taken = [(id, tries) for id, tries, ask_id in found if ask_id is None or first_of_ask[ask_id] == id]
        deliveries.filter(id__in=[id for id, _ in taken]).update(status=Delivery.Status.SENDING)
        route = Route(webhook.tenant_id, "delivery", "")
        tasks = [QueuedTask(f"delivery-{id}-{now}-{tries}", route, DeliveryWork(id)) for id, tries in taken]
        bulk.insert(Task, [task.to_row(None, bulk.timestamp(now)) for task in tasks])
    pubsub.publish(pubsub.Changed(webhook.tenant_id, frozenset({"tasks"})))


@dataclass
class RecordAttempt(Command):
    """Stores the worker's result. The delivery then succeeds, fails for good, or is scheduled for a retry."""

    tenant_id: int
    task_id: str
    delivery_id: int
    result: Result

    def run(self, batch: Batch) -> None:
        task = Task.objects.filter(id=self.task_id)
        began = task.select_for_update().values_list("inserted_at", flat=True).first()
        delivery = Delivery.objects.defer("body").select_related("webhook").filter(id=self.delivery_id).first()
        if not (began and delivery):  # A repeated result, or a delivery that has been deleted.
            task.delete()
            return
        result = decisions.act_on_replies(batch, delivery, self.result)
        task.delete()
        failure = result if isinstance(result, Failure) else None
        if failure and failure.http_status == HTTPStatus.GONE:
            self._switch_off(batch, delivery.webhook_id, began)
        outcome = failure.error if failure else str(result.result if isinstance(result, ToolReply) else "")
        attempt = {"at": clock.to_datetime(batch.now).isoformat(), "ok": failure is None, "outcome": outcome}
        changes = {"attempts": [*delivery.attempts, attempt][-_ATTEMPTS_KEPT:], "tries": delivery.tries + 1}
        retries = {"test": 0, CLICK: decisions.CLICK_RETRIES}.get(delivery.event, len(_RETRY_DELAYS))
        if failure is None:
            changes["status"] = Delivery.Status.DELIVERED
        elif failure.error_type == "refused" or delivery.tries >= retries:
            changes["status"] = Delivery.Status.FAILED
            if delivery.event == CLICK:
                decisions.report_refusal(batch, delivery, failure)
        else:
            due_at = batch.now + _retry_delay_ms(delivery.tries, failure)
            changes |= {"status": Delivery.Status.PENDING, "due_at": due_at}
        Delivery.objects.filter(id=delivery.id).update(**changes)
        outbox.wake_sender(self.tenant_id)

    def fallback(self, error: Exception) -> Command | None:
        """If the result can't be stored, fail the delivery. Otherwise it would stay in `sending` for ever."""
        failure = Failure(internal_fault(error).error, "refused")
        return None if self.result == failure else replace(self, result=failure)

    def _switch_off(self, batch: Batch, webhook_id: int, began: datetime) -> None:
        """Disables a webhook that answered 410 Gone, as the Standard Webhooks specification asks.

        A webhook that was edited after the attempt began is left alone, because it may have another address by now.
        """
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


def _retry_delay_ms(tries: int, failure: Failure) -> int:
    """The usual delay with some jitter, or the receiver's `Retry-After` if that is longer, up to the longest delay."""
    usual = _RETRY_DELAYS[tries] * random.uniform(0.9, 1.1)
    return round(max(usual, min(failure.retry_after or 0, _RETRY_DELAYS[-1])) * 1000)
