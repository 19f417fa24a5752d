"""Everything that can move a conversation: from people, workers, the clock, and other conversations."""

from typing import Any, Literal

from handrail.tracing import TraceParent
from handrail.wire import Result, UserMessage, Value
from handrail_server.runs.engine.core.events import LossCause, MessageCopied, ReplyCut, RunForked
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.state import ChildReport, DynamicAgent
from handrail_server.runs.engine.limits.amounts import Caps
from handrail_server.runs.engine.model.transcript import Place


class ForkHistory(Value, frozen=True):
    """How a fork begins."""

    forked: RunForked
    input: UserMessage
    input_place: Place
    history: tuple[MessageCopied, ...]
    cut: ReplyCut | None = None
    """The beginning of an answer that the fork's model is to finish."""


class StartRun(Value, frozen=True):
    run_id: int
    text: str
    conversation_key: str
    trigger: str
    context: dict[str, Any] | None = None
    metadata: dict[str, Any] = {}
    name: str | None = None
    may_queue: bool = False
    root_id: int | None = None
    parent_id: int | None = None
    priority: int = 0
    cancel_grace: float | None = None
    parent_answers: bool = False
    """The parent has `answer_agent`, so there is a point in asking it."""
    dynamic: DynamicAgent | None = None
    lineage: tuple[int, ...] = ()
    ancestors: tuple[int, ...] = ()
    limits: Caps | None = None
    trace: TraceParent | None = None
    inheritance: ForkHistory | None = None


class StartQueuedRun(Value, frozen=True):
    """The live run has ended, and others are queued."""


class DeliverMessage(Value, frozen=True):
    """A message for a run that is under way."""

    text: str
    sender: str


class TaskEnded(Value, frozen=True):
    task: TaskId
    result: Result
    served_by: str | None = None
    """For a model call, which model answered. See `AssistantMessage.provider_model`."""


class TaskMissing(Value, frozen=True):
    task: TaskId
    cause: LossCause


class ResolveAsk(Value, frozen=True):
    ask_id: int
    outcome: Literal["answered", "approved", "denied"]
    text: str | None
    by: str
    role: str
    on_behalf_of: str | None = None
    arguments: dict[str, Any] | None = None
    """With an approval, in place of the model's."""


class CancelRun(Value, frozen=True):
    run_id: int
    by: str
    force: bool = False


class Tick(Value, frozen=True):
    """Fires whichever timers are due, so it is harmless early, late or twice."""


class ChildChanged(Value, frozen=True):
    child_id: int
    run_id: int
    parked: bool
    question: str | None


class ChildEnded(Value, frozen=True):
    report: ChildReport


class ParentAnswered(Value, frozen=True):
    run_id: int
    text: str
    by: str | None = None
    """A person who answers in the parent's place."""


class ParentWaiting(Value, frozen=True):
    """The parent began, or ceased, to wait for a person."""

    waiting: bool


class RegisterAgent(Value, frozen=True):
    """For a root conversation: a descendant has created an agent or, with None, removed it."""

    name: str
    agent: DynamicAgent | None


class RaiseLimits(Value, frozen=True):
    """An admin has raised this run's limits, at the request of a run at or below it."""

    run_id: int
    limits: dict[str, int]
    by: str


class RaiseRefused(Value, frozen=True):
    """An admin has refused to."""

    run_id: int
    error: str


class InternalError(Value, frozen=True):
    """The engine raised an exception on another input."""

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
Input = _FromOutside | _FromTree
