"""The rows of runs. Only the writer changes conversations, runs, events and asks."""

from django.db import models
from django.db.models import Q

from agents.models import Agent
from tenants.fields import JSONText
from tenants.models import Tenant

# The hot tables declare their references without constraints. A constraint would lock the tenant's row and the run's
# for every event, and the writer, which alone fills these tables, holds the tree's lock anyway.


class Conversation(models.Model):
    """One agent's history. The row of a root conversation is the lock for its whole tree."""

    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, db_index=False)
    agent = models.ForeignKey(Agent, models.DO_NOTHING, db_constraint=False, db_index=False)
    key = models.CharField(max_length=255, null=True)
    """None for a child."""
    root_id = models.BigIntegerField()
    run_id = models.BigIntegerField()
    """The latest run."""
    state = models.TextField()
    """The folded events, as `runs.engine.state.State`."""
    wake_at = models.BigIntegerField(null=True)
    """The state's earliest timer, in milliseconds."""
    inserted_at = models.DateTimeField()
    updated_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "key"], name="conversation_key")]
        indexes = [models.Index(fields=["wake_at"], condition=Q(wake_at__isnull=False), name="conversation_timer")]


class Run(models.Model):
    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, db_index=False)
    agent = models.ForeignKey(Agent, models.DO_NOTHING, db_constraint=False, db_index=False)
    agent_version = models.PositiveIntegerField()
    conversation = models.ForeignKey(Conversation, models.DO_NOTHING, db_constraint=False, related_name="runs")
    parent_run_id = models.BigIntegerField(null=True)
    root_run_id = models.BigIntegerField(db_index=True)
    lineage = JSONText()
    """The ids of the runs above it, root first."""
    name = models.CharField(max_length=100)
    model = models.CharField(max_length=100)
    trigger_type = models.CharField(max_length=16)
    user_message = models.TextField()
    context = JSONText(null=True)
    metadata = JSONText()
    state = models.CharField(max_length=20)
    step = models.PositiveIntegerField()
    last_sequence = models.PositiveIntegerField()
    output = models.TextField(null=True)
    error = models.TextField(null=True)
    failure_reason = models.CharField(max_length=32, null=True)
    retry_count = models.PositiveIntegerField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    inserted_at = models.DateTimeField()
    updated_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "-id"], name="run_newest"),
            models.Index(fields=["tenant", "state", "-id"], name="run_by_state"),
            models.Index(fields=["agent", "-id"], name="run_by_agent"),
        ]

    @property
    def depth(self) -> int:
        return len(self.lineage)


class Event(models.Model):
    """Append-only. An event that adds a message to the conversation holds the only copy of it."""

    pk = models.CompositePrimaryKey("run_id", "sequence")
    run_id = models.BigIntegerField()
    sequence = models.PositiveIntegerField()
    conversation_id = models.BigIntegerField()
    inserted_at = models.DateTimeField()
    turn = models.PositiveIntegerField(null=True)
    slot = models.PositiveIntegerField(null=True)
    """With `turn`, the message's place in the transcript. See `runs.engine.state.Place`."""
    version = models.PositiveSmallIntegerField()
    type = models.CharField(max_length=32)
    data = models.TextField()
    message = models.TextField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["conversation_id", "turn", "slot"], condition=Q(turn__isnull=False), name="transcript"
            )
        ]


class Prompt(models.Model):
    """A system prompt, tool schemas and settings, stored once for all the requests that use them."""

    pk = models.CompositePrimaryKey("tenant_id", "digest")
    tenant_id = models.BigIntegerField()
    digest = models.CharField(max_length=32)
    body = models.TextField()


class Ask(models.Model):
    """Something that waits for a person."""

    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, db_index=False)
    run = models.ForeignKey(Run, models.DO_NOTHING, db_constraint=False, related_name="asks")
    root_run_id = models.BigIntegerField()
    kind = models.CharField(max_length=16)
    """`question`, `approval` or `lost_call`."""
    status = models.CharField(max_length=16)
    """`open`, then `answered`, `approved`, `denied`, `expired`, `cancelled` or `superseded`."""
    tool_call_id = models.CharField(max_length=9)
    question = models.TextField()
    choices = JSONText(null=True)
    tool = models.CharField(max_length=64, null=True)
    arguments = JSONText(null=True)
    edited_arguments = JSONText(null=True)
    reason = models.TextField(null=True)
    """For an approval, the rule that asked."""
    approvers = JSONText()
    """As they were when it was asked: lists of roles and members, of which an approver must be on each."""
    expires_at = models.DateTimeField(null=True)
    answer = models.TextField(null=True)
    decided_by = models.TextField(null=True)
    on_behalf_of = models.TextField(null=True)
    decided_at = models.DateTimeField(null=True)
    inserted_at = models.DateTimeField()

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "status", "id"], name="ask_by_status"),
            models.Index(fields=["root_run_id"], condition=Q(status="open"), name="ask_open_in_tree"),
        ]


class Holder(models.Model):
    """A worker process, and the one lease on all of its tasks."""

    class Status(models.TextChoices):
        CONNECTED = "connected"
        DROPPED = "dropped"  # Its socket closed, and it may yet rejoin.
        GONE = "gone"
        STRANDED = "stranded"  # Gone with its node, which is no fault of its tasks.

    id = models.CharField(primary_key=True, max_length=32)
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True)
    """None for a hosted worker."""
    worker_id = models.CharField(max_length=200)
    instance_id = models.CharField(max_length=200, null=True)
    socket_id = models.CharField(max_length=32)
    """The latest socket that it joined on. Only that one may renew or end the lease."""
    serves_models = models.BooleanField()
    model_names = JSONText(null=True)
    """None if its join listed none."""
    tools = JSONText()
    status = models.CharField(max_length=16, choices=Status)
    expires_at = models.DateTimeField()


class Task(models.Model):
    """One attempt at a model call or a tool call. The row goes when the attempt ends."""

    id = models.CharField(primary_key=True, max_length=80)
    tenant_id = models.BigIntegerField()
    kind = models.CharField(max_length=8)
    name = models.CharField(max_length=100)
    """Of the model or the tool."""
    run_id = models.BigIntegerField(null=True)
    """None for a task that serves no run, such as a model's test."""
    conversation_id = models.BigIntegerField(null=True)
    root_id = models.BigIntegerField(null=True)
    work = models.TextField()
    """As `runs.tasks.queue.Work`."""
    priority = models.SmallIntegerField()
    holder_id = models.CharField(max_length=32, null=True)
    result = models.TextField(null=True)
    """Where a task without a run leaves its outcome."""
    inserted_at = models.DateTimeField()

    class Meta:
        indexes = [
            models.Index(
                fields=["tenant_id", "kind", "name", "-priority", "inserted_at"],
                condition=Q(holder_id=None),
                name="task_queue",
            ),
            models.Index(fields=["holder_id"], condition=Q(holder_id__isnull=False), name="task_held"),
        ]
