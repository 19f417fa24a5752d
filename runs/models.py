"""The rows of runs. Only the writer changes conversations, runs, events and asks."""

from django.db import models
from django.db.models import Q

from handrail_server.agents.models import Agent, McpServer
from handrail_server.tenants.fields import JSONText
from handrail_server.tenants.models import Tenant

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
    limits = JSONText(null=True)
    """Those of a root's message, as `runs.engine.amounts.Caps`."""
    state = models.CharField(max_length=20)
    step = models.PositiveIntegerField()
    last_sequence = models.PositiveIntegerField()
    output = models.TextField(null=True)
    error = models.TextField(null=True)
    failure_reason = models.CharField(max_length=32, null=True)
    retry_count = models.PositiveIntegerField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    requests = models.PositiveIntegerField()
    tool_calls = models.PositiveIntegerField()
    cost = models.BigIntegerField()
    """In nanodollars. Like the other figures it is the run's own, without its children's."""
    unpriced_calls = models.PositiveIntegerField()
    reserved_tokens = models.BigIntegerField()
    reserved_cost = models.BigIntegerField()
    held_for = models.CharField(max_length=8, null=True)
    """`room` or `limit`, while a usage limit holds it."""
    trace_id = models.CharField(max_length=32)
    forked_from_run_id = models.BigIntegerField(null=True)
    forked_from_step = models.PositiveIntegerField(null=True)
    first_retry_id = models.BigIntegerField(null=True)
    last_retry_id = models.BigIntegerField(null=True)
    """Both stay when a retry is deleted, because what the retry did is not undone."""
    inserted_at = models.DateTimeField()
    updated_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    imported_at = models.DateTimeField(null=True)
    """When it took its id, if it began elsewhere."""

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "-id"], name="run_newest"),
            models.Index(fields=["tenant", "state", "-id"], name="run_by_state"),
            models.Index(fields=["agent", "-id"], name="run_by_agent"),
            models.Index(
                fields=["agent", "tenant", "state", "-id"], condition=Q(parent_run_id__isnull=True), name="agent_roots"
            ),
            models.Index(
                fields=["agent", "tenant", "state", "-id"],
                condition=Q(parent_run_id__isnull=False),
                name="agent_children",
            ),
            models.Index(fields=["root_run_id"], condition=Q(held_for__isnull=False), name="run_held"),
            models.Index(
                fields=["forked_from_run_id", "-id"], condition=Q(forked_from_run_id__isnull=False), name="run_forks"
            ),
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
    """With `turn`, the message's place in the transcript. See `runs.engine.view.Place`."""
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


class ErasedRun(models.Model):
    """A deleted run whose events have yet to go. They can be too many for one transaction."""

    id = models.BigIntegerField(primary_key=True)
    tenant_id = models.BigIntegerField()


class Prompt(models.Model):
    """A system prompt, tool schemas and settings, stored once for all the requests that use them."""

    pk = models.CompositePrimaryKey("tenant_id", "digest")
    tenant_id = models.BigIntegerField()
    digest = models.CharField(max_length=32)
    body = models.TextField()


class Usage(models.Model):
    """A day's model calls. It outlasts the runs that made them."""

    FIGURES = (
        "requests",
        "input_tokens",
        "output_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
        "cost",
        "unpriced_calls",
    )

    pk = models.CompositePrimaryKey("tenant_id", "day", "agent_id", "model", "writer")
    tenant_id = models.BigIntegerField()
    day = models.DateField()
    agent_id = models.BigIntegerField()
    model = models.CharField(max_length=100)
    writer = models.PositiveIntegerField()
    """Each node adds to rows of its own, so that none waits for another's lock."""
    requests = models.BigIntegerField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cache_read_tokens = models.BigIntegerField()
    cache_write_tokens = models.BigIntegerField()
    cost = models.BigIntegerField()
    """In nanodollars."""
    unpriced_calls = models.BigIntegerField()


class Ask(models.Model):
    """Something that waits for a person."""

    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, db_index=False)
    run = models.ForeignKey(Run, models.DO_NOTHING, db_constraint=False, related_name="asks")
    root_run_id = models.BigIntegerField()
    kind = models.CharField(max_length=16)
    """`question`, `approval`, `lost_call` or `limit`."""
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
            models.Index(fields=["tenant", "-decided_at", "-id"], condition=~Q(status="open"), name="ask_decided"),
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
    """None for a hosted worker and a shared one."""
    is_hosted = models.BooleanField()
    worker_id = models.CharField(max_length=200)
    instance_id = models.CharField(max_length=200, null=True)
    attempt = models.PositiveIntegerField()
    """Of its latest join."""
    socket_id = models.CharField(max_length=32)
    """The latest socket that it joined on. Only that one may renew or end the lease."""
    serves_models = models.BooleanField()
    model_names = JSONText(null=True)
    """None if its join listed none."""
    tools = JSONText()
    status = models.CharField(max_length=16, choices=Status)
    expires_at = models.DateTimeField()

    @property
    def pool(self) -> int | str:
        """As `runs.tasks.queue.Pool`."""
        return self.tenant_id or ("hosted" if self.is_hosted else "shared")


class McpSession(models.Model):
    """Says which hosted worker has a conversation's session with an MCP server. The session itself is in its memory."""

    conversation = models.ForeignKey(Conversation, models.DO_NOTHING, db_constraint=False, db_index=False)
    server = models.ForeignKey(McpServer, models.CASCADE)
    holder_id = models.CharField(max_length=32)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["conversation", "server"], name="mcp_session")]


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
    reserved = models.BigIntegerField()
    """A model call's worst cost, in nanodollars. It counts against the budget while a worker holds the task."""
    terms = models.CharField(max_length=8)
    """The digest of the limits and prices that this was worked out from."""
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
