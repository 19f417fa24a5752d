"""What runs have used, and how that stands against their limits.

JOINED: Sums of model calls, and how a month's spend stands against the budget.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from handrail_server.agents.config.cache import current_config
from handrail_server.dashboard.templatetags.pages import brief
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.engine.limits.amounts import Amount, Caps
from handrail_server.runs.engine.limits.usage_limits import limits_of_run
from handrail_server.runs.models import Run
from handrail_server.runs.queries import history
from handrail_server.tenants.base.money import format_cents, format_dollars

_LABELS = {
    "max_cost_usd": "Cost",
    "max_tokens": "Tokens",
    "max_requests": "Model calls",
    "max_tool_calls": "Tool calls",
}
_NEARLY_ALL = 80


class RunUsage(NamedTuple):
    """Each field is a column of a run."""

    requests: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cost: int
    unpriced_calls: int

    @classmethod
    def by(cls, run: Run) -> "RunUsage":
        return cls(*(getattr(run, name) for name in cls._fields))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def price(self) -> str:
        return self.price_in(format_dollars)

    def price_in(self, money: Callable[[int], str]) -> str:
        """What has no price is never shown as free."""
        if not self.unpriced_calls:
            return money(self.cost)
        return f"{money(self.cost)} + unpriced" if self.cost else "Unpriced"


class Gauge(NamedTuple):
    label: str
    used: str
    limit: str
    percent: int
    whose: str

    @property
    def colour(self) -> str:
        return "red" if self.percent >= 100 else "amber" if self.percent >= _NEARLY_ALL else "blue"


def limit_gauges(run: Run, conversation: State, spent: RunUsage) -> dict[str, Gauge]:
    """For each kind of limit, the tightest that covers the run and those below it, by the policies of today."""
    latest = conversation.run if conversation.run and conversation.run.id == run.id else None
    of_message = msgspec.convert(run.limits, Caps) if run.limits else None
    layers = limits_of_run(current_config(run.tenant_id), run.agent_id, of_message, is_root=not run.lineage)
    raised = latest.raised if latest else _raised(run) if any(caps.asks for _, caps in layers) else {}
    limits = [
        (max(limit, raised.get(name, 0)) if caps.asks else limit, name, whose)
        for whose, caps in layers
        for name, limit in caps.limits.items()
    ]
    used = Amount(spent.requests, spent.tool_calls, spent.tokens, spent.cost)
    return {
        name: _gauge(name, getattr(used, name), limit, whose) for limit, name, whose in sorted(limits, reverse=True)
    }


def _gauge(name: str, used: int, limit: int, whose: str) -> Gauge:
    shown = format_dollars if name == "max_cost_usd" else brief
    return Gauge(_LABELS[name], shown(used), shown(limit), min(used * 100 // limit, 100) if limit else 100, whose)


def _raised(run: Run) -> dict[str, int]:
    raises = history.list_events(run).filter(type="limit_raised").values_list("data", flat=True)
    return {name: limit for data in raises for name, limit in msgspec.json.decode(data)["limits"].items()}


class UsageTotals(NamedTuple):
    """Each field is a column of `runs.models.Usage`."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cost: int = 0
    unpriced_calls: int = 0

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]]) -> "UsageTotals":
        return cls(*map(sum, zip(*([row[name] for name in cls._fields] for row in rows), strict=True)))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def price(self) -> str:
        return self.price_in(format_dollars)

    def price_in(self, money: Callable[[int], str]) -> str:
        spent = RunUsage(self.requests, 0, self.input_tokens, self.output_tokens, self.cost, self.unpriced_calls)
        return spent.price_in(money)

    @property
    def headline(self) -> str:
        """For where the number of unpriced calls stands beside it."""
        return format_cents(self.cost) if self.cost else self.price


def budget_gauge(spent: int, monthly: int | None) -> Gauge | None:
    if monthly is None:
        return None
    percent = min(spent * 100 // monthly, 100) if monthly else 100
    return Gauge("Monthly budget", format_cents(spent), format_cents(monthly), percent, "the tenant")
