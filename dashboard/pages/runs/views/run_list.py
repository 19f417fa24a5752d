"""The list of runs, and cancelling or retrying several at once."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from typing import Any

from django.db.models import Count, Q, QuerySet, Sum
from django.db.models.functions import Left

from handrail_server.agents import actions
from handrail_server.dashboard.pages.base.bulk_actions import RowResult, apply_to_ticked_rows
from handrail_server.dashboard.pages.base.forms.drafts import Form
from handrail_server.dashboard.pages.base.forms.parsing import read_day
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.runs.presenters.forks import Fork, read_retries
from handrail_server.dashboard.pages.runs.presenters.state_tabs import (
    MAX_COUNTED,
    STATES_BY_TAB,
    StateTabs,
    capped_count,
)
from handrail_server.dashboard.pages.runs.views.forking import retry_unless_already_retried
from handrail_server.runs.actions import control
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access, activity
from handrail_server.runs.queries.status import RunStatus, statuses_of
from handrail_server.tenants.base.idempotency import make_idempotency_key
from handrail_server.tenants.base.money import column_formatter, format_dollars

_PER_PAGE = 50
_SEARCHED = 2000
"""How many of the newest runs a search by text or model reads, unless it is asked to read all. No index helps it."""

_REMOVABLE = {"since": "Started from", "until": "Started through", "model": "Model"}
_COLUMNS = ("name", "model", "state", "parent_run_id", "root_run_id", "inserted_at")
_FIGURES = ("input_tokens", "output_tokens", "cost", "unpriced_calls")


@dataclass(frozen=True)
class Row:
    run: Run
    outlook: RunStatus
    below: int
    failed_below: int
    totals: dict[str, int]
    """Each of _FIGURES. A root's are those of its whole tree."""
    retry: Fork | None
    money: Callable[[int], str] = format_dollars

    @property
    def tokens(self) -> int:
        return self.totals["input_tokens"] + self.totals["output_tokens"]

    @property
    def cost(self) -> str:
        if not self.totals["unpriced_calls"]:
            return self.money(self.totals["cost"])
        return f"{self.money(self.totals['cost'])}+" if self.totals["cost"] else "Unpriced"

    @property
    def waits_below(self) -> bool:
        ask = self.outlook.waiting_for
        return ask is not None and ask.run_id != self.run.id


def run_list(visit: Visit) -> Page:
    text, agent_id, before = visit.query.get("q", "").strip(), visit.number("agent") or None, visit.number("before")
    tab = state if (state := visit.query.get("state", "")) in STATES_BY_TAB else ""
    searches_all = bool(visit.query.get("all"))
    root = None if visit.query.get("children") else True
    model, within = visit.query.get("model", ""), _within_days(visit)
    found = access.list_runs(visit.tenant, agent_id=agent_id, root=root, text=text).filter(within)
    found = found.filter(model=model) if model else found
    searchable = access.list_runs(visit.tenant, agent_id=agent_id).filter(within)
    unread = _newest_unsearched(searchable) if (text or model) and not searches_all else None
    removable = [
        (name, label, value, visit.here(**{name: None}, before=None, all=None))
        for name, label in _REMOVABLE.items()
        if (value := visit.query.get(name))
    ]
    found = found.filter(id__gt=unread) if unread else found
    # An agent's roots and its children are in an index each, so that a run's change of state writes to only one.
    by_kind = [found.filter(parent_run_id__isnull=is_root) for is_root in (True, False)]
    tabs = StateTabs(by_kind if agent_id and not root else [found], visit.tenant.id)
    counts = tabs.counts()
    # Where nothing matches, a search for the newest would read every run.
    ids = tabs.newest(tab, before, _PER_PAGE + 1) if counts[tab] else []
    context = {
        "tabs": [
            (name, name.capitalize() or "All", capped_count(count, MAX_COUNTED)) for name, count in counts.items()
        ],
        "tab": tab,
        "rows": _rows(visit, ids[:_PER_PAGE]),
        "older": ids[_PER_PAGE - 1] if len(ids) > _PER_PAGE else None,
        "searched": f"{_SEARCHED:,}" if unread else "",
        "searches_all": searches_all,
        "agents": actions.list_agents(visit.tenant).values_list("id", "name"),
        "agent_id": agent_id,
        "removable": removable,
        "cancel_url": visit.beside("runs-cancel"),
        "retry_url": visit.beside("runs-retry"),
        "once": secrets.token_hex(8),
        "next_step": None if ids or text or agent_id or tab or before or removable else next_step(visit),
    }
    if searches_all:  # Too slow to repeat at every change, so its socket leaves out the search, and sends no rows.
        return Page("runs/page.html", "Runs", "runs", context, pinned={"q": "", "model": ""})
    return Page("runs/page.html", "Runs", "runs", context, ("runs/tabs.html", "runs/list.html"), every_tree=True)


def cancel_ticked(visit: Visit, form: Form) -> Redirect | Redisplay:
    def cancel(id: int) -> RowResult:
        control.cancel_run(visit.actor, id)
        is_over = access.list_runs(visit.tenant, state="cancelled").filter(id=id).exists()
        return RowResult(id, "" if is_over else "once its calls under way have ended")

    return apply_to_ticked_rows(visit, form, "runs", "Cancelled", "run", cancel)


def retry_ticked(visit: Visit, form: Form) -> Redirect | Redisplay:
    def retry(id: int) -> RowResult:
        # A reload sends the form again, and must start nothing twice.
        idempotency_key = make_idempotency_key(
            visit.actor, visit.path, repr((form["once"] or secrets.token_hex(), id)), None
        )
        return RowResult(id, new_run_id=retry_unless_already_retried(visit, id, idempotency_key))

    return apply_to_ticked_rows(visit, form, "runs", "Retried", "run", retry)


def _within_days(visit: Visit) -> Q:
    """Those that started from the UTC day `since` through the day `until`, told by their ids."""
    within = Q()
    for name, lookup, days_on in (("since", "id__gt", 0), ("until", "id__lte", 1)):
        if text := visit.query.get(name):
            midnight = datetime.combine(read_day(name, text) + timedelta(days=days_on), time(), UTC)
            within &= Q((lookup, activity.last_runs_before(visit.tenant, [midnight])[0]))
    return within


def _newest_unsearched(runs: QuerySet[Run]) -> int | None:
    return next(iter(runs.values_list("id", flat=True)[_SEARCHED : _SEARCHED + 1]), None)


def _rows(visit: Visit, ids: list[int]) -> list[Row]:
    # The ids are the tenant's. Naming the tenant again would let a database pick that index, and read all its runs.
    light = Run.objects.filter(id__in=ids).only(*_COLUMNS, *_FIGURES)
    shown = list(light.annotate(task=Left("user_message", 200)).order_by("-id"))
    below = {tree.pop("root_run_id"): tree for tree in _trees_below(ids)}
    seen = statuses_of(visit.tenant.id, shown)
    retries = read_retries(visit, ids)
    rows = []
    for run in shown:
        tree = below.get(run.id, {})
        totals = {name: getattr(run, name) + int(tree.get(f"all_{name}", 0)) for name in _FIGURES}
        rows.append(Row(run, seen[run.id], tree.get("runs", 0), tree.get("failed", 0), totals, retries.get(run.id)))
    money = column_formatter(row.totals["cost"] for row in rows)
    return [replace(row, money=money) for row in rows]


def _trees_below(ids: list[int]) -> QuerySet[Run, Any]:
    children = Run.objects.filter(root_run_id__in=ids, parent_run_id__isnull=False).values("root_run_id")
    sums = {f"all_{name}": Sum(name) for name in _FIGURES}
    return children.annotate(runs=Count("id"), failed=Count("id", filter=Q(state="failed")), **sums)
