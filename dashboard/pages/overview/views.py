"""A tenant's home: what needs a person, what is stuck and why, and what it has cost."""

import json
from typing import Any, NamedTuple

from django.db.models import Count, Q, TextField
from django.db.models.functions import Cast, Left

from handrail_server.agents import actions
from handrail_server.dashboard.pages.base.responses import Page
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.charts import Column, bar_chart
from handrail_server.dashboard.pages.components.costs import UsageTotals, budget_gauge
from handrail_server.dashboard.pages.inbox.presenters.asks import is_listed_approver, with_gists
from handrail_server.dashboard.pages.runs.presenters.forks import read_retries
from handrail_server.dashboard.pages.runs.presenters.state_tabs import MAX_COUNTED, StateTabs, capped_count
from handrail_server.dashboard.templatetags.pages import brief
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access, activity
from handrail_server.runs.queries import usage as usage_queries
from handrail_server.runs.queries.status import statuses_of
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault import vault_models
from handrail_server.workers.presence import Presence, presence

_LISTED = 5
_FRAGMENTS = tuple(f"overview/{name}.html" for name in ("board", "asks", "blocked", "failed", "hours"))


class Step(NamedTuple):
    title: str
    advice: str
    label: str
    url: str
    is_done: bool
    barred: str


def overview(visit: Visit) -> Page:
    present, runs = presence(visit.actor), access.list_runs(visit.tenant)
    tabs = StateTabs([runs], visit.tenant.id)
    counts = tabs.counts()
    today = usage_queries.today()
    month = UsageTotals.of(usage_queries.read_usage(visit.actor, today.replace(day=1), today))
    failures = activity.recent_failures(visit.tenant)
    retries = read_retries(visit, failures[:_LISTED])
    context = {
        **_waiting(visit),
        "counts": {tab: capped_count(count, MAX_COUNTED) for tab, count in counts.items() if count},
        "blocked": _blocked(visit, tabs.newest("blocked", 0, _LISTED)) if counts["blocked"] else [],
        "failed_count": capped_count(len(failures), activity.MAX_FAILURES),
        "failed": [(run, retries.get(run.id)) for run in _light(failures[:_LISTED])],
        "today": today,
        "month": month,
        "gauge": budget_gauge(month.cost, present.config.monthly_budget),
        "presence": present,
        **(_last_day(visit) if counts[""] else _checklist(visit, present)),
    }
    return Page("overview/page.html", "Overview", "overview", context, _FRAGMENTS, every_tree=True)


def _waiting(visit: Visit) -> dict[str, Any]:
    """The open asks that this member can decide. Someone who can decide none is shown all, as those of others."""
    asks = access.list_asks(visit.tenant, "open").select_related(None).annotate(named=Cast("approvers", TextField()))
    decides = visit.actor.may(Permission.OPERATE)
    shown, count, others = Q(id=0), 0, 0
    for kind, named, size in asks.order_by().values_list("kind", "named").annotate(size=Count("id")):
        if decides and not _is_for(visit.actor, kind, json.loads(named)):
            others += size
        else:
            shown, count = shown | Q(kind=kind, named=named), count + size
    light = asks.select_related("run").only("kind", "tool", "inserted_at", "run__name")
    return {
        "asks": with_gists((light.filter(shown) if others else light)[:_LISTED]),
        "asks_title": "Waiting on you" if decides else "Waiting on others",
        "ask_count": count,
        "asks_of_others": others,
    }


def _is_for(actor: Actor, kind: str, approvers: list[list[str]]) -> bool:
    if kind == "limit":
        return actor.may(Permission.ADMINISTER)
    return is_listed_approver(approvers, actor)


def _blocked(visit: Visit, ids: list[int]) -> list[tuple[Run, str]]:
    runs = _light(ids)
    seen = statuses_of(visit.tenant.id, runs)
    return [(run, cause) for run in runs if (cause := seen[run.id].blocked_on)]


def _light(ids: list[int]) -> list[Run]:
    """The ids are the tenant's."""
    runs = Run.objects.filter(id__in=ids).only("name", "state", "root_run_id", "updated_at", "ended_at")
    return sorted(runs.annotate(gist=Left("error", 200)), key=lambda run: ids.index(run.id))


def _last_day(visit: Visit) -> dict[str, Any]:
    rows, columns = [], []
    for hour in activity.last_hours(visit.tenant):
        label = f"{hour.start:%H:%M}"
        started, failed = (capped_count(count, activity.MAX_RUNS_PER_HOUR) for count in (hour.started, hour.failed))
        url = visit.url("runs", children=1, before=hour.last_run_id + 1) if hour.started else ""
        amount, part = (min(count, activity.MAX_RUNS_PER_HOUR) for count in (hour.started, hour.failed))
        title = f"{label} UTC: {started} started, {failed} failed"
        columns.append(Column(label, title, amount, part, url, is_marked=hour.started > amount))
        rows += [(label, url, started, failed)] if hour.started else []
    return {
        "chart": bar_chart(columns, brief, least=4),
        "hours": rows[::-1],
        "uncounted": f"{activity.MAX_RUNS_PER_HOUR:,}" if any(column.is_marked for column in columns) else "",
    }


def _checklist(visit: Visit, present: Presence) -> dict[str, Any]:
    def step(title: str, advice: str, label: str, route: str, is_done: bool, needed: Permission) -> Step:
        barred = "" if visit.actor.may(needed) else visit.actor.why_not(needed)
        return Step(title, advice, label, visit.url(route), is_done, barred)

    has_model = vault_models.list_models(visit.tenant).exists() or present.llm_available
    has_agent = actions.list_agents(visit.tenant).exists()
    models = "A provider's key, a local server, or a script that needs neither."
    agents, runs = "A name, a prompt and a model.", "Send the agent a message, and follow its work live."
    steps = [
        step("A model", models, "Add a model", "model-new", has_model, Permission.ADMINISTER),
        step("An agent", agents, "Create an agent", "agent-new", has_agent, Permission.ADMINISTER),
        step("A first run", runs, "Start a run", "run-new", False, Permission.SEND),
    ]
    return {"steps": steps, "next": next(each for each in steps if not each.is_done)}
