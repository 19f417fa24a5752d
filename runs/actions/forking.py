"""Forking and retrying a run. Both copy its history into a new conversation, and leave the original unchanged."""

import secrets
from dataclasses import dataclass, field

from django.conf import settings
from msgspec.structs import replace

from handrail.text import clean_text
from handrail.wire import AssistantMessage, UserMessage, to_json
from handrail_server.runs import event_log
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.apply import INHERITED_BY_FORKS, apply, with_message
from handrail_server.runs.engine.core.caller_requests import CallerRequest, CallerStart
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.engine.core.inputs import ForkHistory, StartRun
from handrail_server.runs.engine.core.sources import sources_of
from handrail_server.runs.engine.core.state import Caller, State
from handrail_server.runs.files import storage as file_storage
from handrail_server.runs.model_requests import stored_prompt
from handrail_server.runs.models import Event, Run
from handrail_server.runs.queries import access
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base.errors import Conflict, Invalid, TooLarge
from handrail_server.tenants.base.idempotency import IdempotencyKey
from handrail_server.tenants.roles import Actor, Permission

_WITH_MESSAGE = (e.RunStarted, e.MessageReceived, e.LlmResponse, e.ToolResult, e.Compacted, e.MessageCopied)
_MIN_MESSAGE_BYTES = 2048
"""A message counts as at least this size, because copying even a tiny one takes the writer about as long."""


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
    """Starts a new run from the history through `step`, including that step's results. Step 0 is only the input."""
    run = _get_forkable_run(actor, run_id)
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
    """Continues a failed or cancelled run from where it stopped. No call that has a result is repeated.

    A second retry starts from the same step as the first, and can repeat the first one's side effects. So it is refused
    unless the caller passes `again`, or shows with `seen_retry_id` that they know about the latest retry.
    """
    run = _get_forkable_run(actor, run_id)
    if run.state not in ("failed", "cancelled"):
        advice = f"Only a failed or cancelled run is retried, and run {run.id} is {run.state}. Fork it instead."
        raise Conflict(advice, state=run.state)
    return commit(_Retry(actor, run, *_plan_start(run, run.step, None, "retry"), again, seen_retry_id), idempotency_key)


def _get_forkable_run(actor: Actor, run_id: int) -> Run:
    actor.require(Permission.OPERATE)
    run = access.get_run(actor.tenant, run_id)
    if run.parent_run_id is not None:
        raise Conflict(
            f"Run {run.id} is a child, and only root runs can be forked or retried. Its root is run {run.root_run_id}."
        )
    if run.is_direct:
        raise Conflict(f"Run {run.id} is a tool call from an MCP client. Only that client can make the call again.")
    if run.agent.removed_at is not None:
        raise Conflict(f"The agent '{run.agent.name}' was removed, so its runs can't be retried or forked.")
    return run


@dataclass
class _Snapshot:
    """A conversation as it was after one step of a run."""

    state: State
    messages: list[e.MessageCopied] = field(default_factory=list)
    step: int = 0
    """The last step that got a reply."""
    cut: e.ReplyCut | None = None
    """The partial answer, if the reply was cut off and the model was asked to continue it."""


def _snapshot_at(run: Run, step: int) -> _Snapshot:
    snapshot = _Snapshot(State(run.conversation_id, run.agent_id), step=run.forked_from_step or 0)
    runs = Run.objects.filter(conversation_id=run.conversation_id, id__lte=run.id).values("id")
    for row in Event.objects.filter(run_id__in=runs).order_by("run_id", "sequence").iterator():
        event = event_log.from_row(row)
        if row.run_id == run.id and isinstance(event, e.LlmRequest) and event.step > step:
            break
        snapshot.state = apply(snapshot.state, event)
        if isinstance(event, _WITH_MESSAGE):
            snapshot.messages.append(e.MessageCopied(event.message, event.place))
        if row.run_id == run.id and isinstance(event, e.LlmResponse):
            snapshot.step, snapshot.cut = event.step, None
        elif row.run_id == run.id and isinstance(event, e.ReplyCut):
            snapshot.cut = event
    if snapshot.state.run is None or snapshot.state.run.id != run.id:
        raise Conflict(f"Run {run.id} never started, so it has no history. Send its message again.")
    if snapshot.state.live_run and (snapshot.state.run.calls or snapshot.step < step):
        raise Conflict(f"Step {step} of run {run.id} is not over. Fork at an earlier one, or cancel the run first.")
    return snapshot


def _ends_in_an_answer(snapshot: _Snapshot) -> bool:
    return isinstance(max(snapshot.messages, key=lambda copy: copy.place).message, AssistantMessage)


def _plan_start(run: Run, step: int, message: str | None, trigger: str) -> tuple[StartRun, int]:
    """The input that starts the new run, and the size in bytes of the history that it copies."""
    snapshot = _snapshot_at(run, step)
    if message is None and _ends_in_an_answer(snapshot):
        # The model would have nothing to reply to. Go back one step, so that it writes that answer again.
        snapshot = _snapshot_at(run, snapshot.step - 1)
    size = sum(max(len(to_json(copy.message).encode()), _MIN_MESSAGE_BYTES) for copy in snapshot.messages)
    if size > settings.LIMITS.fork_bytes:
        limit = settings.LIMITS.describe("fork_bytes")
        raise TooLarge(f"The conversation's history counts as {size} bytes, and {limit}. Send it a message instead.")
    state, original = snapshot.state, snapshot.state.run
    assert original
    if message is None:
        place, input_step = original.input_place, original.input_step
        input = next(copy.message for copy in snapshot.messages if copy.place == place)
        assert isinstance(input, UserMessage)
    else:
        input, place, input_step = UserMessage(message), state.place_for_input(), snapshot.step
        state = with_message(state, input)
    state = replace(state, sources=sources_of(state))
    forked = e.RunForked(
        run.id, snapshot.step, input_step, **{name: getattr(state, name) for name in INHERITED_BY_FORKS}
    )
    history = tuple(copy for copy in snapshot.messages if copy.place != place)
    start = StartRun(
        run_id=0,
        text=message or run.user_message,
        conversation_key=f"c-{secrets.token_hex(8)}",
        trigger=trigger,
        context=None if message else run.context,
        metadata=run.metadata,
        user=run.user,
        started_by=run.started_by,
        limits=original.origin.limits,
        caller=_caller_for_copy(run, original.caller),
        inheritance=ForkHistory(forked, input, place, history, snapshot.cut if message is None else None),
    )
    return start, size


def why_caller_is_needed(run: Run) -> str:
    """Why the run can't be forked or retried without the program that called it. Empty if it can."""
    rows = Event.objects.filter(run_id=run.id, type__in=("caller_declared", "history_given")).order_by("sequence")
    for event in map(event_log.from_row, rows.iterator()):
        if not isinstance(event, e.CallerDeclared) or event.tools:
            return (
                f"Run {run.id} took its {'history' if isinstance(event, e.HistoryGiven) else 'tools'} from a program "
                "that would never hear of a fork or a retry. Send the request again from there."
            )
    return ""


def _caller_for_copy(run: Run, caller: Caller | None) -> CallerStart | None:
    """A fork keeps a caller's instructions and settings. It can't have the caller itself."""
    if caller is None:
        return None
    if reason := why_caller_is_needed(run):
        raise Conflict(reason)
    return CallerStart(CallerRequest.from_prompt(stored_prompt(run.tenant_id, caller.request)))


@dataclass
class _Fork(Command):
    actor: Actor
    original: Run
    start: StartRun
    size: int = field()

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id
        self.conversation = access.conversation_of(self.original)

    def run(self, batch: Batch) -> int:
        assert self.start.inheritance
        assert self.conversation
        if not batch.exists(self.conversation):  # The copy would bring back what has just been erased.
            raise Conflict(f"Run {self.original.id} has just been deleted.")
        inherited = self.start.inheritance
        ids = {file.id for copy in inherited.history for file in e.files_in(copy)}
        ids |= {file.id for file in inherited.input.files}
        if ids and len(file_storage.lock(self.tenant_id, ids)) < len(ids):
            raise Conflict(f"Run {self.original.id} has just been deleted, and its files with it.")
        start = replace(self.start, run_id=batch.ids.next("run"))
        people = {*(self.original.requesters or ()), *self.actor.people}
        start = replace(start, requesters=tuple(sorted(people)))
        batch.open_conversation(self.tenant_id, self.original.agent_id, start)
        details = {"run_id": start.run_id, "step": self.start.inheritance.forked.step}
        id, user = self.original.id, self.original.user
        action = WriteAudit(self.actor.name, f"run.{start.trigger}", f"run:{id}", details, id, user)
        batch.rows.audit(self.tenant_id, action)
        return start.run_id


@dataclass
class _Retry(_Fork):
    again: bool
    seen_retry_id: int | None

    def run(self, batch: Batch) -> int:
        assert self.conversation
        batch.state(self.conversation)  # Locks the original's tree, so retries run one at a time on all nodes.
        original = Run.objects.filter(id=self.original.id)
        first_id, last_id = original.values_list("first_retry_id", "last_retry_id").get()
        if first_id and last_id and not self.again and self.seen_retry_id != last_id:
            raise AlreadyRetried(self.original.id, first_id, last_id)
        retry_id = super().run(batch)
        original.update(first_retry_id=first_id or retry_id, last_retry_id=retry_id)
        batch.rows.touch(self.tenant_id, self.original.id)
        return retry_id
