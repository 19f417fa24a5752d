"""Testing a vault model. The call is a task like any other, so it leaves from a hosted worker, on any node."""

import secrets
import time
from dataclasses import dataclass
from datetime import timedelta

import msgspec
from django.utils import timezone

from handrail.wire import Failure, ModelReply, Result, Value, to_json
from runs import bulk
from runs.models import Task
from runs.tasks.queue import ProbeWork, QueuedTask, Route
from runs.writer.batch import Batch
from runs.writer.commands import Command
from tenants import audit, clock, hints
from tenants.models import VaultModel
from tenants.roles import Actor, Permission

DEADLINE_SECONDS = 30


class Probed(Value, frozen=True):
    ok: bool
    text: str
    """What the model said, or why it didn't."""


def probe_model(actor: Actor, model: VaultModel) -> Probed:
    actor.require(Permission.ADMINISTER)
    task = QueuedTask(f"probe-{secrets.token_hex(12)}", Route(actor.tenant.id, "model", model.name), ProbeWork())
    audit.record(actor, "model.test", f"model:{model.id}")
    bulk.insert(Task, [task.to_row(None, bulk.timestamp(clock.now_ms()))])
    hints.send(hints.Changed(actor.tenant.id, frozenset({"tasks"})))
    row = Task.objects.filter(id=task.id)
    deadline = time.monotonic() + DEADLINE_SECONDS + 5
    try:
        while time.monotonic() < deadline:
            if result := row.values_list("result", flat=True).first():
                return msgspec.json.decode(result, type=Probed)
            bulk.give_up_connection()
            time.sleep(0.05)
        return Probed(False, "No hosted worker took the call in time. See the server's log.")
    finally:
        row.delete()


@dataclass
class RecordProbe(Command):
    tenant_id: int
    task_id: str
    result: Result

    def run(self, batch: Batch) -> None:
        if isinstance(self.result, Failure):
            probed = Probed(False, self.result.error)
        else:
            probed = Probed(True, (self.result.content or "")[:500] if isinstance(self.result, ModelReply) else "")
        Task.objects.filter(id=self.task_id, result=None).update(result=to_json(probed), holder_id=None)


def forget_abandoned() -> None:
    """Those whose node died while it waited for the result."""
    Task.objects.filter(run_id=None, inserted_at__lt=timezone.now() - timedelta(minutes=10)).delete()
