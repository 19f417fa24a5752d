"""Finding the schedules that are due. Every node looks, and the writer lets one of them fire."""

import time
from concurrent.futures import Future

from handrail_server.integrations.triggers.firing import FireDue
from handrail_server.integrations.triggers.models import HookDelivery, Schedule
from handrail_server.integrations.triggers.receiving import REMEMBERED_FOR
from handrail_server.runs.background import Background
from handrail_server.runs.writer.writer import Writer
from handrail_server.tenants import clock

_POLL_SECONDS = 1.0
_AT_ONCE = 200
_PRUNE_SECONDS = 600


class Scheduler(Background):
    def __init__(self, writer: Writer) -> None:
        super().__init__("scheduler", self._fire)
        self._writer = writer
        self._firing: dict[int, Future[int | None]] = {}
        self._prune_at = 0.0

    def _fire(self) -> float:
        self._firing = {id: firing for id, firing in self._firing.items() if not firing.done()}
        now = clock.now_ms()
        due = Schedule.objects.filter(next_at__lte=now, tenant__suspended_at=None).order_by("next_at")
        rows = list(due.values_list("tenant_id", "id", "next_at")[:_AT_ONCE])
        for tenant_id, id, due_at in rows:
            if due_at and id not in self._firing:
                self._firing[id] = self._writer.submit(FireDue(tenant_id, id, due_at))
        if time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + _PRUNE_SECONDS
            HookDelivery.objects.filter(inserted_at__lt=clock.to_datetime(now) - REMEMBERED_FOR).delete()
        return 0.1 if len(rows) == _AT_ONCE else _POLL_SECONDS
