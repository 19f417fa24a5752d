"""The list of runs."""

from dataclasses import dataclass

from django.db.models import Count, Q
from django.db.models.functions import Left

from agents import actions
from dashboard.views.page import Page
from dashboard.views.shown.next_step import next_step
from dashboard.views.visit import Visit
from runs import access
from runs.engine.state import STATUS_OF_STATE
from runs.models import Run
from runs.outlook import Outlook, blocked_tasks, outlooks

_PER_PAGE = 50


@dataclass(frozen=True)
class Row:
    run: Run
    outlook: Outlook
    below: int
    failed_below: int

    @property
    def waits_below(self) -> bool:
        ask = self.outlook.waiting_for
        return ask is not None and ask.run_id != self.run.id

    @property
    def tokens(self) -> int:
        return self.run.input_tokens + self.run.output_tokens


def runs(visit: Visit) -> Page:
    text, agent_id = visit.query.get("q", ""), visit.number("agent") or None
    found = access.list_runs(
        visit.tenant, agent_id=agent_id, root=None if visit.query.get("children") else True, text=text
    )
    tabs = _tabs(visit)
    tab = visit.query.get("state", "") if visit.query.get("state") in tabs else ""
    counts = found.aggregate(**{f"of_{name}": Count("id", filter=test) for name, test in tabs.items()})
    if before := visit.number("before"):
        found = found.filter(id__lt=before)
    light = found.filter(tabs[tab]).defer("user_message", "context", "metadata", "output", "error")
    shown: list[Run] = list(light.annotate(task=Left("user_message", 200))[: _PER_PAGE + 1])
    filtered = bool(text or agent_id or tab or before)
    context = {
        "tabs": [(name, name.capitalize() or "All", counts[f"of_{name}"]) for name in tabs],
        "tab": tab,
        "rows": _rows(visit, shown[:_PER_PAGE]),
        "older": shown[_PER_PAGE - 1].id if len(shown) > _PER_PAGE else None,
        "agents": actions.list_agents(visit.tenant).values_list("id", "name"),
        "agent_id": agent_id,
        "next_step": None if shown or filtered else next_step(visit),
    }
    return Page("runs/page.html", "Runs", "runs", context, ("runs/tabs.html", "runs/list.html"), every_tree=True)


def _tabs(visit: Visit) -> dict[str, Q]:
    def having(status: str) -> Q:
        return Q(state__in=[state for state, coarse in STATUS_OF_STATE.items() if coarse == status])

    blocked = Q(state="running", id__in=blocked_tasks(visit.tenant.id).values("run_id"))
    return {
        "": Q(),
        "queued": having("pending"),
        "running": having("running") & ~blocked,
        "waiting": having("waiting"),
        "blocked": blocked,
        "failed": Q(state="failed"),
        "completed": having("completed"),
        "cancelled": Q(state="cancelled"),
    }


def _rows(visit: Visit, runs: list[Run]) -> list[Row]:
    children = access.list_runs(visit.tenant, root=False).filter(root_run_id__in=[run.id for run in runs])
    trees = (
        children.order_by()
        .values_list("root_run_id")
        .annotate(Count("id"), failed=Count("id", filter=Q(state="failed")))
    )
    below = {id: (count, failed) for id, count, failed in trees}
    seen = outlooks(visit.tenant.id, runs)
    return [Row(run, seen[run.id], *below.get(run.id, (0, 0))) for run in runs]
