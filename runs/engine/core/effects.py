"""What the engine asks the writer to do, in the same transaction as the events."""

from typing import Any

from handrail.wire import Tool, Value
from handrail_server.runs.engine.core.events import AskClosed, WaitingForUser
from handrail_server.runs.engine.core.inputs import Input, StartRun
from handrail_server.runs.engine.limits.amounts import Reservation
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import FULL_VIEW, SlidingWindow, SummaryPlan, View


class ModelWork(Value, frozen=True, tag="model"):
    agent_id: int
    step: int
    turn: int
    prompt: str
    reserved: Reservation
    stamp: str
    """Of the terms and limits that let it go. If it has to queue, and they change, it is judged again."""
    view: View = FULL_VIEW
    slide: SlidingWindow | None = None
    summary: SummaryPlan | None = None
    name: str | None = None
    """Of the agent, if a model made it."""
    for_code: dict[str, Any] | None = None
    """What tools are told about their run. It goes to a served agent, which is code, and never to a model."""
    trace_id: str = ""


class ToolWork(Value, frozen=True, tag="tool"):
    agent_id: int
    arguments: dict[str, Any]
    conversation_key: str
    metadata: dict[str, Any]
    policies: str
    """The digest of the policies that let it go. If it has to queue, and they change, it is judged again."""
    approved: bool = False
    valid_until: int | None = None
    side_effect: bool = False
    repeatable: bool = False
    trace_id: str = ""
    follows_redirects: bool = True
    """False for a `web_fetch` whose URL a rule or a person has judged, since a redirect leads to another."""

    def was_checked_for(self, tool: Tool) -> bool:
        """Whether it got all the care that this version of its tool asks for. Workers can differ during a deploy."""
        if tool.requires_approval and not self.approved:
            return False
        if self.approved and self.repeatable and not tool.idempotent:
            return False
        return not tool.side_effect or (self.side_effect and (tool.idempotent or not self.repeatable))


class StartTask(Value, frozen=True):
    task_id: str
    name: str
    """Of the model or the tool."""
    work: ModelWork | ToolWork
    priority: int


class DropTask(Value, frozen=True):
    """Remove the task, and stop it if a worker still has it."""

    task_id: str


class StorePrompt(Value, frozen=True):
    prompt: Prompt


class OpenAsk(Value, frozen=True):
    asked: WaitingForUser
    tool: str | None
    arguments: dict[str, Any] | None
    approvers: list[list[str]]


class MoveAskDeadline(Value, frozen=True):
    ask_id: int
    until: int


class CloseAsk(Value, frozen=True):
    closed: AskClosed
    answer: str | None = None
    on_behalf_of: str | None = None
    edited: dict[str, Any] | None = None


class LaunchChild(Value, frozen=True):
    """Create a child conversation and start its run."""

    child_id: int
    agent_id: int
    start: StartRun


class SendInput(Value, frozen=True):
    conversation_id: int
    input: Input


class WriteMemory(Value, frozen=True):
    agent_id: int
    title: str
    body: str
    tags: list[str]


class WriteAudit(Value, frozen=True):
    actor: str
    action: str
    target: str
    details: dict[str, Any]


Effect = (
    StartTask
    | DropTask
    | StorePrompt
    | OpenAsk
    | MoveAskDeadline
    | CloseAsk
    | LaunchChild
    | SendInput
    | WriteMemory
    | WriteAudit
)
