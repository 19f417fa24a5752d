"""Fork and retry: a new conversation that begins with a copy of a run's history, and leaves that as it is."""

import secrets
from dataclasses import dataclass, field

from django.conf import settings
from msgspec.structs import replace

from handrail.text import clean_text
from handrail.wire import AssistantMessage, UserMessage
from handrail_server.runs import event_log
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.apply import INHERITED_BY_FORKS, apply, with_message
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.engine.core.inputs import ForkHistory, StartRun
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.engine.model.transcript import size_of
from handrail_server.runs.models import Event, Run
from handrail_server.runs.queries import access
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base.errors import Conflict, Invalid, TooLarge
from handrail_server.tenants.base.idempotency import IdempotencyKey
from handrail_server.tenants.roles import Actor, Permission

_WITH_MESSAGE = (e.RunStarted, e.MessageReceived, e.LlmResponse, e.ToolResult, e.Compacted, e.MessageCopied)
_LEAST_MESSAGE_BYTES = 2048
"""Copying any message takes the writer about as long as copying so many bytes."""


class AlreadyRetried(Conflict):
    def __init__(self, run_id: int, first_retry_id: int, last_retry_id: int) -> None:
        super().__init__(
            f"Run {run_id} was already retried as run {first_retry_id}. Another retry starts from the same step, "
            "and can repeat what that one did. If you want that, send `again: true`.",
            run_id=first_retry_id,
        )
        self.last_retry_id = last_retry_id


def fork_run(
    actor: Actor, run_id: int, step: int, message: str | None = None, idempotency_key: IdempotencyKey | None = None
) -> int:
    """Go on from the history through `step`, with that step's results. Step 0 is the run's input alone."""
    run = _forkable(actor, run_id)
    if not (first := run.forked_from_step or 0) <= step <= run.step:
        earlier = f" For an earlier one, fork run {run.forked_from_run_id}." if 0 <= step < first else ""
        raise Invalid.field("step", f"must be from {first} to {run.step}.{earlier}")
    if message is not None:
        if not (message := clean_text(message)).strip():
            raise Invalid.field("message", "must not be empty. Leave it out to go on without one.")
        settings.LIMITS.require("message_bytes", "message", message)
    return commit(_Fork(actor, run, *_plan_start(run, step, message, "fork")), idempotency_key)


def retry_run(
    actor: Actor,
    run_id: int,
    idempotency_key: IdempotencyKey | None = None,
    *,
    again: bool = False,
    seen_retry_id: int | None = None,
) -> int:
    """Go on from where it stopped. No call that has a result is made again.

    A second retry starts from the same step as the first, and can repeat its side effects. So it is refused, unless the
    caller says `again`, or shows with `seen_retry_id` that they know of the latest retry.
    """
    run = _forkable(actor, run_id)
    if run.state not in ("failed", "cancelled"):
        advice = f"Only a failed or cancelled run is retried, and run {run.id} is {run.state}. Fork it instead."
        raise Conflict(advice, state=run.state)
    return commit(_Retry(actor, run, *_plan_start(run, run.step, None, "retry"), again, seen_retry_id), idempotency_key)


def _forkable(actor: Actor, run_id: int) -> Run:
    actor.require(Permission.OPERATE)
    run = access.get_run(actor.tenant, run_id)
    if run.parent_run_id is not None:
        raise Conflict(
            f"Run {run.id} is a child, and only root runs can be forked or retried. Its root is run {run.root_run_id}."
        )
    if run.agent.removed_at is not None:
        raise Conflict(f"The agent '{run.agent.name}' was removed, so its runs can't be retried or forked.")
    return run


@dataclass
class _Past:
    state: State
    messages: list[e.MessageCopied] = field(default_factory=list)
    step: int = 0
    """The last that got a reply."""
    cut: e.ReplyCut | None = None
    """The answer so far, if the model was told to continue it."""


def _read_past(run: Run, step: int) -> _Past:
    past = _Past(State(run.conversation_id, run.agent_id), step=run.forked_from_step or 0)
    runs = Run.objects.filter(conversation_id=run.conversation_id, id__lte=run.id).values("id")
    for row in Event.objects.filter(run_id__in=runs).order_by("run_id", "sequence").iterator():
        event = event_log.from_row(row)
        if row.run_id == run.id and isinstance(event, e.LlmRequest) and event.step > step:
            break
        past.state = apply(past.state, event)
        if isinstance(event, _WITH_MESSAGE):
            past.messages.append(e.MessageCopied(event.message, event.place))
        if row.run_id == run.id and isinstance(event, e.LlmResponse):
            past.step, past.cut = event.step, None
        elif row.run_id == run.id and isinstance(event, e.ReplyCut):
            past.cut = event
    if past.state.run is None or past.state.run.id != run.id:
        raise Conflict(f"Run {run.id} never started, so it has no history. Send its message again.")
    if past.state.live_run and (past.state.run.calls or past.step < step):
        raise Conflict(f"Step {step} of run {run.id} is not over. Fork at an earlier one, or cancel the run first.")
    return past


def _ends_in_an_answer(past: _Past) -> bool:
    return isinstance(max(past.messages, key=lambda copy: copy.place).message, AssistantMessage)


def _plan_start(run: Run, step: int, message: str | None, trigger: str) -> tuple[StartRun, int]:
    """The input that begins the new run, and the size of the history that it copies."""
    past = _read_past(run, step)
    if message is None and _ends_in_an_answer(past):  # There is nothing to reply to, so that answer is made anew.
        past = _read_past(run, past.step - 1)
    size = sum(max(size_of(copy.message), _LEAST_MESSAGE_BYTES) for copy in past.messages)
    if size > settings.LIMITS.fork_bytes:
        limit = settings.LIMITS.describe("fork_bytes")
        raise TooLarge(f"The conversation's history counts as {size} bytes, and {limit}. Send it a message instead.")
    state, original = past.state, past.state.run
    assert original
    if message is None:
        place, input_step = original.input_place, original.input_step
        input = next(copy.message for copy in past.messages if copy.place == place)
        assert isinstance(input, UserMessage)
    else:
        input, place, input_step = UserMessage(message), state.place_for_input(), past.step
        state = with_message(state, input)
    forked = e.RunForked(run.id, past.step, input_step, **{name: getattr(state, name) for name in INHERITED_BY_FORKS})
    history = tuple(copy for copy in past.messages if copy.place != place)
    start = StartRun(
        run_id=0,
        text=message or run.user_message,
        conversation_key=f"c-{secrets.token_hex(8)}",
        trigger=trigger,
        context=None if message else run.context,
        metadata=run.metadata,
        limits=original.origin.limits,
        inheritance=ForkHistory(forked, input, place, history, past.cut if message is None else None),
    )
    return start, size


@dataclass
class _Fork(Command):
    actor: Actor
    original: Run
    start: StartRun
    size: int = field()

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id

    def run(self, batch: Batch) -> int:
        assert self.start.inheritance
        start = replace(self.start, run_id=batch.ids.next("run"))
        batch.open_conversation(self.tenant_id, self.original.agent_id, start)
        details = {"run_id": start.run_id, "step": self.start.inheritance.forked.step}
        action = WriteAudit(self.actor.name, f"run.{start.trigger}", f"run:{self.original.id}", details)
        batch.rows.audit(self.tenant_id, action)
        return start.run_id


@dataclass
class _Retry(_Fork):
    again: bool
    seen_retry_id: int | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.conversation = access.conversation_of(self.original)

    def run(self, batch: Batch) -> int:
        assert self.conversation
        batch.state(self.conversation)  # Locks the original's tree, so that retries take turns, also across nodes.
        original = Run.objects.filter(id=self.original.id)
        first_id, last_id = original.values_list("first_retry_id", "last_retry_id").get()
        if first_id and last_id and not self.again and self.seen_retry_id != last_id:
            raise AlreadyRetried(self.original.id, first_id, last_id)
        retry_id = super().run(batch)
        original.update(first_retry_id=first_id or retry_id, last_retry_id=retry_id)
        batch.rows.touch(self.tenant_id, self.original.id)
        return retry_id
