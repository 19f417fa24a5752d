"""Events: the record of what happened in a run. They hold everything that `apply` needs, and are stored for good.

A class's name, in snake case, is its `event_type`. Stored events must stay readable, so never rename a class or a
field. A new field needs a default. Defaults are not stored, so a default can never change either. For any other change,
raise `VERSION` and add a conversion to `runs.event_log`.
"""

import re
from typing import Any, Literal

from handrail.tracing import TraceParent
from handrail.wire import AssistantMessage, FileRef, Message, Tool, ToolMessage, Usage, UserMessage, Value
from handrail_server.agents.config.model_specs import Price
from handrail_server.agents.definition import Audience
from handrail_server.policies.sources import Sources, ToolKind
from handrail_server.policies.stack import DenialReason
from handrail_server.runs.engine.core.state import (
    Approval,
    CallCounts,
    CallerWait,
    ChildReport,
    CountedShare,
    DynamicAgent,
    FailedModel,
    Fallback,
    Origin,
    Overflow,
)
from handrail_server.runs.engine.core.waits import AskKind
from handrail_server.runs.engine.limits.amounts import ModelCharge, Reservation
from handrail_server.runs.engine.model.transcript import FULL_VIEW, Place, SlidingWindow, SummaryPlan, View

VERSION = 1

AskOutcome = Literal["answered", "approved", "denied", "expired", "cancelled", "superseded"]
LossCause = Literal["worker", "node", "unsent", "unknown_outcome"]
"""Why a task ended without a result. Only an `unsent` task is sure not to have run.

With `worker` or `node`, that process died. With `unknown_outcome`, the worker lives but can't say what the tool did.
"""
FailureReason = Literal[
    "model_error",
    "max_steps",
    "limit",
    "usage_limit",
    "user_budget",
    "unpriced",
    "context_overflow",
    "task_lost",
    "agent_removed",
    "no_model",
    "child_failed",
    "invalid_output",
    "denied",
    "internal_error",
]


class Event(Value, frozen=True):
    pass


class FamilyEvent(Event, frozen=True):
    """Base class of the events about children, the parent, or created agents."""


class ModelEvent(Event, frozen=True):
    """Base class of the events about model calls, compaction or usage limits."""


class CallerEvent(Event, frozen=True):
    """Base class of the events about a caller that comes over HTTP."""


class RunQueued(Event, frozen=True):
    """A message arrived while another run was live, so its run waits in the conversation's queue."""

    run_id: int
    trace: TraceParent | None = None
    files: tuple[FileRef, ...] = ()
    request: str | None = None
    """See `CallerDeclared.request`."""


class RunStarted(Event, frozen=True):
    origin: Origin
    message: UserMessage
    place: Place
    sources: Sources | None = None
    """The new sources that came with a launch, or with the message's files."""
    message_ids: tuple[str, ...] | None = None
    """The ids that a chat client gave to the messages that were joined into this one."""


class MessageReceived(Event, frozen=True):
    """A user message joined a live run."""

    message: UserMessage
    place: Place
    sender: str
    """The name of a person or a key, `parent`, `child:ID`, `children` for reports, or `handrail`."""
    message_ids: tuple[str, ...] | None = None
    """See `RunStarted.message_ids`."""


class SourcesAdded(Event, frozen=True):
    """Text from these sources arrived by way of another conversation, a memory or a file."""

    sources: Sources


class RunForked(Event, frozen=True):
    """The state that a fork copies from its original. The original's messages follow as `MessageCopied`."""

    from_run_id: int
    step: int
    input_step: int
    turn: int
    message_count: int
    characters: int
    size: int
    view: View
    call_count: int
    calls_made: dict[str, int]
    agents: dict[str, DynamicAgent]
    calls_below: CallCounts | None = None
    has_files: bool = False
    sources: Sources | None = None


class MessageCopied(Event, frozen=True):
    message: Message
    place: Place
    is_new: bool = False
    """True if a caller sent the message. A fork's messages are already counted in `RunForked`."""


class CallerDeclared(CallerEvent, frozen=True):
    """A caller over HTTP has brought tools, instructions or settings, or has changed them."""

    request: str
    """The digest of the stored `CallerRequest`."""
    tools: tuple[str, ...] = ()


class HistoryGiven(CallerEvent, frozen=True):
    """The caller's history replaces what the model has read so far. Its messages follow as `MessageCopied`."""

    first_turn: int
    last_turn: int
    call_count: int
    with_input: bool = False
    """The message in `RunStarted` is part of this history."""
    calls_made: dict[str, int] | None = None
    is_appended: bool = False
    """The history is what the model has read so far, and the run's input. Nothing is replaced, and nothing follows."""


class WaitingForCaller(CallerEvent, frozen=True):
    """The run needs its caller, and ends at `until` if it still waits then. With None, it has stopped waiting."""

    waits_for: CallerWait | None
    until: int | None


class CallerLeft(CallerEvent, frozen=True):
    """The wait of `WaitingForCaller` has run out. The run's end follows."""

    waited_for: CallerWait


class LlmRequest(ModelEvent, frozen=True):
    """The model call of a step began. Its first attempt was queued for a worker."""

    step: int
    turn: int
    model: str
    message_count: int
    prompt: str
    """The digest of the stored prompt."""
    reserved: Reservation
    view: View = FULL_VIEW
    slide: SlidingWindow | None = None
    price: Price | None = None
    """Recorded only if it differs from the price of the run's previous call."""
    fallback: Fallback | None = None
    """Set if `model` is a fallback of the run's own model."""


class LlmResponse(ModelEvent, frozen=True):
    step: int
    message: AssistantMessage
    place: Place
    finish_reason: str
    usage: Usage
    cost: int | None
    """In nanodollars. None if the model is unpriced."""
    by: str
    """The provider, and the provider's name for the model."""
    response_id: str | None = None
    estimated: bool = False
    """The provider reported no usage, so `usage` is an estimate."""
    late: bool = False
    """The reply is from an attempt that was already given up and charged, so it is not charged again."""
    cache_savings: int = 0
    """How many nanodollars more the call would have cost without the provider's prompt cache. It can be negative."""
    fallback: Fallback | None = None
    """Set if the reply is from a fallback of the run's own model."""
    caller_tools: tuple[Tool, ...] = ()
    """The tools among the message's calls that the caller executes."""
    all_calls_shown: bool = False
    """See `ModelReply.all_calls_shown`."""
    by_model: tuple[ModelCharge, ...] = ()
    """For a served agent: how the charge divides among the models that it used."""
    unreadable: dict[str, str] | None = None
    """By call id, why its arguments could not be read. The message has such a call with no arguments."""


class FilesUnread(Event, frozen=True):
    """From this step on, the model was not given these files, although their messages say that they are `shown`."""

    step: int
    files: tuple[FileRef, ...]


class FilesReturned(Event, frozen=True):
    """A served agent made these files. Its reply follows."""

    files: tuple[FileRef, ...]


class AttemptCharged(ModelEvent, frozen=True):
    """The cost of an attempt that gave no usable reply: it failed, was lost, or was given up while under way."""

    usage: Usage
    cost: int | None
    estimated: bool
    cache_savings: int = 0
    fallback: Fallback | None = None
    by_model: tuple[ModelCharge, ...] = ()


class UserBudgetReserved(ModelEvent, frozen=True):
    """The attempt's worst case was added to these totals of what the run's end user has spent."""

    shares: tuple[CountedShare, ...]


class RequestDropped(ModelEvent, frozen=True):
    """The model call was abandoned, because the run is being cancelled."""


class RequestWithdrawn(ModelEvent, frozen=True):
    """The model call was taken back, and will be planned again."""

    reason: str
    overflow: Overflow | None = None
    """Set if the request was too large for the model."""
    max_tokens_rejected: bool = False
    """The provider rejected the default `max_tokens` as too large."""


class ModelFailed(ModelEvent, frozen=True):
    """An attempt failed in a way that passes the call on to the next model of the chain, if one is left."""

    failed: FailedModel
    attempt: int
    error: str


class ModelSwitched(ModelEvent, frozen=True):
    """The run's calls now go to another model of its chain."""

    model: str
    previous: str
    reason: str | None = None
    """See `Fallback.reason`. None if the run has returned to its own model."""


class ResultsStubbed(ModelEvent, frozen=True):
    """Compaction replaced old, large tool results with stubs."""

    before_turn: int
    count: int
    frees: int
    """How many bytes the stubs save."""


class CompactionRequested(ModelEvent, frozen=True):
    """A model call began that asks for a summary of the history."""

    plan: SummaryPlan
    prompt: str
    reserved: Reservation
    price: Price | None = None
    fallback: Fallback | None = None


class Compacted(ModelEvent, frozen=True):
    """The summary arrived, and is the `message`. The other fields are the same as in `LlmResponse`."""

    message: UserMessage
    place: Place
    finish_reason: str
    usage: Usage
    cost: int | None
    by: str
    response_id: str | None = None
    estimated: bool = False
    late: bool = False
    cache_savings: int = 0
    fallback: Fallback | None = None


class WaitingForRoom(ModelEvent, frozen=True):
    """The next call fits a usage limit only after other calls of the tree have released their reservations."""


class WaitingForRaise(ModelEvent, frozen=True):
    """A usage limit holds the run, and another run of its tree has already asked an admin about that limit."""

    unreadable: dict[str, str]


class LimitReached(ModelEvent, frozen=True):
    """A usage limit holds the run, which asks an admin to raise it. The fields are explained in `OnLimit`."""

    ask_id: int
    limited_run_id: int
    error: str
    needed: dict[str, int]
    proposed: dict[str, int]
    unreadable: dict[str, str]


class HoldEnded(ModelEvent, frozen=True):
    """No usage limit holds the run any more."""


class LimitRaised(ModelEvent, frozen=True):
    limits: dict[str, int]
    by: str


class ReplyCut(ModelEvent, frozen=True):
    """The reply just recorded reached `max_tokens`, so the model is told to continue it."""

    pieces: tuple[str, ...]
    """The answer so far."""
    after_thinking: bool = False
    """Whether one of these replies has closed the model's thinking."""


class OutputRejected(Event, frozen=True):
    """The run's result didn't fit its output schema, and the model may try again."""

    error: str


class Retry(ModelEvent, frozen=True):
    """An attempt at the model call failed, and no fallback is left. The next attempt is due at `until`."""

    error: str
    attempt: int
    delay_ms: int
    until: int


class CallRequested(Event, frozen=True):
    """A program made a direct call. The message holds that call, as a model's reply would."""

    message: AssistantMessage
    place: Place
    prompt: str
    """The digest of the stored prompt that has the tool's schema."""


class ToolCall(Event, frozen=True):
    """The model made a tool call. Its arguments are in the model's message of that turn."""

    tool_call_id: str
    name: str
    turn: int
    digest: str
    """Equal for calls with equal names and arguments, so a trace summary finds loops without reading messages."""
    offered: bool = True
    """False if the model called a tool that it was not offered."""
    ordered: bool = False
    held: bool = False
    """The call waits for the ordered calls before it."""
    sent: bool = False
    """The first attempt was queued for a worker at once, so no `TaskSent` follows for it."""
    repeatable: bool = False


class CallAdmitted(Event, frozen=True):
    """Policy has allowed a call of a built-in tool, or one that the caller executes."""

    tool_call_id: str
    for_caller: bool = False


class CallReleased(Event, frozen=True):
    """The caller may now execute the call. This doesn't prove that the caller has received it."""

    tool_call_id: str
    attempt: int


class ResultsReported(Event, frozen=True):
    """The caller has said what became of these released calls. Their results follow."""

    tool_call_ids: tuple[str, ...]
    checkpoint: str | None = None


class SharesCounted(Event, frozen=True):
    """The call was let out, and was added to these running totals."""

    tool_call_id: str
    shares: tuple[CountedShare, ...]


class SharesReturned(Event, frozen=True):
    """The call surely has not run, so it was taken out of its running totals."""

    tool_call_id: str


class ToolCallDenied(Event, frozen=True):
    tool_call_id: str
    name: str
    reason: str
    """`policy`, `child_humans`, `person` or `expired`."""
    by: str | None
    """The rule or the person that denied the call."""


class CallApproved(Event, frozen=True):
    tool_call_id: str
    approval: Approval
    arguments: dict[str, Any] | None = None
    """The new arguments, if the approver changed them."""
    note: str | None = None
    approvals: tuple[Approval, ...] = ()
    """If several people have approved, all their approvals. The last one is `approval`."""


class CallPartlyApproved(Event, frozen=True):
    """A person approved a call, or agreed to run a lost one again, and policy needs more people to."""

    tool_call_id: str
    ask_id: int
    approvals: tuple[Approval, ...]
    """The approvals that count so far. The last one is new."""
    rerun: bool = False
    arguments: dict[str, Any] | None = None
    """The new arguments, if the approver changed them. A new ask then shows those."""
    note: str | None = None


class ApprovalDemanded(Event, frozen=True):
    """The tool was called, and replied that it needs a person's approval."""

    tool_call_id: str
    reason: str


class CallDeferred(Event, frozen=True):
    """The tool replied that its result will come later, through REST."""

    tool_call_id: str


class TaskSent(Event, frozen=True):
    """An attempt that could not go out at once was queued for a worker. With no `tool_call_id`, it is the model
    call's.
    """

    tool_call_id: str | None
    attempt: int
    repeatable: bool = False


class TaskLost(Event, frozen=True):
    """An attempt ended without a result. With no `tool_call_id`, it is the model call's."""

    tool_call_id: str | None
    attempt: int
    cause: LossCause
    error: str | None = None
    """What the worker said about an unknown outcome."""


class ToolResult(Event, frozen=True):
    message: ToolMessage
    place: Place
    kind: ToolKind | None = None
    """The tool's kind, if `State.sources` doesn't have it yet. A new source is read-only unless this says otherwise."""


class ToolDuplicate(Event, frozen=True):
    """A result arrived for a call that already had one. It changes nothing."""

    tool_call_id: str
    attempt: int
    content: str
    is_error: bool


class WaitingForUser(Event, frozen=True):
    """An ask was opened. Its `tool_call_id` is empty if it is about a usage limit or a lost served agent."""

    tool_call_id: str
    ask_id: int
    kind: AskKind
    question: str
    choices: tuple[str, ...] | None = None
    until: int | None = None
    reason: str | None = None
    """For an approval, the rule that asked."""
    audience: Audience | None = None
    """Whom a question is for. None if anyone may answer it. An approval has `user` if the end user can confirm it."""
    to_confirm: dict[str, Any] | None = None
    """For such an approval, its `tool` and `arguments`. A token's stream shows them, and reads no other event."""


class AskClosed(Event, frozen=True):
    tool_call_id: str
    ask_id: int
    outcome: AskOutcome
    by: str | None = None


class DeadlinesMoved(Event, frozen=True):
    """The tenant was suspended for `by_ms`. Nobody could answer in that time, so deadlines move by as much."""

    by_ms: int


class WaitingForTimer(Event, frozen=True):
    tool_call_id: str
    seconds: float
    until: int
    reason: str | None = None


class SubagentLaunchAllowed(Event, frozen=True):
    tool_call_id: str
    target_agent_name: str


class SubagentLaunchDenied(Event, frozen=True):
    tool_call_id: str
    target_agent_name: str
    reason: DenialReason


class SubagentListAllowed(Event, frozen=True):
    tool_call_id: str


class SubagentListDenied(Event, frozen=True):
    tool_call_id: str
    reason: DenialReason


class SubagentLaunched(FamilyEvent, frozen=True):
    tool_call_id: str
    child_agent_name: str
    child_id: int
    child_run_id: int
    name: str
    mode: Literal["sync", "background"]


class SubagentWaiting(FamilyEvent, frozen=True):
    """A child started or stopped waiting for a person."""

    child_id: int
    child_run_id: int
    waiting: bool


class SubagentAsked(FamilyEvent, frozen=True):
    """A child asked this run a question."""

    report: ChildReport


class SubagentAnswered(FamilyEvent, frozen=True):
    """A child's question is closed: it was answered or declined, or it expired."""

    child_id: int
    child_run_id: int
    waits_again: str | None = None
    """The id of the `answer_agent` call, if that call now waits for the child's report."""


class SubagentEnded(FamilyEvent, frozen=True):
    child_id: int
    child_run_id: int
    status: str
    report: ChildReport | None = None
    """Set if no call was waiting for the child. The report then joins the unread ones."""
    calls: CallCounts | None = None
    """The calls of the child's run, and of all runs below it."""
    sources: Sources | None = None
    """Those of the child's sources that are new to this conversation."""


class SubagentCallsCounted(FamilyEvent, frozen=True):
    """The run is about to end, and these are the calls of the children that end with it."""

    calls: CallCounts


class ReportsRead(FamilyEvent, frozen=True):
    """These runs' reports were given to the model."""

    child_run_ids: tuple[int, ...]


class WaitingForChildren(FamilyEvent, frozen=True):
    tool_call_id: str
    child_ids: tuple[int, ...]
    mode: Literal["all", "any"]
    until: int


class TurnEnded(FamilyEvent, frozen=True):
    """The model ended its turn while children were still busy, so the run waits for them."""


class WaitingForParent(FamilyEvent, frozen=True):
    tool_call_id: str
    question: str
    until: int


class ParentTimerMoved(FamilyEvent, frozen=True):
    """The timeout of a question to the parent was stopped, if `until` is None, or else was started again."""

    until: int | None
    left_ms: int


class AgentCreated(FamilyEvent, frozen=True):
    agent: DynamicAgent


class AgentRemoved(FamilyEvent, frozen=True):
    name: str


class CancelRequested(Event, frozen=True):
    by: str
    force: bool


class RunCompleted(Event, frozen=True):
    output: str
    idle: bool = False
    """The run is a child that must call `finish`, and it stopped without doing so. Or its caller has left."""
    closes: bool = False
    """The child called `finish`, so its conversation takes no more runs."""


class RunFailed(Event, frozen=True):
    error: str
    reason: FailureReason
    queued_run_id: int | None = None
    """The id of the failed run, if it never left the queue."""


class RunCancelled(Event, frozen=True):
    error: str
    queued_run_id: int | None = None
    """The id of the cancelled run, if it never left the queue."""


def files_in(event: Event) -> tuple[FileRef, ...]:
    """The files that the event brings to its run."""
    holder = event if isinstance(event, RunQueued | FilesReturned) else getattr(event, "message", None)
    return getattr(holder, "files", ())


_EVENT_CLASSES = [leaf for cls in Event.__subclasses__() for leaf in cls.__subclasses__() or [cls]]
TYPE_OF = {cls: re.sub(r"(?<!^)([A-Z])", r"_\1", cls.__name__).lower() for cls in _EVENT_CLASSES}
CLASS_OF = {name: cls for cls, name in TYPE_OF.items()}
