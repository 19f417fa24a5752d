"""The list of runs with its filters, and cancelling or retrying the ticked runs."""

from datetime import UTC, datetime, time, timedelta
from itertools import islice

from django.db.models import Q, QuerySet
from django.http import QueryDict

from handrail.wire import SERVED_AGENT
from handrail_server.agents import actions
from handrail_server.dashboard.pages.base.bulk_actions import RowResult, apply_to_ticked_rows
from handrail_server.dashboard.pages.base.forms import submissions
from handrail_server.dashboard.pages.base.forms.parsing import read_day
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.runs.presenters.run_rows import render_run_rows
from handrail_server.dashboard.pages.runs.presenters.state_tabs import STATES_BY_TAB, SearchTabs, StateTabs
from handrail_server.dashboard.pages.runs.views.forking import retry_unless_already_retried
from handrail_server.runs.actions import control
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access, activity
from handrail_server.runs.search import indexer, run_search
from handrail_server.runs.search.matching import matching_ids
from handrail_server.runs.search.terms import Term, for_model

_PER_PAGE = 50

_REMOVABLE_FILTERS = {
    "since": "Started from",
    "until": "Started through",
    "model": "Model",
    "user": "User",
    "version": "Version",
    "feedback": "Thumb",
}
"""Filters that links from other pages set. Each gets a button that removes it. Only two also have a field."""


def run_list(visit: Visit) -> Page:
    text, agent_id, before = visit.query.get("q", "").strip(), visit.number("agent") or None, visit.number("before")
    tab = state if (state := visit.query.get("state", "")) in STATES_BY_TAB else ""
    root = None if visit.query.get("children") else True
    model, within = visit.query.get("model", ""), _within_days(visit)
    user = visit.query.get("user", "").strip() or None
    version, feedback = (agent_id and visit.number("version")) or None, visit.query.get("feedback") or None
    runs = access.list_runs(visit.tenant, agent_id=agent_id, user=user, agent_version=version, feedback=feedback)
    runs = runs.filter(within)
    runs, terms = run_search.prepare(runs, text)
    if model:
        # Only the index knows which models a served agent has used.
        may_have_used = Q(model=model) | Q(fallback_model=model) | Q(model__startswith=SERVED_AGENT)
        runs, terms = runs.filter(may_have_used), [*terms, for_model(model)]
    found = runs.filter(parent_run_id__isnull=True) if root else runs
    is_behind = bool(terms) and not indexer.catch_up(visit.tenant.id)
    removable = [
        (name, label, value, visit.here(**{name: None}, before=None))
        for name, label in _REMOVABLE_FILTERS.items()
        if (value := version if name == "version" else visit.query.get(name))
    ]
    # An agent's root runs and its child runs have separate indexes, so that a change of state updates only one.
    by_kind = [found.filter(parent_run_id__isnull=is_root) for is_root in (True, False)]
    parts = by_kind if agent_id and not root else [found]
    tabs = SearchTabs(found, visit.tenant.id, terms) if terms else StateTabs(parts, visit.tenant.id)
    counts = tabs.counts()
    ids = tabs.newest(tab, before, _PER_PAGE + 1) if tabs.may_have_runs(counts[tab]) else []
    context = {
        "tabs": [(name, name.capitalize() or "All", label) for name, label in tabs.labels(counts).items()],
        "tab": tab,
        "rows": render_run_rows(visit, ids[:_PER_PAGE], lists_children=not root),
        "older": ids[_PER_PAGE - 1] if len(ids) > _PER_PAGE else None,
        "index_behind": is_behind,
        "children_match": bool(root and text and terms) and _children_match(visit, runs, terms),
        "agents": actions.list_agents(visit.tenant).values_list("id", "name"),
        "agent_id": agent_id,
        "removable_filters": removable,
        "cancel_url": visit.url_with_same_query("runs-cancel"),
        "retry_url": visit.url_with_same_query("runs-retry"),
        "next_step": None if ids or text or agent_id or tab or before or removable else next_step(visit),
    }
    return Page("runs/page.html", "Runs", "runs", context, ("runs/tabs.html", "runs/list.html"), every_tree=True)


def cancel_ticked(visit: Visit, posted: QueryDict) -> Redirect | Redisplay:
    def cancel(id: int) -> RowResult:
        control.cancel_run(visit.actor, id)
        is_over = access.list_runs(visit.tenant, state="cancelled").filter(id=id).exists()
        return RowResult(id, "" if is_over else "once its calls in progress have returned")

    return apply_to_ticked_rows(visit, posted, "runs", "Cancelled", "run", cancel)


def retry_ticked(visit: Visit, posted: QueryDict) -> Redirect | Redisplay:
    def retry(id: int) -> RowResult:
        idempotency_key = submissions.idempotency_key(visit, posted, row=id)
        return RowResult(id, new_run_id=retry_unless_already_retried(visit, id, idempotency_key))

    return apply_to_ticked_rows(visit, posted, "runs", "Retried", "run", retry)


def _within_days(visit: Visit) -> Q:
    """A filter for the runs that started from the UTC day `since` through the day `until`. It compares their ids."""
    within = Q()
    for name, lookup, days_later in (("since", "id__gt", 0), ("until", "id__lte", 1)):
        if text := visit.query.get(name):
            midnight = datetime.combine(read_day(name, text) + timedelta(days=days_later), time(), UTC)
            within &= Q((lookup, activity.last_runs_before(visit.tenant, [midnight])[0]))
    return within


def _children_match(visit: Visit, runs: QuerySet[Run], terms: list[Term]) -> bool:
    """Whether a child run is among the newest matches. The list leaves children out unless it is asked for them."""
    newest = list(islice(matching_ids(visit.tenant.id, runs, terms), _PER_PAGE))
    return Run.objects.filter(id__in=newest, parent_run_id__isnull=False).exists()
