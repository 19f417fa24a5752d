"""Everything that can move a conversation: from people, workers, the clock, and other conversations."""

from typing import Any, Literal

from handrail.wire import Result, Value
from runs.engine.events import LossCause
from runs.engine.state import Ending, Parent
from runs.engine.task_ids import TaskId


class Start(Value, frozen=True):
    run_id: int
    text: str
    conversation_key: str
    trigger: str
    context: dict[str, Any] | None = None
    metadata: dict[str, Any] = {}
    name: str | None = None
    parent: Parent | None = None
    lineage: tuple[int, ...] = ()
    ancestors: tuple[int, ...] = ()


class TaskEnded(Value, frozen=True):
    task: TaskId
    result: Result
    served_by: str | None = None
    """For a model call, which model answered. See `AssistantMessage.provider_model`."""


class TaskMissing(Value, frozen=True):
    task: TaskId
    cause: LossCause


class Settle(Value, frozen=True):
    ask_id: int
    outcome: Literal["answered", "approved", "denied"]
    text: str | None
    by: str
    role: str
    on_behalf_of: str | None = None
    arguments: dict[str, Any] | None = None
    """With an approval, in place of the model's."""


class Cancel(Value, frozen=True):
    run_id: int
    by: str
    force: bool = False


class Tick(Value, frozen=True):
    """Fires whichever timers are due, so it is harmless early, late or twice."""


class ChildWaiting(Value, frozen=True):
    call_id: str
    waiting: bool


class ChildEnded(Value, frozen=True):
    call_id: str
    ending: Ending
    text: str
    """The output, or the error."""


class Fault(Value, frozen=True):
    """The engine raised an exception on another input."""

    error: str


Input = Start | TaskEnded | TaskMissing | Settle | Cancel | Tick | ChildWaiting | ChildEnded | Fault
