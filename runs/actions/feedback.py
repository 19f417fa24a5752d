"""Giving and withdrawing feedback on a run: a thumb, and optionally a comment."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from handrail.text import clean_text
from handrail_server.runs.actions.base import RunCommand
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.models import Feedback
from handrail_server.runs.queries import access
from handrail_server.runs.queries.feedback import Thumb, giver_of, own_feedback
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base.errors import Conflict, NotFound
from handrail_server.tenants.base.idempotency import IdempotencyKey
from handrail_server.tenants.base.schemas import StrictSchema
from handrail_server.tenants.roles import Actor, Permission

MAX_COMMENT_CHARS = 4000


class NewFeedback(StrictSchema):
    thumb: Thumb
    comment: Annotated[str, Field(max_length=MAX_COMMENT_CHARS)] | None = None


def give_feedback(
    actor: Actor, run_id: int, new: NewFeedback, idempotency_key: IdempotencyKey | None = None
) -> Feedback:
    """Replaces what the same giver said about this run before, including the comment."""
    actor.require(Permission.SEND)
    run = access.get_run(actor.tenant, run_id)
    commit(_SetFeedback(actor, run, new), idempotency_key)
    if stored := own_feedback(actor, run).first():
        return stored
    raise NotFound("The feedback, or its run, has been deleted.")


def withdraw_feedback(actor: Actor, run_id: int) -> None:
    """Deletes the actor's own feedback on the run, if there is any."""
    actor.require(Permission.SEND)
    commit(_SetFeedback(actor, access.get_run(actor.tenant, run_id), None))


@dataclass
class _SetFeedback(RunCommand):
    """Holds the tree's lock, so that no comment can be stored after its run was deleted or its user erased."""

    new: NewFeedback | None

    def run(self, batch: Batch) -> int:
        self.lock(batch)
        run = access.get_run(self.actor.tenant, self.subject.id)
        own = own_feedback(self.actor, run)
        old = own.values_list("thumb", "comment").first()
        new = (self.new.thumb, clean_text(self.new.comment or "").strip() or None) if self.new else None
        if new == old:
            return run.id
        if new is None:
            own.delete()
        elif run.state == "queued":  # Its version is not known until it starts.
            raise Conflict(f"Run {run.id} has not started, so there is nothing to give feedback on.", state=run.state)
        else:
            said = {"thumb": new[0], "comment": new[1], "given_by": self.actor.name}
            about = {"tenant_id": run.tenant_id, "agent_id": run.agent_id, "agent_version": run.agent_version}
            Feedback.objects.update_or_create(run=run, giver=giver_of(self.actor), defaults=said | about)
        # The comment stays out of the audit log, which outlasts the run.
        details = {"thumb": new[0] if new else None}
        entry = WriteAudit(self.actor.name, "run.feedback", f"run:{run.id}", details, run.id, run.user)
        batch.rows.audit(self.tenant_id, entry)
        batch.rows.touch(self.tenant_id, run.root_run_id)
        return run.id
