"""Models name a child by its conversation, and pages link to its runs."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from handrail_server.runs.models import Run


class Relative(NamedTuple):
    run_id: int
    name: str


class Children:
    """Some children of a run's conversation. An id that a model made up finds nothing."""

    def __init__(self, run: Run, child_ids: Iterable[int]) -> None:
        runs = Run.objects.order_by("-id")
        parents = runs.filter(conversation_id=run.conversation_id).order_by().values("id")
        found = runs.filter(conversation_id__in=set(child_ids), parent_run_id__in=parents)
        self._newest_first: dict[int, list[tuple[datetime, Relative]]] = {}
        for child_id, began, id, name in found.values_list("conversation_id", "inserted_at", "id", "name"):
            self._newest_first.setdefault(child_id, []).append((began, Relative(id, name)))

    def at(self, child_id: int, moment: datetime) -> Relative | None:
        """The run that was the child's latest then."""
        return next((relative for began, relative in self._newest_first.get(child_id, ()) if began <= moment), None)
