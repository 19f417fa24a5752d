"""The objects that the clients return. Unknown keys are ignored, so the server can be newer than the client."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Found(list[T]):
    """The list that a search returns."""

    index_behind: bool = False
    """The server's search index lacked some of what has been stored, so matches may be missing."""


class WaitingFor(Struct, frozen=True, kw_only=True):
    """The open ask that a run is waiting for. Pass `ask_id` to the client's `answer`, `approve` or `deny`."""

    ask_id: int
    kind: str
    """`question`, `approval`, `lost_call` or `limit`."""
    audience: str | None = None
    """Whom a question is for: `user` or `staff`. Never show one for staff to the user."""
    run_id: int
    """The run that asked, which may be a descendant of the waiting run."""
    question: str
    sentence: str | None = None
    """What the call does, if its rule or its tool has a `describe`. Show `arguments` beside it."""
    arguments: dict[str, Any] | None = None
    """The call's arguments, if it has a `sentence`."""
    choices: list[str] | None = None
    tool_call_id: str
    asked_at: datetime


class RunInput(Struct, frozen=True, kw_only=True):
    """The message that started a run, and the `context` that was sent with it."""

    user_message: str
    context: dict[str, Any] | None = None


class Run(Struct, frozen=True, kw_only=True):
    """An agent's work on one message, as it was when the client read it."""

    id: int
    agent_id: int
    conversation_id: int
    parent_run_id: int | None
    root_run_id: int
    depth: int
    name: str
    status: str
    """`pending`, `running`, `waiting`, `completed` or `failed`."""
    state: str
    """More detailed than `status`. A `queued` or `awaiting_parent` run continues by itself. An `idle` one has ended."""
    blocked_on: str | None
    """What the run lacks to continue, such as a worker or budget. None if nothing is blocked."""
    user: str | None = None
    """The end user for whom the run works."""
    started_by: str | None = None
    """An e-mail address, `key:NAME`, `schedule:NAME` or `hook:NAME`. None if it is not known."""
    input: RunInput
    metadata: dict[str, Any]
    output: str | None
    """The final answer, once the run has completed."""
    error: str | None
    input_tokens: int
    output_tokens: int
    cost_usd: Decimal | None = None
    """The cost of this run alone, without its children. None if its model has no price."""
    fallback_model: str | None = None
    """The latest fallback that answered in place of the agent's model. None if no fallback has answered."""
    forked_from_run_id: int | None = None
    forked_from_step: int | None = None
    waiting_for: WaitingFor | None
    """The oldest open ask of this run or its descendants."""
    inserted_at: datetime
    ended_at: datetime | None

    @property
    def ended(self) -> bool:
        """Whether the run has completed, failed or been cancelled."""
        return self.ended_at is not None


class Conversation(Struct, frozen=True, kw_only=True):
    """One history of messages with an agent. Pass `key` to the client's `send` to continue it."""

    id: int
    agent_id: int
    key: str
    user: str | None = None
    """The end user of all of its runs."""
    message_count: int
    run_id: int
    """The latest run."""
    inserted_at: datetime
    updated_at: datetime


class GivenApproval(Struct, frozen=True, kw_only=True):
    """One person's approval of a call."""

    by: str
    at: datetime


class NeededApprovals(Struct, frozen=True, kw_only=True):
    """A rule that an open ask has not satisfied yet."""

    approvers: list[str]
    """As in the rule. If it is empty, any operator or admin will do."""
    missing: int
    """How many more people must approve."""
    can_approve: list[str] | None
    """Up to 50 of those who still can. None unless this client may decide calls."""


class TextSource(Struct, frozen=True, kw_only=True):
    """Where some of a conversation's text came from."""

    name: str
    """A tool's name, `@hook` or `@unknown`."""
    run_id: int | None = None
    """The run that first read the text."""


class Ask(Struct, frozen=True, kw_only=True):
    """A question or a decision that a run has put to a person."""

    id: int
    kind: str
    """`question`, `approval`, `lost_call` or `limit`."""
    status: str
    run_id: int
    root_run_id: int
    agent: str
    user: str | None = None
    """The end user of the run that asked."""
    started_by: str | None = None
    """Who started the run that asked."""
    audience: str | None = None
    """Whom a question is for: `user` or `staff`. None if it names neither."""
    question: str
    sentence: str | None = None
    """What the call does, after any edit, if its rule or its tool has a `describe`. Show the arguments beside it."""
    choices: list[str] | None
    tool: str | None
    arguments: dict[str, Any] | None
    """The tool call's arguments, as the model wrote them."""
    edited_arguments: dict[str, Any] | None
    """The arguments that the approver gave instead, if any."""
    approvals: list[GivenApproval] = []
    """Who has approved, oldest first."""
    needs: list[NeededApprovals] | None = None
    """What an open approval or lost call still needs."""
    reason: str | None
    sources: list[TextSource] = []
    """The sources that a rule's `after` matched."""
    metadata: dict[str, Any]
    answer: str | None
    decided_by: str | None
    on_behalf_of: str | None
    inserted_at: datetime
    expires_at: datetime | None
    decided_at: datetime | None


class StoredFile(Struct, frozen=True, kw_only=True):
    """A file on the server. Pass it to the client's `send`, `read_file` or `download`."""

    id: str
    name: str
    media_type: str
    size: int
    """In bytes."""


class RunFile(StoredFile, frozen=True, kw_only=True):
    """A file of a run."""

    source: str
    """`attached` to a message, returned by a `tool`, passed by another `agent`, or in the `history` of a fork."""
    unread: str | None = None
    """Why the model could not be given the content, if it could not."""


class ModelRequest(Struct, frozen=True, kw_only=True):
    """What the model was sent at one step of a run."""

    model: str
    fallback_reason: str | None = None
    """If `model` is a fallback of the agent's model, why it was called."""
    step: int
    system_prompt: str
    tools: list[dict[str, Any]]
    messages: list[dict[str, Any]]
    settings: dict[str, Any]
    max_tokens: int | None = None


class Usage(Struct, frozen=True, kw_only=True):
    """The totals for one group of model calls. A field that the calls were not grouped by is None."""

    day: date | None = None
    agent_id: int | None = None
    agent: str | None = None
    model: str | None = None
    requests: int
    input_tokens: int
    """All input tokens, including the cached ones."""
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: Decimal | None
    """The cost of the calls that have a price. None if no call has one."""
    unpriced_calls: int
    cache_savings_usd: Decimal | None = None
    """What cache reads saved, less what cache writes cost extra. It can be negative. None if no call has a price."""


class Event(Struct, frozen=True, kw_only=True):
    """One entry in a run's history. docs/reference/rest.md lists each `event_type` with its `payload`."""

    sequence: int
    """The event's number within its run, from 1 and without gaps."""
    event_type: str
    source: str
    payload: dict[str, Any]
    inserted_at: datetime

    @property
    def launched_run_id(self) -> int | None:
        """The id of the child run that this event started, or None. The child has its own stream."""
        return self.payload["child_run_id"] if self.event_type == "subagent_launched" else None


class TextDelta(Struct, frozen=True, kw_only=True):
    """The next piece of the text that the model is writing in one step."""

    run_id: int
    step: int
    offset: int
    """Where the piece belongs in the step's text. At 0, the text begins, or begins again after a retry."""
    text: str


class Change(Struct, frozen=True, kw_only=True):
    """What `apply` did, or would do, to one entry of a document."""

    kind: str
    """`policy`, `group`, `model`, `skill` or `agent`."""
    name: str
    action: str
    """`create`, `update` or `unchanged`."""
    diff: str
    """A unified diff of the entry as YAML."""


class Applied(Struct, frozen=True, kw_only=True):
    """The result of `apply`."""

    dry_run: bool
    changes: list[Change]
    warnings: list[str]


class Pause(Struct, frozen=True, kw_only=True):
    """One person's pause of an agent, a tool or the whole tenant."""

    id: int
    scope: str
    """`tenant`, `agent` or `tool`."""
    name: str | None
    """The agent's or the tool's name."""
    agent_id: int | None
    reason: str | None
    paused_by: str
    inserted_at: datetime


class Tenant(Struct, frozen=True, kw_only=True):
    """A tenant, as the installation's owner sees it."""

    id: int
    slug: str
    suspended: bool
    spent_usd: Decimal
    """The spending in the current month."""
    monthly_usd: Decimal | None
    """The monthly budget that the tenant's admins have set."""
    budget_ceiling_usd: Decimal | None
    """The monthly limit that the owner has set."""
    key: str | None = None
    """An admin's API key. It is set only in the result of `create_tenant`."""


class Member(Struct, frozen=True, kw_only=True):
    """A person who has a role in a tenant."""

    id: int
    email: str
    role: str


class Group(Struct, frozen=True, kw_only=True):
    """A group of members. A rule names it among its approvers as `group:NAME`."""

    id: int
    name: str
    description: str
    members: list[str]
    """Their e-mail addresses."""
    used_by: list[str]
    """The policies that name the group: `tenant`, `agent:NAME` or `worker:NAME`."""


class Grant(Struct, frozen=True, kw_only=True):
    """A key, notification or hook that a member made, and that is still active."""

    target: str
    """Its name for the `keep` argument, such as `key:3`, `webhook:2` or `hook:5`."""
    name: str
    role: str | None
    tenant: str | None


class Invitation(Struct, frozen=True, kw_only=True):
    """An invitation to become a member of a tenant."""

    id: int
    email: str
    role: str
    expires_at: datetime
    url: str | None = None
    """The link to send to the person. It is set only when the invitation has just been created."""


class Notification(Struct, frozen=True, kw_only=True):
    """A place that is told about asks, runs and the budget."""

    id: int
    name: str
    kind: str
    url: str | None
    channel: str | None = None
    recipients: list[str]
    events: list[str]
    agent_ids: list[int]
    remind_after: int
    blocked_after: int
    enabled: bool
    secret: str | None = None
    """A webhook's signing secret. It is set only when the secret has just been made."""


class Key(Struct, frozen=True, kw_only=True):
    """An API key."""

    id: int
    name: str
    role: str
    agent_id: int | None = None
    """The agent that the key is bound to, if any."""
    key: str | None = None
    """The secret. It is set only when the key has just been created."""
