"""Effects: the work that the engine asks the writer to do, in the same transaction as the events."""

from typing import Any

from handrail.wire import FileRef, ReleasedCall, Tool, Value
from handrail_server.policies.sources import NamedSource, Sources
from handrail_server.runs.engine.core.events import AskClosed, WaitingForUser
from handrail_server.runs.engine.core.inputs import Input, StartRun
from handrail_server.runs.engine.core.state import Approval, CountedShare
from handrail_server.runs.engine.limits.amounts import Reservation
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import FULL_VIEW, SlidingWindow, SummaryPlan, View


class CallerWork(Value, frozen=True):
    """The part of a model task that only a served agent's has."""

    ancestors: tuple[int, ...] = ()
    """The agents of the runs above, whose policies apply too."""
    has_asked: bool = False
    """The run has begun on a worker that asks before its calls, so no other kind of worker can continue it."""
    checkpoint: str | None = None
    released: tuple[ReleasedCall, ...] = ()
    """If there are any, the task executes these calls, and calls no model."""
    tools: tuple[str, ...] = ()
    """The names of their tools."""
    policies: str = ""
    valid_until: int | None = None
    """This and `policies` mean for the released calls what they mean in `ToolWork`."""


class ModelWork(Value, frozen=True, tag="model"):
    """The stored payload of a model task. The request itself is built from it when a worker takes the task."""

    agent_id: int
    step: int
    turn: int
    prompt: str
    reserved: Reservation
    stamp: str
    """`Config.stamp` when the call was planned. If that changes while the task is queued, the engine decides again."""
    view: View = FULL_VIEW
    slide: SlidingWindow | None = None
    summary: SummaryPlan | None = None
    name: str | None = None
    """The agent's name, if a model created the agent."""
    for_code: dict[str, Any] | None = None
    """For a served agent: the same facts about the run that a tool gets. They are never sent to a model."""
    trace_id: str = ""
    can_divert: bool = False
    """If the model gets a cooldown while the task is queued, the engine decides again."""
    has_files: bool = False
    caller: CallerWork | None = None

    @property
    def is_release(self) -> bool:
        return self.caller is not None and bool(self.caller.released)


class ToolWork(Value, frozen=True, tag="tool"):
    """The stored payload of a tool task."""

    agent_id: int
    arguments: dict[str, Any]
    conversation_key: str
    metadata: dict[str, Any]
    policies: str
    """`Config.policies_digest` when the call was allowed. If that changes in the queue, policy is checked again."""
    approved: bool = False
    approved_by: tuple[str, ...] = ()
    """The names of those whose approvals let the call through, in the order in which they approved."""
    valid_until: int | None = None
    """When the call's approval expires, or it leaves a total's window. From then on, it must be checked again."""
    side_effect: bool = False
    repeatable: bool = False
    trace_id: str = ""
    follows_redirects: bool = True
    """False for a `web_fetch` whose URL a rule or a person has checked, because a redirect leads to another URL."""
    files: tuple[FileRef, ...] = ()
    """The files that the arguments name."""
    user: str | None = None
    started_by: str | None = None
    for_caller: bool = False
    """The task only waits out a pause, for a call that the caller executes. No worker may take it."""
    is_direct: bool = False
    """See `Origin.is_direct`."""

    def was_checked_for(self, tool: Tool) -> bool:
        """Whether the call was handled as carefully as this version of its tool requires.

        During a deploy, workers can declare one tool with different flags.
        """
        if tool.requires_approval and not self.approved:
            return False
        if self.approved and self.repeatable and not tool.idempotent:
            return False
        return not tool.side_effect or (self.side_effect and (tool.idempotent or not self.repeatable))


class StartTask(Value, frozen=True):
    """Queues a model call or a tool call for a worker."""

    task_id: str
    name: str
    """The name of the model or the tool."""
    work: ModelWork | ToolWork
    priority: int


class DropTask(Value, frozen=True):
    """Removes the task, and stops it if a worker still has it."""

    task_id: str


class Cooldown(Value, frozen=True):
    """A time during which runs that have another model to call avoid one that has failed."""

    until: int
    cause: str


class StartCooldown(Value, frozen=True):
    model: str
    cooldown: Cooldown


class ChangeTotal(Value, frozen=True):
    """Adds a call's share to a running total, or takes it out again."""

    share: CountedShare
    is_return: bool = False


class StorePrompt(Value, frozen=True):
    """Stores the prompt under its digest, unless it is stored already."""

    prompt: Prompt


class OpenAsk(Value, frozen=True):
    """Puts an ask in the inbox."""

    asked: WaitingForUser
    tool: str | None
    arguments: dict[str, Any] | None
    approvers: list[list[str]]
    describe: str | None = None
    """The template of the sentence that people read about the call."""
    sources: tuple[NamedSource, ...] = ()
    """What the asking rules' `after` matched."""


class MoveAskDeadline(Value, frozen=True):
    ask_id: int
    until: int


class DescribeAsk(Value, frozen=True):
    """Replaces the template of an ask's sentence, because edited arguments may match other rules."""

    ask_id: int
    describe: str | None


class ListApprovals(Value, frozen=True):
    """Replaces the approvals that an ask shows."""

    ask_id: int
    approvals: tuple[Approval, ...]


class CloseAsk(Value, frozen=True):
    closed: AskClosed
    answer: str | None = None
    on_behalf_of: str | None = None
    edited: dict[str, Any] | None = None


class LaunchChild(Value, frozen=True):
    """Creates a child conversation and starts its run."""

    child_id: int
    agent_id: int
    start: StartRun


class SendInput(Value, frozen=True):
    """Gives an input to a conversation of the same tree, in the same transaction."""

    conversation_id: int
    input: Input


class WriteMemory(Value, frozen=True):
    agent_id: int
    title: str
    body: str
    tags: list[str]
    sources: Sources | None = None


class WriteAudit(Value, frozen=True):
    actor: str
    action: str
    target: str
    details: dict[str, Any]
    run_id: int | None = None
    user: str | None = None
    """The run's end user. An entry that holds any text of a run must have it, or an erasure would miss that text."""


Effect = (
    StartTask
    | DropTask
    | StartCooldown
    | StorePrompt
    | OpenAsk
    | MoveAskDeadline
    | DescribeAsk
    | ListApprovals
    | CloseAsk
    | LaunchChild
    | SendInput
    | WriteMemory
    | WriteAudit
    | ChangeTotal
)
