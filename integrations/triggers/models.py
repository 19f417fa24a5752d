"""The tables of schedules and inbound hooks."""

from datetime import timedelta

from django.db import models
from django.db.models import Q

from handrail_server.agents.models import Agent
from handrail_server.tenants.fields import JSONText
from handrail_server.tenants.models import Endpoint, Tenant, Timestamped


class Trigger(Timestamped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    agent = models.ForeignKey(Agent, models.CASCADE)
    name = models.CharField(max_length=100)
    enabled = models.BooleanField()
    last_run_id = models.BigIntegerField(null=True)
    last_tried_at = models.DateTimeField(null=True)
    last_error = models.TextField(null=True)
    """Why the latest attempt started no run."""
    authors = JSONText(default=list)
    """The people who made or changed the trigger, as in `Actor.people`. They count as requesters of its runs."""

    class Meta:
        abstract = True
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="%(class)s_name")]


class Schedule(Trigger):
    cron = models.CharField(max_length=200)
    timezone = models.CharField(max_length=64)
    message = models.TextField()
    conversation_key = models.CharField(max_length=255, null=True)
    next_at = models.BigIntegerField(null=True)
    """The next due time, in milliseconds. None while the schedule is switched off."""
    last_fired_at = models.DateTimeField(null=True)

    class Meta(Trigger.Meta):
        indexes = [models.Index(fields=["next_at"], condition=Q(next_at__isnull=False), name="schedule_due")]


class Hook(Trigger, Endpoint):
    """A secret URL that starts a run when something posts to it."""

    token_digest = models.CharField(max_length=64, unique=True)
    sealed_token = models.TextField()
    message_path = models.CharField(max_length=200, null=True)
    conversation_key_path = models.CharField(max_length=200, null=True)
    signature_type = models.CharField(max_length=16)
    sealed_secret = models.TextField(null=True)


class HookDelivery(models.Model):
    """A delivery that started a run. It is stored in the same transaction, so a repeated delivery starts no other."""

    KEPT_FOR = timedelta(days=35)
    """How long a repeated delivery is recognized. Stripe lets its users resend an event for 30 days."""

    hook = models.ForeignKey(Hook, models.CASCADE, db_index=False)
    digest = models.CharField(max_length=64)
    """A hash of the sender's id for the delivery or, if there is no id, of the signed body."""
    run_id = models.BigIntegerField()
    inserted_at = models.DateTimeField(db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["hook", "digest"], name="delivered_once")]
