"""Starts the runs of schedules that are due.

Every node polls for due schedules. The new run and the schedule's next due time are stored in one transaction, so each
due time starts one run, however many nodes see it.
"""

from concurrent.futures import Future
from dataclasses import dataclass, replace

from django.db.models import QuerySet

from handrail_server.integrations.triggers import cron
from handrail_server.integrations.triggers.models import Schedule
from handrail_server.runs.actions.messages import NewMessage, SendMessage
from handrail_server.runs.background import BackgroundThread
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.models import Run, Task
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command, internal_fault
from handrail_server.runs.writer.writer import Writer
from handrail_server.tenants.base import clock
from handrail_server.tenants.base.errors import Conflict, NotFound, RequestError
from handrail_server.tenants.models import Role
from handrail_server.tenants.roles import Actor

_POLL_SECONDS = 1.0
_BATCH_SIZE = 200


class Scheduler(BackgroundThread):
    """A node's background thread."""

    def __init__(self, writer: Writer) -> None:
        super().__init__("scheduler", self._step)
        self._writer = writer
        self._firing: dict[int, Future[int | None]] = {}

    def _step(self) -> float:
        self._firing = {id: firing for id, firing in self._firing.items() if not firing.done()}
        now = clock.now_ms()
        due = Schedule.objects.filter(next_at__lte=now, tenant__suspended_at=None).order_by("next_at")
        rows = list(due.values_list("tenant_id", "id", "next_at")[:_BATCH_SIZE])
        for tenant_id, id, due_at in rows:
            if due_at and id not in self._firing:
                self._firing[id] = self._writer.submit(FireDue(tenant_id, id, due_at))
        return 0.1 if len(rows) == _BATCH_SIZE else _POLL_SECONDS


@dataclass
class FireDue(Command):
    """Starts the run for one due time, and moves the schedule to its next one."""

    tenant_id: int
    schedule_id: int
    due_at: int
    failure: str | None = None
    """Why a first attempt could not store the run. The schedule then records this error instead of starting a run."""

    def run(self, batch: Batch) -> None:
        # Another node may be firing this due time right now, or may already have fired it.
        row = Schedule.objects.filter(id=self.schedule_id, next_at=self.due_at)
        if (schedule := _lock_schedule(row, skip_locked=True)) is None or schedule.tenant.suspended_at:
            return
        now = clock.to_datetime(batch.now)
        try:
            if self.failure:
                raise Conflict(self.failure)
            outcome = {"last_run_id": _start_run(batch, schedule), "last_fired_at": now, "last_error": None}
        except RequestError as error:
            outcome = {"last_error": error.message}
        # Count from now and not from the due time, so that a day of downtime causes one late run and not many.
        next_at = cron.next_due(schedule.cron, schedule.timezone, max(batch.now, self.due_at))
        row.update(next_at=next_at, last_tried_at=now, **outcome)

    def fallback(self, error: Exception) -> Command | None:
        return None if self.failure else replace(self, failure=internal_fault(error).error)


@dataclass
class FireNow(Command):
    """Starts a schedule's run at a person's request."""

    tenant_id: int
    schedule_id: int
    by: Actor

    def run(self, batch: Batch) -> int:
        row = Schedule.objects.filter(id=self.schedule_id)
        if (schedule := _lock_schedule(row, skip_locked=False)) is None:
            raise NotFound("The schedule has been deleted.")
        run_id = _start_run(batch, schedule, self.by.people)
        row.update(last_run_id=run_id, last_tried_at=clock.to_datetime(batch.now), last_error=None)
        details = {"name": schedule.name, "run_id": run_id}
        entry = WriteAudit(self.by.name, "schedule.fire", f"schedule:{schedule.id}", details, run_id)
        batch.rows.audit(self.tenant_id, entry)
        return run_id


def _lock_schedule(row: QuerySet[Schedule], *, skip_locked: bool) -> Schedule | None:
    return row.select_related("tenant").select_for_update(skip_locked=skip_locked, of=["self"]).first()


def _start_run(batch: Batch, schedule: Schedule, fired_by: tuple[str, ...] = ()) -> int:
    if _is_still_waiting(batch, schedule):
        raise Conflict(f"Skipped, because run {schedule.last_run_id} of this schedule is still waiting its turn.")
    message = NewMessage(content=schedule.message, conversation_key=schedule.conversation_key, if_busy="queue")
    people = tuple(sorted({*schedule.authors, *fired_by}))
    actor = Actor(schedule.tenant, Role.CLIENT, f"schedule:{schedule.name}", stands_for=people)
    return SendMessage(actor, schedule.agent_id, message, None, "schedule", 0).run(batch)


def _is_still_waiting(batch: Batch, schedule: Schedule) -> bool:
    """Whether the schedule's previous run is still waiting, in which case another would only pile up behind it.

    In a shared conversation, that means queued behind another run. Otherwise it means waiting for a worker or for
    budget.
    """
    batch.rows.flush()
    last = Run.objects.filter(id=schedule.last_run_id or 0, ended_at=None)
    if schedule.conversation_key:
        return last.filter(state="queued").exists()
    unclaimed = Task.objects.filter(tenant_id=schedule.tenant_id, holder_id=None)
    return unclaimed.filter(root_id__in=last.values("conversation_id")).exists()
