"""Sums of model calls, and how a month's spend stands against the budget."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from handrail_server.dashboard.views.shown.costs import Gauge, Spent
from handrail_server.tenants.money import cents, dollars


class Figures(NamedTuple):
    """Each field is a column of `runs.models.Usage`."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cost: int = 0
    unpriced_calls: int = 0

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]]) -> "Figures":
        return cls(*map(sum, zip(*([row[name] for name in cls._fields] for row in rows), strict=True)))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def price(self) -> str:
        return self.price_in(dollars)

    def price_in(self, money: Callable[[int], str]) -> str:
        spent = Spent(self.requests, 0, self.input_tokens, self.output_tokens, self.cost, self.unpriced_calls)
        return spent.price_in(money)

    @property
    def headline(self) -> str:
        """For where the number of unpriced calls stands beside it."""
        return cents(self.cost) if self.cost else self.price


def budget_gauge(spent: int, monthly: int | None) -> Gauge | None:
    if monthly is None:
        return None
    percent = min(spent * 100 // monthly, 100) if monthly else 100
    return Gauge("Monthly budget", cents(spent), cents(monthly), percent, "the tenant")
