"""The Usage page, its CSV export, and the form that sets the monthly budget."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from handrail_server.dashboard.pages.base.csv_export import csv_download
from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Download, Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.costs import UsageTotals, budget_gauge
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.usage.periods import Period, read_period
from handrail_server.dashboard.pages.usage.presenters import (
    Selection,
    agent_names,
    day_rows,
    ranked_rows,
    usage_charts,
)
from handrail_server.runs.actions import budgets as budget_actions
from handrail_server.runs.queries import usage as usage_queries
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.money import Usd, format_cents, format_dollars, to_usd, usd_or_none
from handrail_server.tenants.base.schemas import StrictSchema, parse
from handrail_server.tenants.roles import Permission

_DAYS_PER_READ = 7
_TABS = ("agent", "model", "day")
_COUNTS = ("requests", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "unpriced_calls")
_RANGE = {"since": "since", "until": "until"}


class _NewBudget(StrictSchema):
    monthly_usd: Usd | None


def usage(visit: Visit) -> Page:
    today, budget = usage_queries.today(), budget_actions.get_budget(visit.actor)
    try:
        period = read_period(visit.query, today)
        range_draft = Draft("range", {"since": str(period.first), "until": str(period.last)})
    except Invalid as error:
        period = Period.month_of(today)
        range_draft = draft_with_errors("range", visit.query, error, _RANGE)
    selection = Selection(visit, period)
    by_day = selection.read("day")
    days, total = {row["day"]: UsageTotals.of([row]) for row in by_day}, UsageTotals.of(by_day)
    tab = by if (by := visit.query.get("by", "")) in _TABS else _TABS[0]
    rows = day_rows(selection, days) if tab == "day" else ranked_rows(selection, tab)
    # The budget covers a whole month of the whole tenant, so a narrower selection isn't compared with it.
    is_whole = period.is_month and not selection.agent_id and not selection.model
    monthly = budget.monthly if is_whole else None
    typed = {"monthly_usd": usd_or_none(budget.own) or ""}
    context = {
        "period": period,
        "is_past": period.last < today,
        "has_later": period.last < today.replace(day=1),
        "agent_name": agent_names(visit).get(selection.agent_id, "Unknown") if selection.agent_id else "",
        "total": total,
        "is_whole": is_whole,
        "gauge": budget_gauge(total.cost, monthly),
        "left": format_cents(max((monthly or 0) - total.cost, 0)),
        "reserved": format_cents(budget.reserved) if budget.reserved else "",
        "ceiling": "" if budget.ceiling is None else format_dollars(budget.ceiling),
        "tabs": _TABS,
        "tab": tab,
        "rows": visit.paginate(rows),
        "csv_url": visit.url(
            "usage-csv", since=period.first, until=period.last, agent=selection.agent_id, model=selection.model
        ),
        "budget_url": visit.url_with_same_query("budget"),
        "budget_draft": visit.draft if visit.draft.form == "budget" else Draft("budget", typed),
        "range_draft": range_draft,
        "next_step": next_step(visit) if not days and is_whole and period.first == budget.month else None,
        **(usage_charts(selection, days, monthly, today) if days else {}),
    }
    return Page(
        "usage/page.html", "Usage", "usage", context, ("usage/report.html", "usage/table.html"), every_tree=True
    )


def set_budget(visit: Visit, form: Form) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    back = visit.url_with_same_query("usage")
    try:
        new = parse(_NewBudget, {"monthly_usd": parsing.usd("monthly_usd", form["monthly_usd"])})
        monthly = budget_actions.set_budget(visit.actor, new.monthly_usd).monthly
    except Invalid as error:
        return Redisplay(back, draft_with_errors("budget", form, error, {"monthly_usd": "monthly_usd"}))
    return Redirect(
        back, "There is no budget now." if monthly is None else f"The budget is {format_dollars(monthly)} a month."
    )


def export_csv(visit: Visit) -> Download:
    visit.actor.require(Permission.READ)
    period = read_period(visit.query, usage_queries.today())

    def rows() -> Iterator[Sequence[object]]:
        for first in period.days[::_DAYS_PER_READ]:
            part = Period(first, min(first + timedelta(days=_DAYS_PER_READ - 1), period.last))
            read, names = Selection(visit, part).read("day", "agent_id", "model"), agent_names(visit)
            for row in read:
                cost = None if row["requests"] == row["unpriced_calls"] else to_usd(row["cost"]).normalize()
                yield (row["day"], names[row["agent_id"]], row["model"], *(row[name] for name in _COUNTS), cost)

    header = ("day", "agent", "model", *_COUNTS, "cost_usd")
    return csv_download(f"usage-{period.first}-{period.last}.csv", header, rows())
