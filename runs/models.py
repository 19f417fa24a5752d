"""The tables of conversations, runs and tasks. Only the writer changes conversations, runs, events and asks."""

from typing import Any

from django.db import models
from django.db.models import Q
from django.db.models.lookups import Exact

from handrail.sentences import render_sentence
from handrail.wire import FileRef
from handrail_server.agents.models import Agent, McpServer
from handrail_server.tenants.fields import JSONText
from handrail_server.tenants.models import Tenant

CHAT_PREFIX = "chat-"
"""How the key of a conversation begins if a person started it in the dashboard's chat or with `handrail chat`."""
IS_CHAT = Q(Exact(models.Func("key", template="SUBSTR(%(expressions)s, 1, 5)"), CHAT_PREFIX))
"""SQLite would not use an index whose condition passes a parameter to a function, as `startswith` and `Left` do."""
DIRECT_TRIGGER = "mcp"
"""The `trigger_type` of a direct call. See `runs.engine.calls.direct`."""

# The busiest tables declare their foreign keys without database constraints. A constraint would lock the tenant's row
# and the run's row for every event. Only the writer fills these tables, and it already holds the tree's lock.


class Conversation(models.Model):
    """One agent's history. The row of a root conversation is the lock for its whole tree."""

    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, db_index=False)
    agent = models.ForeignKey(Agent, models.DO_NOTHING, db_constraint=False, db_index=False)
    key = models.CharField(max_length=255, null=True)
    """Chosen by the caller, or generated. None for a child's conversation."""
    user = models.CharField(max_length=255, null=True)
    """The end user of all of its runs. It never changes."""
    root_id = models.BigIntegerField()
    run_id = models.BigIntegerField()
    """The latest run."""
    state = models.TextField()
    """A `runs.engine.core.state.State` as JSON: the result of applying all of the conversation's events."""
    wake_at = models.BigIntegerField(null=True)
    """When the state's earliest timer is due, in milliseconds since 1970."""
    inserted_at = models.DateTimeField()
    updated_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "key"], name="conversation_key")]
        indexes = [
            models.Index(fields=["wake_at"], condition=Q(wake_at__isnull=False), name="conversation_timer"),
            models.Index(fields=["agent", "-id"], condition=Q(key__isnull=False), name="conversation_newest"),
            models.Index(fields=["agent", "-id"], condition=IS_CHAT, name="conversation_chats"),
            models.Index(
                fields=["tenant", "user", "-id"], condition=Q(user__isnull=False), name="conversation_by_user"
            ),
        ]


class Run(models.Model):
    """The work that one message causes in a conversation.

    Tokens, cost and the other figures are the run's own, without its children's.
    """

    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, db_index=False)
    agent = models.ForeignKey(Agent, models.DO_NOTHING, db_constraint=False, db_index=False)
    agent_version = models.PositiveIntegerField()
    conversation = models.ForeignKey(Conversation, models.DO_NOTHING, db_constraint=False, related_name="runs")
    parent_run_id = models.BigIntegerField(null=True)
    root_run_id = models.BigIntegerField(db_index=True)
    lineage = JSONText()
    """The ids of the run's ancestors, root first."""
    name = models.CharField(max_length=100)
    model = models.CharField(max_length=100)
    fallback_model = models.CharField(max_length=100, null=True)
    """The latest fallback that has answered in place of `model`."""
    trigger_type = models.CharField(max_length=16)
    user = models.CharField(max_length=255, null=True)
    """See `Origin.user`. Raw SQL must quote this column, because PostgreSQL reads a bare `user` as its own role."""
    started_by = models.TextField(null=True)
    """See `Origin.started_by`."""
    user_message = models.TextField()
    context = JSONText(null=True)
    metadata = JSONText()
    limits = JSONText(null=True)
    """The limits that came with a root run's message, as `runs.engine.limits.amounts.Caps`."""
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
    """In nanodollars."""
    unpriced_calls = models.PositiveIntegerField()
    reserved_tokens = models.BigIntegerField()
    reserved_cost = models.BigIntegerField()
    held_for = models.CharField(max_length=8, null=True)
    """Why a usage limit holds the run, if one does. See `runs.engine.core.state.HoldReason`."""
    trace_id = models.CharField(max_length=32)
    forked_from_run_id = models.BigIntegerField(null=True)
    forked_from_step = models.PositiveIntegerField(null=True)
    requesters = JSONText(null=True)
    """The people who started, forked, retried or steered this run, as in `Actor.people`. A fork has its original's too.

    It is None for a child that nobody has steered, and for a run from release 0.1.0.
    """
    first_retry_id = models.BigIntegerField(null=True)
    last_retry_id = models.BigIntegerField(null=True)
    """This and `first_retry_id` stay when a retry is deleted, because the retry's side effects are not undone."""
    inserted_at = models.DateTimeField()
    updated_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    imported_at = models.DateTimeField(null=True)
    """For a run that was imported, when it got its id here."""

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "-id"], name="run_newest"),
            models.Index(fields=["tenant", "state", "-id"], name="run_by_state"),
            models.Index(fields=["agent", "-id"], name="run_by_agent"),
            models.Index(fields=["tenant", "user", "-id"], condition=Q(user__isnull=False), name="run_by_user"),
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

    @property
    def is_direct(self) -> bool:
        return self.trigger_type == DIRECT_TRIGGER


class DirectCall(models.Model):
    """Says which key may fetch the result of a direct call, and whether it has done so."""

    id = models.CharField(primary_key=True, max_length=32)
    """Random, because one key may serve many conversations, whose models must not guess each other's calls."""
    run_id = models.BigIntegerField(unique=True)
    key_id = models.BigIntegerField()
    digest = models.CharField(max_length=32)
    """A keyed digest of the key, the end user, the tool and the arguments. Equal calls have the same one."""
    is_fetched = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["digest"], condition=Q(is_fetched=False), name="one_unfetched_call")
        ]


class Event(models.Model):
    """One entry in a run's append-only log. If it adds a message to the conversation, it holds the only copy."""

    pk = models.CompositePrimaryKey("run_id", "sequence")
    run_id = models.BigIntegerField()
    sequence = models.PositiveIntegerField()
    conversation_id = models.BigIntegerField()
    inserted_at = models.DateTimeField()
    turn = models.PositiveIntegerField(null=True)
    slot = models.PositiveIntegerField(null=True)
    """With `turn`, the message's place in the transcript. See `runs.engine.model.transcript.Place`."""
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
    """A deleted run whose events are not deleted yet, because they can be too many for one transaction."""

    id = models.BigIntegerField(primary_key=True)
    tenant_id = models.BigIntegerField()


class PendingErasure(models.Model):
    """An end user's erasure that has begun. Its last transaction deletes this row, so any node can finish it."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    user = models.CharField(max_length=255)
    actor = models.TextField()
    counts = JSONText()
    """What was held when it began, as `integrations.retention.erasure.HeldCounts`."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "user"], name="erasing_once")]


class Prompt(models.Model):
    """A system prompt, tool schemas and settings, stored once for all the requests that use them."""

    pk = models.CompositePrimaryKey("tenant_id", "digest")
    tenant_id = models.BigIntegerField()
    digest = models.CharField(max_length=32)
    body = models.TextField()
    user = models.CharField(max_length=255, null=True)
    """The end user of a `runs.engine.model.prompt.UserPrompt`."""
    conversation_id = models.BigIntegerField(null=True)
    """The conversation of a `ConversationPrompt`."""

    class Meta:
        indexes = [
            models.Index(fields=["tenant_id", "user"], condition=Q(user__isnull=False), name="prompt_by_user"),
            models.Index(
                fields=["conversation_id"], condition=Q(conversation_id__isnull=False), name="prompt_by_conversation"
            ),
        ]


class File(models.Model):
    """A file that was uploaded, or that a tool returned. It is stored once, however many runs list it."""

    id = models.CharField(primary_key=True, max_length=32)
    tenant_id = models.BigIntegerField()
    name = models.CharField(max_length=200)
    media_type = models.CharField(max_length=128)
    size = models.BigIntegerField()
    tokens = models.BigIntegerField()
    """An estimate of what the content takes in a prompt. 0 if no model can be given it."""
    sha256 = models.CharField(max_length=64)
    uploaded_by = models.TextField()
    task_id = models.CharField(max_length=80, null=True)
    """The task of the tool call that stored the file."""
    sources = JSONText(null=True)
    """If a result has brought the file: the `Sources` of that conversation, which include the tool."""
    inserted_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True)
    """None while a run lists the file."""

    class Meta:
        indexes = [models.Index(fields=["tenant_id", "expires_at"], name="file_by_expiry")]

    @property
    def ref(self) -> FileRef:
        return FileRef(self.id, self.name, self.media_type, self.size, tokens=self.tokens)


class FileChunk(models.Model):
    """A piece of a file's content. All but the last have `runs.files.storage.CHUNK_BYTES` bytes."""

    pk = models.CompositePrimaryKey("file_id", "number")
    file = models.ForeignKey(File, models.DO_NOTHING, db_index=False, related_name="+")
    number = models.PositiveIntegerField()
    data = models.BinaryField()


class RunFile(models.Model):
    """Lists a file in a run. Tools can then take the file anywhere in that run's conversation."""

    pk = models.CompositePrimaryKey("run_id", "file_id")
    run_id = models.BigIntegerField()
    file = models.ForeignKey(File, models.DO_NOTHING, db_constraint=False, related_name="+")
    conversation_id = models.BigIntegerField(db_index=True)
    sequence = models.PositiveIntegerField()
    """The event that first brought the file to the run."""
    position = models.PositiveIntegerField()
    source = models.CharField(max_length=8)
    """`attached`, `tool`, `agent` if a parent or a child passed it, or `history` if a fork copied it."""
    unread = models.TextField(null=True)
    """See `FileRef.unread`."""


class Usage(models.Model):
    """One day's totals for an agent and a model. They stay when the runs are deleted."""

    FIGURES = (
        "requests",
        "input_tokens",
        "output_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
        "cost",
        "unpriced_calls",
        "cache_savings",
    )

    pk = models.CompositePrimaryKey("tenant_id", "day", "agent_id", "model", "writer")
    tenant_id = models.BigIntegerField()
    day = models.DateField()
    agent_id = models.BigIntegerField()
    model = models.CharField(max_length=100)
    writer = models.PositiveIntegerField()
    """A number for the node. Each node adds to its own rows, so none waits for another's row lock."""
    requests = models.BigIntegerField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cache_read_tokens = models.BigIntegerField()
    cache_write_tokens = models.BigIntegerField()
    cost = models.BigIntegerField()
    """In nanodollars."""
    unpriced_calls = models.BigIntegerField()
    cache_savings = models.BigIntegerField(db_default=0)
    """In nanodollars: what cache reads saved, less what cache writes cost extra, at the prices of each call."""


class ModelCooldown(models.Model):
    """A time during which runs avoid a vault model that has failed. Of a model's rows, the last to end counts."""

    tenant_id = models.BigIntegerField(db_index=True)
    model = models.CharField(max_length=100)
    endpoint = models.CharField(max_length=16)
    """The model's `ModelConfig.endpoint_digest` when it failed."""
    until = models.BigIntegerField()
    """In milliseconds since 1970."""
    cause = models.CharField(max_length=100)


class RunningTotal(models.Model):
    """What the calls under a rule's `total` have added up to, for one combination of its `per` values.

    What an end user has spent under a `user_budget` is such a total too. See `engine.limits.user_budgets` for its id.
    """

    id = models.CharField(primary_key=True, max_length=32)
    """A keyed digest of the policy's owner, of what the rule counts, and of the `per` values."""
    tenant_id = models.BigIntegerField(db_index=True)
    entries = models.TextField()
    """A `TotalWindow` as JSON. Its amounts are texts, so no database turns them into floats."""
    empty_at = models.BigIntegerField()
    """When the last amount leaves the window, in milliseconds since 1970. The row can then be deleted."""


class Ask(models.Model):
    """A question or a decision that a run needs from a person."""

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
    audience = models.CharField(max_length=8, null=True)
    """Whom a question is for: `user` or `staff`. An approval has `user` if it opened for the end user to confirm."""
    tool = models.CharField(max_length=64, null=True)
    arguments = JSONText(null=True)
    edited_arguments = JSONText(null=True)
    describe = models.TextField(null=True)
    """The template of `sentence`, from a rule or from the tool."""
    reason = models.TextField(null=True)
    """For an approval, the rule that asked."""
    sources = JSONText(null=True)
    """For an approval that a rule with `after` asked for: the `NamedSource`s that it matched."""
    approvers = JSONText()
    """Lists of roles and members, as they were when the ask was opened. Each list needs its own approvals."""
    approvals = JSONText(null=True)
    """A list of `runs.engine.core.state.Approval`. None if there is none, or if `decided_by` gave the only one."""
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

    @property
    def current_arguments(self) -> Any:
        """The arguments after any edit."""
        return self.arguments if self.edited_arguments is None else self.edited_arguments

    @property
    def sentence(self) -> str | None:
        """What the call does, as one line of plain text. Wherever it is shown, show `current_arguments` too."""
        return render_sentence(self.describe, self.current_arguments) if self.describe else None


class Feedback(models.Model):
    """One giver's thumb and comment on a run. It is deleted with the run."""

    tenant_id = models.BigIntegerField()
    run = models.ForeignKey(Run, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    agent_id = models.BigIntegerField()
    agent_version = models.PositiveIntegerField()
    """With `agent_id`, a copy from the run, so that a version's feedback is one range of an index."""
    giver = models.CharField(max_length=32)
    """`user` for the run's end user, `member:ID` or `key:ID`."""
    given_by = models.TextField()
    thumb = models.CharField(max_length=4)
    """`up` or `down`."""
    comment = models.TextField(null=True)
    inserted_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "giver"], name="feedback_once")]
        indexes = [
            models.Index(fields=["tenant_id", "thumb", "run"], name="feedback_by_thumb"),
            models.Index(fields=["agent_id", "agent_version", "thumb", "run"], name="feedback_by_version"),
        ]

    @property
    def source(self) -> str:
        return self.giver.partition(":")[0]


class Holder(models.Model):
    """A worker process that can hold tasks. Its row is the one lease for all of them."""

    class Status(models.TextChoices):
        CONNECTED = "connected"
        DROPPED = "dropped"  # Its socket closed, but it may still rejoin.
        GONE = "gone"  # It left, or did not rejoin in time.
        STRANDED = "stranded"  # Its node stopped, so its tasks are not to blame for the loss.

    id = models.CharField(primary_key=True, max_length=32)
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True)
    """None for a hosted worker or a shared worker."""
    is_hosted = models.BooleanField()
    worker_id = models.CharField(max_length=200)
    instance_id = models.CharField(max_length=200, null=True)
    attempt = models.PositiveIntegerField()
    """The number of the process's latest join."""
    socket_id = models.CharField(max_length=32)
    """The socket of the latest join. Only that socket may renew or end the lease."""
    serves_models = models.BooleanField()
    model_names = JSONText(null=True)
    """The models that the worker serves. None if it did not list them."""
    tools = JSONText()
    status = models.CharField(max_length=16, choices=Status)
    expires_at = models.DateTimeField()

    @property
    def pool(self) -> int | str:
        """See `runs.tasks.queue.Pool`."""
        return self.tenant_id or ("hosted" if self.is_hosted else "shared")


class OfflineWorker(models.Model):
    """A worker that has stopped, as its last `Holder` described it."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, db_constraint=False)
    """None for a shared worker. A constraint could make the thread that renews leases wait for the tenant's row."""
    worker_id = models.CharField(max_length=200)
    serves_models = models.BooleanField()
    model_names = JSONText(null=True)
    tools = JSONText()
    last_seen_at = models.DateTimeField()


class McpSession(models.Model):
    """Which hosted worker has a conversation's session with an MCP server. The session is in that worker's memory."""

    conversation = models.ForeignKey(Conversation, models.DO_NOTHING, db_constraint=False, db_index=False)
    server = models.ForeignKey(McpServer, models.CASCADE)
    holder_id = models.CharField(max_length=32)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["conversation", "server"], name="mcp_session")]


class Task(models.Model):
    """One attempt at a model call or a tool call. The row is deleted when the attempt ends."""

    id = models.CharField(primary_key=True, max_length=80)
    tenant_id = models.BigIntegerField()
    kind = models.CharField(max_length=8)
    name = models.CharField(max_length=100)
    """The name of the model or the tool."""
    run_id = models.BigIntegerField(null=True)
    """None for a task that serves no run, such as a model's test."""
    conversation_id = models.BigIntegerField(null=True)
    root_id = models.BigIntegerField(null=True)
    work = models.TextField()
    """A `runs.tasks.queue.Work` as JSON."""
    priority = models.SmallIntegerField()
    reserved = models.BigIntegerField()
    """What a model call can cost, in nanodollars. It counts against the budget while a worker holds the task."""
    terms = models.CharField(max_length=8)
    """A digest of the model's limits and prices, from which `reserved` was calculated."""
    holder_id = models.CharField(max_length=32, null=True)
    pause_id = models.BigIntegerField(db_default=0)
    """The pause that keeps the task in the queue, or 0. See `runs.tasks.pauses`."""
    result = models.TextField(null=True)
    """The outcome of a probe, which has no run to deliver it to."""
    inserted_at = models.DateTimeField()

    class Meta:
        indexes = [
            models.Index(
                fields=["tenant_id", "kind", "name", "pause_id", "-priority", "inserted_at"],
                condition=Q(holder_id=None),
                name="task_queue",
            ),
            models.Index(fields=["holder_id"], condition=Q(holder_id__isnull=False), name="task_held"),
        ]
