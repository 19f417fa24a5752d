"""Spend and tokens by day, agent and model, and the monthly budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import accumulate
from typing import Any, NamedTuple

from django.core.paginator import Paginator

from handrail_server.agents.config_cache import current_config
from handrail_server.dashboard.templatetags.pages import brief
from handrail_server.dashboard.views import numbers
from handrail_server.dashboard.views.drafts import Draft, Form, refused
from handrail_server.dashboard.views.page import Again, Done, Download, Page
from handrail_server.dashboard.views.periods import Period, read_period
from handrail_server.dashboard.views.shown.charts import Chart, Column, bar_chart
from handrail_server.dashboard.views.shown.next_step import next_step
from handrail_server.dashboard.views.shown.spend import Figures, budget_gauge
from handrail_server.dashboard.views.spreadsheets import csv_download
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import spending
from handrail_server.tenants.money import Usd, cents, dollars, in_a_column, to_usd, usd_or_none
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.strict import Strict, parse

_PER_PAGE = 50
_DAYS_PER_READ = 7
_CENT = 10**7
_TABS = ("agent", "model", "day")
_COUNTS = ("requests", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "unpriced_calls")
_RANGE = {"since": "since", "until": "until"}


class _NewBudget(Strict):
    monthly_usd: Usd | None


class Row(NamedTuple):
    key: str
    name: str
    figures: Figures
    url: str
    """This page, narrowed to the row."""
    runs_url: str
    price: str
    so_far: str = ""
    """For a day, the spend up to its end."""


@dataclass(frozen=True)
class _Selection:
    visit: Visit
    period: Period

    @property
    def agent_id(self) -> int | None:
        return self.visit.number("agent") or None

    @property
    def model(self) -> str | None:
        return self.visit.query.get("model") or None

    def read(self, *by: spending.Grouping) -> list[dict[str, Any]]:
        first, last = self.period.first, self.period.last
        return spending.read_usage(self.visit.actor, first, last, by, agent_id=self.agent_id, model=self.model)

    def runs_url(self, **narrower: object) -> str:
        own = {"since": self.period.first, "until": self.period.last, "agent": self.agent_id, "model": self.model}
        return self.visit.url("runs", children=1, **own | narrower)


def usage(visit: Visit) -> Page:
    today, budget = spending.today(), spending.get_budget(visit.actor)
    try:
        period = read_period(visit.query, today)
        range_draft = Draft("range", {"since": str(period.first), "until": str(period.last)})
    except Invalid as refusal:
        period = Period.month_of(today)
        range_draft = refused("range", visit.query, refusal, _RANGE)
    selection = _Selection(visit, period)
    by_day = selection.read("day")
    days, total = {row["day"]: Figures.of([row]) for row in by_day}, Figures.of(by_day)
    tab = by if (by := visit.query.get("by", "")) in _TABS else _TABS[0]
    rows = _day_rows(selection, days) if tab == "day" else _ranked_rows(selection, tab)
    # A budget is for a whole month of the whole tenant, so nothing less is held against it.
    is_whole = period.is_month and not selection.agent_id and not selection.model
    monthly = budget.monthly if is_whole else None
    typed = {"monthly_usd": usd_or_none(budget.own) or ""}
    context = {
        "period": period,
        "is_past": period.last < today,
        "has_later": period.last < today.replace(day=1),
        "agent_name": _agent_names(visit).get(selection.agent_id, "Unknown") if selection.agent_id else "",
        "total": total,
        "is_whole": is_whole,
        "gauge": budget_gauge(total.cost, monthly),
        "left": cents(max((monthly or 0) - total.cost, 0)),
        "reserved": cents(budget.reserved) if budget.reserved else "",
        "ceiling": "" if budget.ceiling is None else dollars(budget.ceiling),
        "tabs": _TABS,
        "tab": tab,
        "rows": Paginator(rows, _PER_PAGE).get_page(visit.number("page") or 1),
        "csv_url": visit.url(
            "usage-csv", since=period.first, until=period.last, agent=selection.agent_id, model=selection.model
        ),
        "budget_url": visit.beside("budget"),
        "budget_draft": visit.draft if visit.draft.form == "budget" else Draft("budget", typed),
        "range_draft": range_draft,
        "next_step": next_step(visit) if not days and is_whole and period.first == budget.month else None,
        **(_charts(selection, days, monthly, today) if days else {}),
    }
    return Page(
        "usage/page.html", "Usage", "usage", context, ("usage/report.html", "usage/table.html"), every_tree=True
    )


def set_budget(visit: Visit, form: Form) -> Done | Again:
    visit.actor.require(Permission.ADMINISTER)
    back = visit.beside("usage")
    try:
        new = parse(_NewBudget, {"monthly_usd": numbers.usd("monthly_usd", form["monthly_usd"])})
        monthly = spending.set_budget(visit.actor, new.monthly_usd).monthly
    except Invalid as refusal:
        return Again(back, refused("budget", form, refusal, {"monthly_usd": "monthly_usd"}))
    return Done(back, "There is no budget now." if monthly is None else f"The budget is {dollars(monthly)} a month.")


def spreadsheet(visit: Visit) -> Download:
    visit.actor.require(Permission.READ)
    period = read_period(visit.query, spending.today())

    def rows() -> Iterator[Sequence[object]]:
        for first in period.days[::_DAYS_PER_READ]:
            part = Period(first, min(first + timedelta(days=_DAYS_PER_READ - 1), period.last))
            read, names = _Selection(visit, part).read("day", "agent_id", "model"), _agent_names(visit)
            for row in read:
                cost = None if row["requests"] == row["unpriced_calls"] else to_usd(row["cost"]).normalize()
                yield (row["day"], names[row["agent_id"]], row["model"], *(row[name] for name in _COUNTS), cost)

    header = ("day", "agent", "model", *_COUNTS, "cost_usd")
    return csv_download(f"usage-{period.first}-{period.last}.csv", header, rows())


def _agent_names(visit: Visit) -> dict[int, str]:
    """Read them after the usage, which may have a new agent's by then."""
    agents = current_config(visit.tenant.id).agents
    return {id: f"{agent.name} (removed)" if agent.removed else agent.name for id, agent in agents.items()}


def _day_url(visit: Visit, day: date) -> str:
    return visit.here(since=day, until=day, month=None, by=None, page=None)


def _so_far(days: dict[date, Figures]) -> dict[date, int]:
    return dict(zip(days, accumulate(each.cost for each in days.values()), strict=True))


def _day_rows(selection: _Selection, days: dict[date, Figures]) -> list[Row]:
    visit, so_far = selection.visit, _so_far(days)
    spend, running = in_a_column(each.cost for each in days.values()), in_a_column(so_far.values())
    return [
        Row(
            str(day),
            f"{day:%a} {day.day} {day:%b %Y}",
            figures,
            _day_url(visit, day),
            selection.runs_url(since=day, until=day),
            figures.price_in(spend),
            running(so_far[day]),
        )
        for day, figures in reversed(days.items())
    ]


def _ranked_rows(selection: _Selection, tab: str) -> list[Row]:
    visit, rows = selection.visit, []
    read = selection.read("model" if tab == "model" else "agent_id")
    money, names = in_a_column(row["cost"] for row in read), _agent_names(visit)
    for row in read:
        figures, key = Figures.of([row]), row["model" if tab == "model" else "agent_id"]
        narrowed = visit.here(**{tab: key}, by=None if tab == "model" else "model", page=None)
        name, runs = key if tab == "model" else names[key], selection.runs_url(**{tab: key})
        rows.append(Row(str(key), name, figures, narrowed, runs, figures.price_in(money)))
    return sorted(rows, key=lambda row: (-row.figures.cost, -row.figures.tokens, row.name))


def _charts(selection: _Selection, used: dict[date, Figures], monthly: int | None, today: date) -> dict[str, Chart]:
    days = {day: used.get(day, Figures()) for day in selection.period.days}
    spend, tokens, so_far = [], [], []
    for day, running in _so_far(days).items():
        each = days[day]
        label, url = f"{day.day} {day:%b}", _day_url(selection.visit, day) if each.requests else ""
        spend.append(Column(label, f"{label}: {each.price}", each.cost, url=url, is_marked=bool(each.unpriced_calls)))
        counted = f"{label}: {each.input_tokens:,} in, {each.output_tokens:,} out"
        tokens.append(Column(label, counted, each.tokens, each.output_tokens, url))
        so_far.append(Column(label, f"By {label}: {dollars(running)}", running if day <= today else 0, url=url))
    charts = {"spend_chart": bar_chart(spend, _on_scale, _CENT), "token_chart": bar_chart(tokens, brief, 10)}
    return charts if monthly is None else charts | {"budget_chart": bar_chart(so_far, _on_scale, _CENT, monthly)}


def _on_scale(nanos: int) -> str:
    return dollars(nanos).removesuffix(".00")
