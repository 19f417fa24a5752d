"""What a client reads. Unknown keys are ignored, so that the server can be newer than the client."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct


class WaitingFor(Struct, frozen=True, kw_only=True):
    ask_id: int
    kind: str
    run_id: int
    question: str
    choices: list[str] | None = None
    tool_call_id: str
    asked_at: datetime


class RunInput(Struct, frozen=True, kw_only=True):
    user_message: str
    context: dict[str, Any] | None = None


class Run(Struct, frozen=True, kw_only=True):
    id: int
    agent_id: int
    conversation_id: int
    parent_run_id: int | None
    root_run_id: int
    depth: int
    name: str
    status: str
    """pending, running, waiting, completed or failed."""
    state: str
    """Finer than `status`. A `queued` or `awaiting_parent` run goes on by itself, and an `idle` one has ended."""
    blocked_on: str | None
    input: RunInput
    metadata: dict[str, Any]
    output: str | None
    error: str | None
    input_tokens: int
    output_tokens: int
    cost_usd: Decimal | None = None
    """Its own, without its children's. None if its model has no price."""
    forked_from_run_id: int | None = None
    forked_from_step: int | None = None
    waiting_for: WaitingFor | None
    """The oldest open ask at or below the run."""
    inserted_at: datetime
    ended_at: datetime | None

    @property
    def ended(self) -> bool:
        return self.ended_at is not None


class Ask(Struct, frozen=True, kw_only=True):
    id: int
    kind: str
    """question, approval, lost_call or limit."""
    status: str
    run_id: int
    root_run_id: int
    agent: str
    question: str
    choices: list[str] | None
    tool: str | None
    arguments: dict[str, Any] | None
    edited_arguments: dict[str, Any] | None
    reason: str | None
    metadata: dict[str, Any]
    answer: str | None
    decided_by: str | None
    on_behalf_of: str | None
    inserted_at: datetime
    expires_at: datetime | None
    decided_at: datetime | None


class ModelRequest(Struct, frozen=True, kw_only=True):
    model: str
    step: int
    system_prompt: str
    tools: list[dict[str, Any]]
    messages: list[dict[str, Any]]
    settings: dict[str, Any]
    max_tokens: int | None = None


class Usage(Struct, frozen=True, kw_only=True):
    """Of one group of model calls. The keys by which they were not grouped are None."""

    day: date | None = None
    agent_id: int | None = None
    agent: str | None = None
    model: str | None = None
    requests: int
    input_tokens: int
    """Includes the cached ones."""
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: Decimal | None
    """Of the priced calls. None if all were unpriced."""
    unpriced_calls: int


class Event(Struct, frozen=True, kw_only=True):
    sequence: int
    event_type: str
    source: str
    payload: dict[str, Any]
    inserted_at: datetime

    @property
    def launched_run_id(self) -> int | None:
        """The child's run that this event began, if it began one. That run has a stream of its own."""
        return self.payload["child_run_id"] if self.event_type == "subagent_launched" else None


class TextDelta(Struct, frozen=True, kw_only=True):
    """The next piece of what the model says in a step. Offset 0 begins the step's text, or after a retry, again."""

    run_id: int
    step: int
    offset: int
    text: str


class Change(Struct, frozen=True, kw_only=True):
    kind: str
    """policy, model, skill or agent."""
    name: str
    action: str
    """create, update or unchanged."""
    diff: str


class Applied(Struct, frozen=True, kw_only=True):
    dry_run: bool
    changes: list[Change]
    warnings: list[str]


class Tenant(Struct, frozen=True, kw_only=True):
    id: int
    slug: str
    suspended: bool
    spent_usd: Decimal
    """This month."""
    monthly_usd: Decimal | None
    budget_ceiling_usd: Decimal | None
    key: str | None = None
    """An admin's. Only a tenant that has just been created has it."""


class Member(Struct, frozen=True, kw_only=True):
    id: int
    email: str
    role: str


class Grant(Struct, frozen=True, kw_only=True):
    """A key, notification or hook that someone made, and that still works."""

    target: str
    """Such as `key:3`, `webhook:2` or `hook:5`."""
    name: str
    role: str | None
    tenant: str | None


class Invitation(Struct, frozen=True, kw_only=True):
    id: int
    email: str
    role: str
    expires_at: datetime
    url: str | None = None
    """Only an invitation that has just been made has it."""


class Key(Struct, frozen=True, kw_only=True):
    id: int
    name: str
    role: str
    key: str | None = None
    """Only a key that has just been created has it."""
