"""Counting and listing the runs under each tab, at a cost that doesn't grow with the number of runs."""

from dataclasses import dataclass

from django.db.models import QuerySet

from runs.engine.state import STATUS_OF_STATE
from runs.models import Run
from runs.outlook import blocked_tasks

MOST_COUNTED = 1000


def _having(status: str) -> tuple[str, ...]:
    return tuple(state for state, coarse in STATUS_OF_STATE.items() if coarse == status)


STATES = {
    "queued": _having("pending"),
    "running": _having("running"),
    "waiting": _having("waiting"),
    "blocked": ("running",),
    "failed": ("failed",),
    "completed": _having("completed"),
    "cancelled": ("cancelled",),
}


@dataclass
class Tabs:
    found: QuerySet[Run]
    tenant_id: int

    def __post_init__(self) -> None:
        self._blocked = blocked_tasks(self.tenant_id).values("run_id")

    def counts(self) -> dict[str, int]:
        """Counting stops once it has passed MOST_COUNTED. The empty name is the tab of all."""
        counts = {
            tab: self._under(tab).filter(state__in=states).order_by().values("id")[: MOST_COUNTED + 1].count()
            for tab, states in STATES.items()
        }
        return {"": sum(counts.values()), **counts}

    def newest(self, tab: str, before: int, count: int) -> list[int]:
        ids = self._under(tab).values_list("id", flat=True)
        if before:
            ids = ids.filter(id__lt=before)
        # The index holds each state in order. Asked for several at once, a database sorts or scans them all.
        parts = [ids.filter(state=state) for state in STATES[tab]] if tab else [ids]
        return sorted((id for part in parts for id in part[:count]), reverse=True)[:count]

    def _under(self, tab: str) -> QuerySet[Run]:
        if tab == "blocked":
            return self.found.filter(id__in=self._blocked)
        return self.found.exclude(state="running", id__in=self._blocked) if tab == "running" else self.found
