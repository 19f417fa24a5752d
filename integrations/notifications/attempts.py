"""What comes of an attempt: the delivery is done, is tried again later, or has failed."""

import random
from dataclasses import dataclass, replace
from datetime import datetime
from http import HTTPStatus

from handrail.wire import Failure, Result, ToolReply
from handrail_server.integrations.notifications import notices
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.runs.engine.effects import Audit
from handrail_server.runs.models import Task
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command, fault
from handrail_server.tenants import hints
from handrail_server.tenants.clock import to_datetime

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
        notices.wake_courier(self.tenant_id)

    def instead(self, error: Exception) -> Command | None:
        """Otherwise the delivery would read as under way for ever."""
        failure = Failure(fault(error).error, "refused")
        return None if self.result == failure else replace(self, result=failure)

    def _switch_off(self, batch: Batch, webhook_id: int, began: datetime) -> None:
        """As Standard Webhooks asks. One that was edited since the attempt began may have another address by now."""
        hints.lock_config(self.tenant_id)
        gone = Webhook.objects.filter(id=webhook_id, kind="webhook", enabled=True, updated_at__lte=began)
        if webhook := gone.first():
            hints.config_changed(self.tenant_id)
            webhook.enabled = False
            webhook.save(update_fields=["enabled", "updated_at"])
            entry = Audit(f"webhook:{webhook.name}", "webhook.gone", f"webhook:{webhook.id}", {"name": webhook.name})
            batch.rows.audit(self.tenant_id, entry)
