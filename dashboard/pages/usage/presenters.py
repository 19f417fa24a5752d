from dataclasses import dataclass
from datetime import date
from itertools import accumulate
from typing import Any, NamedTuple

from handrail_server.agents.config.cache import current_config
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.charts import Chart, Column, bar_chart
from handrail_server.dashboard.pages.components.costs import UsageTotals
from handrail_server.dashboard.pages.usage.periods import Period
from handrail_server.dashboard.templatetags.pages import brief
from handrail_server.runs.queries import usage as usage_queries
from handrail_server.tenants.base.money import column_formatter, format_dollars

_CENT = 10**7


class Row(NamedTuple):
    key: str
    name: str
    figures: UsageTotals
    url: str
    """This page, narrowed to the row."""
    runs_url: str
    price: str
    so_far: str = ""
    """For a day, the spend up to its end."""


@dataclass(frozen=True)
class Selection:
    visit: Visit
    period: Period

    @property
    def agent_id(self) -> int | None:
        return self.visit.number("agent") or None

    @property
    def model(self) -> str | None:
        return self.visit.query.get("model") or None

    def read(self, *by: usage_queries.Grouping) -> list[dict[str, Any]]:
        first, last = self.period.first, self.period.last
        return usage_queries.read_usage(self.visit.actor, first, last, by, agent_id=self.agent_id, model=self.model)

    def runs_url(self, **narrower: object) -> str:
        own = {"since": self.period.first, "until": self.period.last, "agent": self.agent_id, "model": self.model}
        return self.visit.url("runs", children=1, **own | narrower)


def agent_names(visit: Visit) -> dict[int, str]:
    """Read them after the usage, which may have a new agent's by then."""
    agents = current_config(visit.tenant.id).agents
    return {id: f"{agent.name} (removed)" if agent.removed else agent.name for id, agent in agents.items()}


def _day_url(visit: Visit, day: date) -> str:
    return visit.here(since=day, until=day, month=None, by=None, page=None)


def _so_far(days: dict[date, UsageTotals]) -> dict[date, int]:
    return dict(zip(days, accumulate(each.cost for each in days.values()), strict=True))


def day_rows(selection: Selection, days: dict[date, UsageTotals]) -> list[Row]:
    visit, so_far = selection.visit, _so_far(days)
    spend, running = column_formatter(each.cost for each in days.values()), column_formatter(so_far.values())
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


def ranked_rows(selection: Selection, tab: str) -> list[Row]:
    visit, rows = selection.visit, []
    read = selection.read("model" if tab == "model" else "agent_id")
    money, names = column_formatter(row["cost"] for row in read), agent_names(visit)
    for row in read:
        figures, key = UsageTotals.of([row]), row["model" if tab == "model" else "agent_id"]
        narrowed = visit.here(**{tab: key}, by=None if tab == "model" else "model", page=None)
        name, runs = key if tab == "model" else names[key], selection.runs_url(**{tab: key})
        rows.append(Row(str(key), name, figures, narrowed, runs, figures.price_in(money)))
    return sorted(rows, key=lambda row: (-row.figures.cost, -row.figures.tokens, row.name))


def usage_charts(
    selection: Selection, used: dict[date, UsageTotals], monthly: int | None, today: date
) -> dict[str, Chart]:
    days = {day: used.get(day, UsageTotals()) for day in selection.period.days}
    spend, tokens, so_far = [], [], []
    for day, running in _so_far(days).items():
        each = days[day]
        label, url = f"{day.day} {day:%b}", _day_url(selection.visit, day) if each.requests else ""
        spend.append(Column(label, f"{label}: {each.price}", each.cost, url=url, is_marked=bool(each.unpriced_calls)))
        counted = f"{label}: {each.input_tokens:,} in, {each.output_tokens:,} out"
        tokens.append(Column(label, counted, each.tokens, each.output_tokens, url))
        so_far.append(Column(label, f"By {label}: {format_dollars(running)}", running if day <= today else 0, url=url))
    charts = {"spend_chart": bar_chart(spend, _on_scale, _CENT), "token_chart": bar_chart(tokens, brief, 10)}
    return charts if monthly is None else charts | {"budget_chart": bar_chart(so_far, _on_scale, _CENT, monthly)}


def _on_scale(nanos: int) -> str:
    return format_dollars(nanos).removesuffix(".00")
