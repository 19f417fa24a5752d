from dataclasses import dataclass

from django.conf import settings

from handrail.text import clean_text
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.roles import Actor


def not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def checked_text(field: str, text: str) -> str:
    if not text.strip():
        raise Invalid.field(field, "must not be empty")
    text = clean_text(text)
    settings.LIMITS.require("result_bytes", field, text)
    return text


@dataclass
class RunCommand(Command):
    actor: Actor
    subject: Run

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id
        self.conversation = access.conversation_of(self.subject)

    def lock(self, batch: Batch) -> None:
        """From here on, what the database says about the tree holds until the commit."""
        assert self.conversation
        batch.state(self.conversation)
        batch.rows.flush()

    def require_live(self, batch: Batch) -> None:
        assert self.conversation
        id, live = self.subject.id, batch.state(self.conversation).live_run
        if live is None or live.id != id:
            batch.rows.flush()
            state = access.get_run(self.actor.tenant, id).state
            why = "has not started" if state == "queued" else "has already ended"
            raise Conflict(f"Run {id} {why}: it is {state}.", state=state)
