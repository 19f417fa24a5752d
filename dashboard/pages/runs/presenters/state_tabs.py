"""Counts and lists the runs under each tab of the run list, at a cost that doesn't grow with the number of runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from django.db.models import QuerySet

from handrail_server.runs.engine.core.state import STATUS_OF_STATE
from handrail_server.runs.models import Run
from handrail_server.runs.queries.status import blocked_tasks

MAX_COUNTED = 1000


def capped_count(count: int, maximum: int) -> str:
    return f"{maximum:,}+" if count > maximum else f"{count:,}"


def _states_with(status: str) -> tuple[str, ...]:
    return tuple(state for state, its_status in STATUS_OF_STATE.items() if its_status == status)


STATES_BY_TAB = {
    "queued": _states_with("pending"),
    "running": _states_with("running"),
    "waiting": _states_with("waiting"),
    "blocked": ("running",),
    "failed": ("failed",),
    "completed": _states_with("completed"),
    "cancelled": ("cancelled",),
}
"""No run is stored as blocked. A blocked run is a running one with a task that nothing can take."""


@dataclass
class StateTabs:
    parts: Sequence[QuerySet[Run]]
    """The runs to consider, split into querysets that can each be read from one index."""
    tenant_id: int

    def __post_init__(self) -> None:
        self._blocked = blocked_tasks(self.tenant_id).values("run_id")

    def counts(self) -> dict[str, int]:
        """Counting stops after `MAX_COUNTED`. The key "" is the tab All."""
        counts = {
            tab: sum(
                part.filter(state__in=states).order_by().values("id")[: MAX_COUNTED + 1].count()
                for part in self._parts_for(tab)
            )
            for tab, states in STATES_BY_TAB.items()
        }
        return {"": sum(counts.values()), **counts}

    def newest(self, tab: str, before: int, count: int) -> list[int]:
        """The ids of the tab's newest `count` runs. With `before`, only of those that are older than that run."""
        parts = [part.filter(id__lt=before) if before else part for part in self._parts_for(tab)]
        # One query per state, which the index has in order. A query for several would sort or scan all their runs.
        parts = (
            [part.filter(state=state) for part in parts for state in STATES_BY_TAB[tab]]
            if tab
            else [reduce(or_, parts)]
        )
        return sorted((id for part in parts for id in part.values_list("id", flat=True)[:count]), reverse=True)[:count]

    def _parts_for(self, tab: str) -> Sequence[QuerySet[Run]]:
        if tab == "blocked":
            return [part.filter(id__in=self._blocked) for part in self.parts]
        if tab == "running":
            return [part.exclude(state="running", id__in=self._blocked) for part in self.parts]
        return self.parts
