"""Starting a schedule's run. The run and the schedule's next time are one commit, so a due time starts one run."""

from dataclasses import dataclass, replace

from django.db.models import QuerySet

from handrail_server.integrations.triggers import cron
from handrail_server.integrations.triggers.models import Schedule
from handrail_server.runs.engine.effects import Audit
from handrail_server.runs.messaging import NewMessage, Send
from handrail_server.runs.models import Run, Task
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command, fault
from handrail_server.tenants.clock import to_datetime
from handrail_server.tenants.models import Role
from handrail_server.tenants.refusals import Conflict, NotFound, Refusal
from handrail_server.tenants.roles import Actor


@dataclass
class FireDue(Command):
    tenant_id: int
    schedule_id: int
    due_at: int
    failure: str | None = None
    """Why its run could not be stored. The schedule then shows that, and moves on to its next time."""

    def run(self, batch: Batch) -> None:
        # Another node may have it in hand, or have moved it on.
        row = Schedule.objects.filter(id=self.schedule_id, next_at=self.due_at)
        if (schedule := _locked(row, skip=True)) is None or schedule.tenant.suspended_at:
            return
        now = to_datetime(batch.now)
        try:
            if self.failure:
                raise Conflict(self.failure)
            outcome = {"last_run_id": _start(batch, schedule), "last_fired_at": now, "last_error": None}
        except Refusal as refusal:
            outcome = {"last_error": refusal.message}
        # From now and not from the due time, so that a day of downtime is made up for by one run.
        next_at = cron.next_due(schedule.cron, schedule.timezone, max(batch.now, self.due_at))
        row.update(next_at=next_at, last_tried_at=now, **outcome)

    def instead(self, error: Exception) -> Command | None:
        return None if self.failure else replace(self, failure=fault(error).error)


@dataclass
class FireNow(Command):
    tenant_id: int
    schedule_id: int
    by: str

    def run(self, batch: Batch) -> int:
        row = Schedule.objects.filter(id=self.schedule_id)
        if (schedule := _locked(row, skip=False)) is None:
            raise NotFound("The schedule has been deleted.")
        run_id = _start(batch, schedule)
        row.update(last_run_id=run_id, last_tried_at=to_datetime(batch.now), last_error=None)
        details = {"name": schedule.name, "run_id": run_id}
        batch.rows.audit(self.tenant_id, Audit(self.by, "schedule.fire", f"schedule:{schedule.id}", details))
        return run_id


def _locked(row: QuerySet[Schedule], *, skip: bool) -> Schedule | None:
    return row.select_related("tenant").select_for_update(skip_locked=skip, of=["self"]).first()


def _start(batch: Batch, schedule: Schedule) -> int:
    if _is_still_waiting(batch, schedule):
        raise Conflict(f"Skipped, because run {schedule.last_run_id} of this schedule is still waiting its turn.")
    message = NewMessage(content=schedule.message, conversation_key=schedule.conversation_key, if_busy="queue")
    actor = Actor(schedule.tenant, Role.CLIENT, f"schedule:{schedule.name}")
    return Send(actor, schedule.agent_id, message, None, "schedule", 0).run(batch)


def _is_still_waiting(batch: Batch, schedule: Schedule) -> bool:
    """Behind another run of its conversation or, if it has one to itself, for a worker or a budget."""
    batch.rows.flush()
    last = Run.objects.filter(id=schedule.last_run_id or 0, ended_at=None)
    if schedule.conversation_key:
        return last.filter(state="queued").exists()
    untaken = Task.objects.filter(tenant_id=schedule.tenant_id, holder_id=None)
    return untaken.filter(root_id__in=last.values("conversation_id")).exists()
