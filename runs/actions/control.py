"""Controlling a live run: cancelling it, steering it with a message, and delivering a deferred tool result."""

from collections.abc import Sequence
from dataclasses import dataclass

from handrail.wire import Failure, FileRef, ToolReply, to_json
from handrail_server.runs.actions.base import RunCommand, checked_text
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.inputs import CancelRun, DeliverMessage, TaskEnded
from handrail_server.runs.files.actions import attachments
from handrail_server.runs.queries import access
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import DeliverLate
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base.errors import Conflict, NotFound
from handrail_server.tenants.base.idempotency import IdempotencyKey
from handrail_server.tenants.roles import Actor, Permission


def deliver_result(
    actor: Actor, key: str, result: ToolReply | Failure, idempotency_key: IdempotencyKey | None = None
) -> int:
    """Delivers the result of a call that its tool deferred. `key` is the idempotency key that the tool was given."""
    if not actor.may(Permission.SERVE):
        actor.require(Permission.OPERATE)
    task = TaskId.parse(f"{key}-0")
    if task is None or task.is_model_call:
        raise NotFound("There is no call with that key.")
    try:
        return commit(
            DeliverLate(actor.tenant.id, TaskEnded(task, result), len(to_json(result)), actor.acts_for_installation),
            idempotency_key,
        )
    except NotFound:
        raise NotFound("There is no call with that key.") from None


def cancel_run(
    actor: Actor,
    run_id: int,
    force: bool = False,
    idempotency_key: IdempotencyKey | None = None,
    *,
    interrupt: bool = False,
) -> int:
    """Cancels a live or queued run. It first waits for the calls that workers already have.

    With `interrupt` it waits only for tool calls, and with `force` it waits for nothing.
    """
    actor.require(Permission.OPERATE)
    return commit(_Cancel(actor, access.get_run(actor.tenant, run_id), force, interrupt), idempotency_key)


def steer_run(
    actor: Actor, run_id: int, message: str, idempotency_key: IdempotencyKey | None = None, files: Sequence[str] = ()
) -> int:
    """Makes a live run read a message before its next step.

    Anyone who may send messages may steer a root run, because a message with `if_busy: steer` does the same. A message
    can't reach a child run, so steering a child needs the permission to operate.
    """
    actor.require(Permission.SEND)
    run = access.get_run(actor.tenant, run_id)
    if run.parent_run_id is not None:
        actor.require(Permission.OPERATE)
    return commit(
        _Steer(actor, run, checked_text("message", message, may_be_blank=bool(files)), files), idempotency_key
    )


def steer_in_batch(
    batch: Batch,
    actor: Actor,
    conversation: ConversationRef,
    run_id: int,
    text: str,
    files: tuple[FileRef, ...],
    message_ids: tuple[str, ...] | None = None,
) -> None:
    """The part of steering that runs on the writer. The caller has checked that the run is live."""
    live = batch.state(conversation).live_run
    if live and live.cancelled_by is not None:
        raise Conflict(f"Run {run_id} is being cancelled, and will take no further step.", state="cancelling")
    batch.deliver(conversation, DeliverMessage(text, actor.name, files, message_ids=message_ids))
    batch.rows.add_requesters(run_id, actor.people)
    user = live.origin.user if live else None
    batch.rows.audit(actor.tenant.id, WriteAudit(actor.name, "run.steer", f"run:{run_id}", {}, run_id, user))


@dataclass
class _Steer(RunCommand):
    message: str
    files: Sequence[str]

    def run(self, batch: Batch) -> int:
        assert self.conversation
        self.require_live(batch)
        files = attachments(self.tenant_id, self.files)
        steer_in_batch(batch, self.actor, self.conversation, self.subject.id, self.message, files)
        return self.subject.id


@dataclass
class _Cancel(RunCommand):
    force: bool
    interrupt: bool

    def run(self, batch: Batch) -> int:
        assert self.conversation
        if (id := self.subject.id) not in batch.state(self.conversation).queue:
            self.require_live(batch)
        batch.deliver(self.conversation, CancelRun(id, self.actor.name, self.force, self.interrupt))
        details = {"force": self.force} | ({"interrupt": True} if self.interrupt else {})
        batch.rows.audit(
            self.tenant_id, WriteAudit(self.actor.name, "run.cancel", f"run:{id}", details, id, self.subject.user)
        )
        return id
