"""The tables of notification destinations and of their deliveries."""

from datetime import timedelta
from typing import Any

from django.db import models
from django.db.models import Q
from django.dispatch import receiver

from handrail_server.runs.signals import deleting_runs
from handrail_server.tenants.fields import JSONText
from handrail_server.tenants.models import Endpoint, Tenant

SLACK_APP = "slack_app"
"""The kind of destination whose messages have buttons."""
UPDATE, CLICK, CLICK_REFUSED = "ask.updated", "click", "click.refused"
"""The events of the deliveries that only a Slack app has. Nobody subscribes to them."""


class Webhook(Endpoint):
    """A destination for notifications, of any kind: a signed webhook, Slack, ntfy or e-mail."""

    kind = models.CharField(max_length=16)
    sealed_url = models.TextField(null=True)
    """Encrypted, because the URL of a Slack webhook or an ntfy topic is itself a secret."""
    sealed_secret = models.TextField(null=True)
    sealed_bot_token = models.TextField(null=True)
    sealed_signing_secret = models.TextField(null=True)
    channel = models.CharField(max_length=81, null=True)
    recipients = JSONText(default=list)
    events = JSONText()
    agent_ids = JSONText(default=list)
    remind_after = models.PositiveIntegerField()
    """The seconds for which an ask stays open before `ask.reminder` is sent."""
    blocked_after = models.PositiveIntegerField()
    """The seconds for which a run stays blocked before `run.blocked` is sent."""
    reminded_through = models.BigIntegerField()
    """Asks up to this id need no reminder, so the search for overdue asks starts after it."""

    class Meta:
        verbose_name = "notification"
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="webhook_name")]


class Delivery(models.Model):
    """One notification for one destination. The table is both the outbox and the log of what was sent.

    The foreign keys have no database constraints, because the writer inserts these rows and must not wait for a lock.
    """

    KEPT_FOR = timedelta(days=35)
    """It must be over a month, because the log stops a budget warning from repeating."""

    class Status(models.TextChoices):
        PENDING = "pending"
        SENDING = "sending"
        DELIVERED = "delivered"
        FAILED = "failed"

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_constraint=False)
    webhook = models.ForeignKey(Webhook, models.CASCADE, db_constraint=False, db_index=False, related_name="deliveries")
    message_id = models.CharField(max_length=40)
    """The same for every attempt, so that a receiver can recognize a repeat."""
    event = models.CharField(max_length=20)
    once = models.CharField(max_length=80, null=True)
    """A deduplication key, for a condition that several nodes or several checks may each find."""
    run_id = models.BigIntegerField(null=True)
    ask_id = models.BigIntegerField(null=True)
    """Set if this posts or updates a Slack app's message about that ask. Such deliveries are sent one at a time."""
    body = models.TextField()
    status = models.CharField(max_length=16, choices=Status, default=Status.PENDING)
    due_at = models.BigIntegerField()
    """When to make the next attempt, in milliseconds."""
    tries = models.PositiveIntegerField(default=0)
    """The number of attempts so far. It restarts at 0 when an admin sends the delivery again."""
    attempts = JSONText(default=list)
    """The latest attempts, each as `{at, ok, outcome}`."""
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


class SlackMessage(models.Model):
    """Where a Slack app has posted about an ask. It is apart from the log, because an ask may stay open for longer."""

    webhook = models.ForeignKey(Webhook, models.CASCADE, db_constraint=False, db_index=False)
    run_id = models.BigIntegerField(db_index=True)
    ask_id = models.BigIntegerField()
    channel = models.TextField()
    ts = models.TextField()
    """Slack's id of the message within its channel."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["webhook", "channel", "ts"], name="slack_message_once")]


@receiver(deleting_runs)
def _delete_deliveries(ids: Any, **_: Any) -> None:
    """Deletes the deliveries about runs that are being deleted, because their bodies quote those runs."""
    Delivery.objects.filter(run_id__in=ids).delete()
    SlackMessage.objects.filter(run_id__in=ids).delete()
