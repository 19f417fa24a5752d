"""What the writer takes: something to do to one tree, under its lock."""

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
    """It may run several times, until a batch commits. To refuse, it raises before it has changed anything."""

    tenant_id: int
    conversation: ConversationRef | None = None
    """The conversation that it concerns, if that is known beforehand."""
    size: int = 0
    """About how many bytes it will write."""

    @abstractmethod
    def run(self, batch: "Batch") -> int | None:
        """Returns the id of the run that took it, for those who ask."""

    def fallback(self, error: Exception) -> "Command | None":
        """What to do if the database will never take this command, so that no run hangs on it."""
        return None


@dataclass
class Deliver(Command):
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
    """The result of a task that this node has no record of: one that was lost, or deferred."""

    tenant_id: int
    """A shared worker's is `EVERY_TENANT`. Then the signature in the task's id alone vouches for the result."""
    input: TaskEnded
    size: int = field()
    acts_for_installation: bool
    """It comes from a shared worker or an owner."""

    def run(self, batch: "Batch") -> int:
        runs = Run.objects.filter(id=self.input.task.run_id)
        found = runs.values_list("tenant_id", "conversation_id", "conversation__root_id").first()
        if found is None or self.tenant_id not in (found[0], EVERY_TENANT):
            raise NotFound(f"There is no task {self.input.task}.")
        run = batch.state(conversation := ConversationRef(*found)).run
        call = run.call(self.input.task.subject) if run and run.id == self.input.task.run_id else None
        if (
            call
            and call.name in batch.config(conversation.tenant_id).installation.tools
            and not self.acts_for_installation
        ):
            raise Forbidden(f"'{call.name}' is a shared tool, so only a shared worker's key can give its result.")
        batch.deliver(conversation, self.input)
        return self.input.task.run_id


def internal_fault(error: Exception) -> InternalError:
    return InternalError(f"Handrail hit an internal error ({type(error).__name__}). The server's log has the details.")
