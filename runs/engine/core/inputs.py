"""Inputs: everything that can happen to a conversation. They come from people, workers, timers and other conversations.

Inputs are not stored. The events that `decide` makes of them are.
"""

from typing import Any, Literal

from handrail.tracing import TraceParent
from handrail.wire import FileRef, Message, ProposedCall, ReportedResult, Result, UserMessage, Value
from handrail_server.policies.sources import Sources
from handrail_server.runs.engine.core.caller_requests import CallerRequest, CallerStart
from handrail_server.runs.engine.core.events import LossCause, MessageCopied, ReplyCut, RunForked
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.state import ChildReport, DynamicAgent
from handrail_server.runs.engine.limits.amounts import Caps
from handrail_server.runs.engine.model.transcript import Place


class ForkHistory(Value, frozen=True):
    """The history that a fork starts with."""

    forked: RunForked
    input: UserMessage
    input_place: Place
    history: tuple[MessageCopied, ...]
    cut: ReplyCut | None = None
    """The beginning of an answer that the fork's model must finish."""


class StartRun(Value, frozen=True):
    """Starts a run with a message. Most fields are copied to the run's `Origin`, which explains them."""

    run_id: int
    text: str
    conversation_key: str
    trigger: str
    context: dict[str, Any] | None = None
    metadata: dict[str, Any] = {}
    name: str | None = None
    may_queue: bool = False
    """If another run is live, wait for it instead of being refused."""
    root_id: int | None = None
    parent_id: int | None = None
    priority: int = 0
    cancel_grace: float | None = None
    parent_answers: bool = False
    dynamic: DynamicAgent | None = None
    lineage: tuple[int, ...] = ()
    ancestors: tuple[int, ...] = ()
    limits: Caps | None = None
    trace: TraceParent | None = None
    requesters: tuple[str, ...] = ()
    """See `World.requesters`. Only the run's row stores them."""
    inheritance: ForkHistory | None = None
    """Set for a fork or a retry."""
    files: tuple[FileRef, ...] = ()
    user: str | None = None
    started_by: str | None = None
    sources: Sources | None = None
    """If a model wrote the text, the sources of its conversation."""
    caller: CallerStart | None = None
    """Set if a caller over HTTP brings tools, instructions, settings or a history."""
    direct_call: ProposedCall | None = None
    """Set if the run makes only this tool call, and no model call. See `calls.direct`."""
    message_ids: tuple[str, ...] | None = None
    """See `RunStarted.message_ids`. A run that is queued doesn't keep them."""


class StartQueuedRun(Value, frozen=True):
    """The live run has ended, so the first run in the queue can start."""


class DeliverMessage(Value, frozen=True):
    """A message for a run that is already live."""

    text: str
    sender: str
    files: tuple[FileRef, ...] = ()
    sources: Sources | None = None
    """If a model wrote the text, the sources of its conversation."""
    message_ids: tuple[str, ...] | None = None


class TaskEnded(Value, frozen=True):
    """A worker sent the result of a model call or a tool call."""

    task: TaskId
    result: Result
    served_by: str | None = None
    """For a model call, which model answered. See `AssistantMessage.provider_model`."""
    unread_files: tuple[FileRef, ...] = ()
    """For a model call, the files that its request had to leave out. See `FilesUnread`."""


class TaskMissing(Value, frozen=True):
    """A task will bring no result: it was lost with its worker or node, or was taken out of the queue unsent."""

    task: TaskId
    cause: LossCause


class TakeCalls(Value, frozen=True):
    """The run's caller is listening, so its allowed calls can be released. It is harmless early, late or twice."""

    run_id: int
    step: int | None = None
    """If set, the calls of any other step are left alone."""


class ReportResults(Value, frozen=True):
    """The caller has come back after a step's calls. Those for which it has no result get an error."""

    run_id: int
    step: int
    results: tuple[ReportedResult, ...]
    sender: str
    messages: tuple[UserMessage, ...] = ()
    """They follow the results."""
    request: CallerRequest | None = None
    history: tuple[Message, ...] | None = None
    """Set if the caller has rewritten its history. It has the results too, and replaces all that the model has read."""


class ResolveAsk(Value, frozen=True):
    """A person answered, approved or denied an ask."""

    ask_id: int
    outcome: Literal["answered", "approved", "denied", "cancelled"]
    """`cancelled` leaves a question unanswered."""
    text: str | None
    by: str
    role: str
    on_behalf_of: str | None = None
    arguments: dict[str, Any] | None = None
    """With an approval: edited arguments that replace the model's, or edited usage limits."""
    files: tuple[FileRef, ...] = ()
    """Attached to an answer."""
    person: str | None = None
    """Whom `by` counts as, if that is someone else: see `Actor.person`."""
    key_id: int | None = None


class CancelRun(Value, frozen=True):
    run_id: int
    by: str
    force: bool = False
    """End the run at once, without waiting for the calls that workers hold."""
    interrupt: bool = False
    """Stop model calls at once, and wait only for tool calls."""


class Tick(Value, frozen=True):
    """Fires the timers that are due, and checks a held run's limits again. It is harmless early, late or twice."""


class ChildChanged(Value, frozen=True):
    """A child started or stopped waiting for a person, or for this run's answer to a question."""

    child_id: int
    run_id: int
    parked: bool
    question: str | None


class ChildEnded(Value, frozen=True):
    report: ChildReport


class ParentAnswered(Value, frozen=True):
    """The answer to this run's `ask_parent` call."""

    run_id: int
    text: str
    by: str | None = None
    """Set if a person answers in the parent's place."""
    files: tuple[FileRef, ...] = ()
    sources: Sources | None = None
    """If a model wrote the text, the sources of its conversation."""


class ParentWaiting(Value, frozen=True):
    """The parent started or stopped waiting for a person."""

    waiting: bool


class RegisterAgent(Value, frozen=True):
    """For a root conversation: a run below it has created an agent or, with None, removed one."""

    name: str
    agent: DynamicAgent | None


class RaiseLimits(Value, frozen=True):
    """An admin has raised this run's usage limits, at the request of this run or of one below it."""

    run_id: int
    limits: dict[str, int]
    by: str


class RaiseRefused(Value, frozen=True):
    """An admin has refused to raise this run's usage limits."""

    run_id: int
    error: str


class InternalError(Value, frozen=True):
    """Handling another input raised an unexpected exception, so the live run fails."""

    error: str


_FromOutside = StartRun | DeliverMessage | TaskEnded | TaskMissing | ResolveAsk | CancelRun | Tick | InternalError
_FromTree = (
    StartQueuedRun
    | ChildChanged
    | ChildEnded
    | ParentAnswered
    | ParentWaiting
    | RegisterAgent
    | RaiseLimits
    | RaiseRefused
)
Input = _FromOutside | TakeCalls | ReportResults | _FromTree
