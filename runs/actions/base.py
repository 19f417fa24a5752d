"""What the actions share: checks of their text, the start of a run, and the base class of commands about one run."""

from dataclasses import dataclass

from django.conf import settings

from handrail.text import clean_text
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.engine.core.inputs import StartRun
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.roles import Actor


def not_blank(text: str) -> str:
    """A pydantic validator."""
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def checked_text(field: str, text: str, *, may_be_blank: bool = False) -> str:
    """Returns the text as it can be stored. Raises an error about `field` if the text is blank or too long."""
    if not text.strip() and not may_be_blank:
        raise Invalid.field(field, "must not be empty")
    text = clean_text(text)
    settings.LIMITS.require("result_bytes", field, text)
    return text


def start_run(
    batch: Batch, actor: Actor, agent_id: int, conversation: ConversationRef | None, start: StartRun
) -> ConversationRef:
    """Starts or queues the run in the conversation, or in a new one. Returns that conversation."""
    tenant_id = actor.tenant.id
    if conversation:
        if previous := batch.state(conversation).run:  # A page that shows the conversation listens for that run.
            batch.rows.touch(tenant_id, previous.origin.root_run_id)
        batch.deliver(conversation, start)
    else:
        conversation = batch.open_conversation(tenant_id, agent_id, start)
    if actor.acts_for_installation:  # A tenant's own runs are too many for its audit log.
        entry = WriteAudit(actor.name, "run.start", f"run:{start.run_id}", {}, start.run_id, start.user)
        batch.rows.audit(tenant_id, entry)
    return conversation


@dataclass
class RunCommand(Command):
    """A command that `actor` gives about the run `subject`."""

    actor: Actor
    subject: Run

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id
        self.conversation = access.conversation_of(self.subject)

    def lock(self, batch: Batch) -> None:
        """Locks the tree and flushes the batch, so that the tree's rows are current and stay so until the commit."""
        assert self.conversation
        batch.state(self.conversation)
        batch.rows.flush()

    def require_live(self, batch: Batch) -> None:
        """Raises Conflict if the run is still queued, or has ended."""
        assert self.conversation
        id, live = self.subject.id, batch.state(self.conversation).live_run
        if live is None or live.id != id:
            batch.rows.flush()
            state = access.get_run(self.actor.tenant, id).state
            why = "has not started" if state == "queued" else "has already ended"
            raise Conflict(f"Run {id} {why}: it is {state}.", state=state)
