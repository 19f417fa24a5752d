"""What happened in a run. Events hold everything that `apply` needs, and are stored for good.

A class's name, in snake case, is its `event_type`. Stored events must stay readable: add fields with defaults, which
are not stored and so can never change, and raise VERSION with a conversion in `runs.event_log` for anything else.
"""

import re
from typing import Any, Literal

from handrail.tracing import TraceParent
from handrail.wire import AssistantMessage, Message, ToolMessage, Usage, UserMessage, Value
from handrail_server.agents.config.model_specs import Price
from handrail_server.policies.stack import DenialReason
from handrail_server.runs.engine.core.state import Approval, CallCounts, ChildReport, DynamicAgent, Origin, Overflow
from handrail_server.runs.engine.core.waits import AskKind
from handrail_server.runs.engine.limits.amounts import Reservation
from handrail_server.runs.engine.model.transcript import FULL_VIEW, Place, SlidingWindow, SummaryPlan, View

VERSION = 1

AskOutcome = Literal["answered", "approved", "denied", "expired", "cancelled", "superseded"]
LossCause = Literal["worker", "node", "unsent", "unknown_outcome"]
"""Only `unsent` is sure not to have run. With `unknown_outcome` the worker lives, but can't say what the tool did."""
FailureReason = Literal[
    "model_error",
    "max_steps",
    "limit",
    "usage_limit",
    "unpriced",
    "context_overflow",
    "task_lost",
    "agent_removed",
    "no_model",
    "child_failed",
    "invalid_output",
    "internal_error",
]


class Event(Value, frozen=True):
    pass


class FamilyEvent(Event, frozen=True):
    """About children, the parent, or created agents."""


class ModelEvent(Event, frozen=True):
    """About model calls, compaction or usage limits."""


class RunQueued(Event, frozen=True):
    run_id: int
    trace: TraceParent | None = None


class RunStarted(Event, frozen=True):
    origin: Origin
    message: UserMessage
    place: Place


class MessageReceived(Event, frozen=True):
    message: UserMessage
    place: Place
    sender: str
    """A person or a key, `parent`, `child:ID`, `children` for reports, or `handrail`."""


class RunForked(Event, frozen=True):
    """What it takes over from the original, whose messages follow as copies."""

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


class MessageCopied(Event, frozen=True):
    message: Message
    place: Place


class LlmRequest(ModelEvent, frozen=True):
    step: int
    turn: int
    model: str
    message_count: int
    prompt: str
    reserved: Reservation
    view: View = FULL_VIEW
    slide: SlidingWindow | None = None
    price: Price | None = None
    """If it is not that of the run's call before."""


class LlmResponse(ModelEvent, frozen=True):
    step: int
    message: AssistantMessage
    place: Place
    finish_reason: str
    usage: Usage
    cost: int | None
    """In nanodollars. None if the model is unpriced."""
    by: str
    """The provider and its name for the model."""
    response_id: str | None = None
    estimated: bool = False
    """The provider reported no usage."""
    late: bool = False
    """Its attempt had been given up and charged, so this costs nothing more."""


class AttemptCharged(ModelEvent, frozen=True):
    """It failed, was lost, or was given up while it was out."""

    usage: Usage
    cost: int | None
    estimated: bool


class RequestDropped(ModelEvent, frozen=True):
    """A cancel has put an end to the model call."""


class RequestWithdrawn(ModelEvent, frozen=True):
    """The call is planned anew."""

    reason: str
    overflow: Overflow | None = None
    refused_allowance: bool = False


class ResultsStubbed(ModelEvent, frozen=True):
    before_turn: int
    count: int
    frees: int
    """In bytes."""


class CompactionRequested(ModelEvent, frozen=True):
    plan: SummaryPlan
    prompt: str
    reserved: Reservation
    price: Price | None = None


class Compacted(ModelEvent, frozen=True):
    """Its message is the summary. The other fields are as in a reply."""

    message: UserMessage
    place: Place
    finish_reason: str
    usage: Usage
    cost: int | None
    by: str
    response_id: str | None = None
    estimated: bool = False
    late: bool = False


class WaitingForRoom(ModelEvent, frozen=True):
    pass


class WaitingForRaise(ModelEvent, frozen=True):
    """A usage limit holds the run, and another run of its tree has asked an admin about that limit."""

    unreadable: dict[str, str]


class LimitReached(ModelEvent, frozen=True):
    ask_id: int
    limited_run_id: int
    error: str
    needed: dict[str, int]
    proposed: dict[str, int]
    unreadable: dict[str, str]


class HoldEnded(ModelEvent, frozen=True):
    pass


class LimitRaised(ModelEvent, frozen=True):
    limits: dict[str, int]
    by: str


class ReplyCut(ModelEvent, frozen=True):
    """The reply just recorded reached `max_tokens`, so the model is told to continue it."""

    pieces: tuple[str, ...]
    """The answer so far."""
    after_thinking: bool = False
    """One of these replies closed the model's thinking."""


class OutputRejected(Event, frozen=True):
    error: str


class Retry(ModelEvent, frozen=True):
    error: str
    attempt: int
    delay_ms: int
    until: int


class ToolCall(Event, frozen=True):
    """Its arguments are in the model's message of that turn."""

    tool_call_id: str
    name: str
    turn: int
    digest: str
    """Equal for equal calls, so that a summary finds loops without reading arguments."""
    offered: bool = True
    ordered: bool = False
    held: bool = False
    """It waits for the ordered calls before it."""
    sent: bool = False
    """Its first attempt went to the workers' queue at once."""
    repeatable: bool = False


class CallAdmitted(Event, frozen=True):
    """Policy has let a built-in tool's call through."""

    tool_call_id: str


class ToolCallDenied(Event, frozen=True):
    tool_call_id: str
    name: str
    reason: str
    """`policy`, `child_humans`, `person` or `expired`."""
    by: str | None
    """The rule, or the person."""


class CallApproved(Event, frozen=True):
    tool_call_id: str
    approval: Approval
    arguments: dict[str, Any] | None = None
    """If the approver changed them."""
    note: str | None = None


class ApprovalDemanded(Event, frozen=True):
    tool_call_id: str
    reason: str


class CallDeferred(Event, frozen=True):
    tool_call_id: str


class TaskSent(Event, frozen=True):
    """An attempt that had to wait, at a tool call or, with no id, at the model call."""

    tool_call_id: str | None
    attempt: int
    repeatable: bool = False


class TaskLost(Event, frozen=True):
    tool_call_id: str | None
    attempt: int
    cause: LossCause
    error: str | None = None
    """What the worker said about an unknown outcome."""


class ToolResult(Event, frozen=True):
    message: ToolMessage
    place: Place


class ToolDuplicate(Event, frozen=True):
    """A result for a call that already had one. It changes nothing."""

    tool_call_id: str
    attempt: int
    content: str
    is_error: bool


class WaitingForUser(Event, frozen=True):
    tool_call_id: str
    ask_id: int
    kind: AskKind
    question: str
    choices: tuple[str, ...] | None = None
    until: int | None = None
    reason: str | None = None
    """For an approval, the rule that asked."""


class AskClosed(Event, frozen=True):
    tool_call_id: str
    ask_id: int
    outcome: AskOutcome
    by: str | None = None


class DeadlinesMoved(Event, frozen=True):
    """The tenant was suspended for so long."""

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
    """The child began, or ceased, to wait for a person."""

    child_id: int
    child_run_id: int
    waiting: bool


class SubagentAsked(FamilyEvent, frozen=True):
    report: ChildReport


class SubagentAnswered(FamilyEvent, frozen=True):
    """The child's question is over, by whichever way."""

    child_id: int
    child_run_id: int
    waits_again: str | None = None
    """The call that answered, if it now waits for the child."""


class SubagentEnded(FamilyEvent, frozen=True):
    child_id: int
    child_run_id: int
    status: str
    report: ChildReport | None = None
    """For the queue, if no call was waiting for it."""
    calls: CallCounts | None = None
    """Those of the child's run, and of everything below it."""


class SubagentCallsCounted(FamilyEvent, frozen=True):
    """The run is about to end, and these are the calls of the children that end with it."""

    calls: CallCounts


class ReportsRead(FamilyEvent, frozen=True):
    child_run_ids: tuple[int, ...]


class WaitingForChildren(FamilyEvent, frozen=True):
    tool_call_id: str
    child_ids: tuple[int, ...]
    mode: Literal["all", "any"]
    until: int


class TurnEnded(FamilyEvent, frozen=True):
    """The model is done for now, and its children are not."""


class WaitingForParent(FamilyEvent, frozen=True):
    tool_call_id: str
    question: str
    until: int


class ParentTimerMoved(FamilyEvent, frozen=True):
    """The wait for the parent's answer has stopped counting, or counts again."""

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
    """A child that must `finish` has only stopped."""
    closes: bool = False


class RunFailed(Event, frozen=True):
    error: str
    reason: FailureReason
    queued_run_id: int | None = None
    """The run itself, if it never left the queue."""


class RunCancelled(Event, frozen=True):
    error: str
    queued_run_id: int | None = None


_KINDS = [kind for cls in Event.__subclasses__() for kind in cls.__subclasses__() or [cls]]
TYPE_OF = {cls: re.sub(r"(?<!^)([A-Z])", r"_\1", cls.__name__).lower() for cls in _KINDS}
CLASS_OF = {name: cls for cls, name in TYPE_OF.items()}
