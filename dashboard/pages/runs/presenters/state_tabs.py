"""Counting and listing the runs under each tab, at a cost that doesn't grow with the number of runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from django.db.models import QuerySet

from handrail_server.runs.engine.core.state import STATUS_OF_STATE
from handrail_server.runs.models import Run
from handrail_server.runs.queries.status import blocked_tasks

MAX_COUNTED = 1000


def capped_count(count: int, most: int) -> str:
    return f"{most:,}+" if count > most else f"{count:,}"


def _having(status: str) -> tuple[str, ...]:
    return tuple(state for state, coarse in STATUS_OF_STATE.items() if coarse == status)


STATES_BY_TAB = {
    "queued": _having("pending"),
    "running": _having("running"),
    "waiting": _having("waiting"),
    "blocked": ("running",),
    "failed": ("failed",),
    "completed": _having("completed"),
    "cancelled": ("cancelled",),
}


@dataclass
class StateTabs:
    parts: Sequence[QuerySet[Run]]
    """The runs, in as many parts as it takes for each to lie in one index."""
    tenant_id: int

    def __post_init__(self) -> None:
        self._blocked = blocked_tasks(self.tenant_id).values("run_id")

    def counts(self) -> dict[str, int]:
        """Counting stops once it has passed MOST_COUNTED. The empty name is the tab of all."""
        counts = {
            tab: sum(
                part.filter(state__in=states).order_by().values("id")[: MAX_COUNTED + 1].count()
                for part in self._under(tab)
            )
            for tab, states in STATES_BY_TAB.items()
        }
        return {"": sum(counts.values()), **counts}

    def newest(self, tab: str, before: int, count: int) -> list[int]:
        parts = [part.filter(id__lt=before) if before else part for part in self._under(tab)]
        # The index holds each state in order. Asked for several at once, a database sorts or scans them all.
        parts = (
            [part.filter(state=state) for part in parts for state in STATES_BY_TAB[tab]]
            if tab
            else [reduce(or_, parts)]
        )
        return sorted((id for part in parts for id in part.values_list("id", flat=True)[:count]), reverse=True)[:count]

    def _under(self, tab: str) -> Sequence[QuerySet[Run]]:
        if tab == "blocked":
            return [part.filter(id__in=self._blocked) for part in self.parts]
        if tab == "running":
            return [part.exclude(state="running", id__in=self._blocked) for part in self.parts]
        return self.parts
