from typing import Any

from django.db import models
from django.db.models import Q
from django.dispatch import receiver

from handrail_server.runs.signals import deleting_runs
from handrail_server.tenants.fields import JSONText
from handrail_server.tenants.models import Endpoint, Tenant


class Webhook(Endpoint):
    """Somewhere that notifications go, of whatever kind."""

    kind = models.CharField(max_length=16)
    sealed_url = models.TextField(null=True)
    """Slack's and ntfy's URLs are secrets."""
    sealed_secret = models.TextField(null=True)
    recipients = JSONText(default=list)
    events = JSONText()
    agent_ids = JSONText(default=list)
    remind_after = models.PositiveIntegerField()
    blocked_after = models.PositiveIntegerField()
    reminded_through = models.BigIntegerField()
    """No ask up to this id is due a reminder."""

    class Meta:
        verbose_name = "notification"
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="webhook_name")]


class Delivery(models.Model):
    """The outbox and, once they have left, the log. The writer adds rows, so no constraint may make it wait."""

    class Status(models.TextChoices):
        PENDING = "pending"
        SENDING = "sending"
        DELIVERED = "delivered"
        FAILED = "failed"

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_constraint=False)
    webhook = models.ForeignKey(Webhook, models.CASCADE, db_constraint=False, db_index=False, related_name="deliveries")
    message_id = models.CharField(max_length=40)
    """The same at every attempt."""
    event = models.CharField(max_length=20)
    once = models.CharField(max_length=80, null=True)
    """Names what several nodes, or several looks, may each notice."""
    run_id = models.BigIntegerField(null=True)
    body = models.TextField()
    status = models.CharField(max_length=16, choices=Status, default=Status.PENDING)
    due_at = models.BigIntegerField()
    """In milliseconds."""
    tries = models.PositiveIntegerField(default=0)
    """Since it was last sent by hand."""
    attempts = JSONText(default=list)
    """The latest ones, as `{at, ok, outcome}`."""
    inserted_at = models.DateTimeField(db_index=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["webhook", "once"], condition=Q(once__isnull=False), name="told_once")
        ]
        indexes = [
            models.Index(fields=["webhook", "-id"], name="delivery_log"),
            models.Index(fields=["webhook", "due_at"], condition=Q(status="pending"), name="delivery_pending"),
            models.Index(fields=["webhook"], condition=Q(status="sending"), name="delivery_sending"),
            models.Index(fields=["run_id"], name="delivery_of_run"),
        ]


@receiver(deleting_runs)
def _erase_deliveries(ids: Any, **_: Any) -> None:
    """Their bodies quote the runs."""
    Delivery.objects.filter(run_id__in=ids).delete()
