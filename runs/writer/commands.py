"""Commands are the units of work that the writer runs. Other commands are defined beside the actions that use them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from handrail_server.runs.engine.core.inputs import Input, InternalError, TaskEnded
from handrail_server.runs.models import Run
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.tenants.base.errors import Forbidden, NotFound
from handrail_server.tenants.base.pubsub import EVERY_TENANT

if TYPE_CHECKING:
    from handrail_server.runs.writer.batch import Batch


class Command(ABC):
    """Work that runs in the writer's transaction, usually on one tree.

    `run` may be called several times, until a batch commits. To refuse, it must raise a `RequestError` before it has
    changed anything.
    """

    tenant_id: int
    conversation: ConversationRef | None = None
    """The conversation that the command changes, if known in advance. The batch locks these all at once."""
    size: int = 0
    """Roughly how many bytes the command will write."""

    @abstractmethod
    def run(self, batch: "Batch") -> int | None:
        """Returns the id of the run that the command affected, if its sender needs that."""

    def fallback(self, error: Exception) -> "Command | None":
        """The command to run instead if this one can never be stored, so that no run waits for it for ever."""
        return None


@dataclass
class Deliver(Command):
    """Gives one input to a conversation."""

    conversation: ConversationRef = field()
    input: Input
    size: int = 0

    def __post_init__(self) -> None:
        self.tenant_id = self.conversation.tenant_id

    def run(self, batch: "Batch") -> None:
        batch.deliver(self.conversation, self.input)

    def fallback(self, error: Exception) -> Command | None:
        return None if isinstance(self.input, InternalError) else Deliver(self.conversation, internal_fault(error))


@dataclass
class DeliverLate(Command):
    """Delivers the result of a task that this node has no record of, because it was lost or its tool deferred it."""

    tenant_id: int
    """`EVERY_TENANT` for a shared worker. Then only the signature in the task's id proves that the result is real."""
    input: TaskEnded
    size: int = field()
    acts_for_installation: bool
    """Whether the result comes from a shared worker or from the installation's owner."""

    def run(self, batch: "Batch") -> int:
        runs = Run.objects.filter(id=self.input.task.run_id)
        found = runs.values_list("tenant_id", "conversation_id", "conversation__root_id").first()
        if found is None or self.tenant_id not in (found[0], EVERY_TENANT):
            raise NotFound(f"There is no task {self.input.task}.")
        conversation = ConversationRef(*found)
        run = batch.state(conversation).run
        call = run.call(self.input.task.subject) if run and run.id == self.input.task.run_id else None
        shared_tools = batch.config(conversation.tenant_id).installation.tools
        if call and call.name in shared_tools and not self.acts_for_installation:
            raise Forbidden(f"'{call.name}' is a shared tool, so only a shared worker's key can give its result.")
        batch.deliver(conversation, self.input)
        return self.input.task.run_id


def internal_fault(error: Exception) -> InternalError:
    """The input that fails a run because of a bug in Handrail. It names only the exception's type."""
    return InternalError(f"Handrail hit an internal error ({type(error).__name__}). The server's log has the details.")
