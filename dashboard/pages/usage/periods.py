"""The period that the Usage page shows: a month, or a range of days. Days are in UTC."""

import calendar
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from handrail_server.dashboard.pages.base.forms.parsing import read_day
from handrail_server.tenants.base.errors import Invalid

_MAX_DAYS = 366


@dataclass(frozen=True)
class Period:
    first: date
    last: date

    @classmethod
    def month_of(cls, day: date) -> "Period":
        return cls(day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1]))

    @property
    def is_month(self) -> bool:
        return self == Period.month_of(self.first)

    @property
    def days(self) -> list[date]:
        return [self.first + timedelta(days=number) for number in range((self.last - self.first).days + 1)]

    @property
    def title(self) -> str:
        if self.is_month:
            return f"{self.first:%B %Y}"
        return " to ".join(f"{day.day} {day:%b %Y}" for day in sorted({self.first, self.last}))

    @property
    def month_before(self) -> str:
        return f"{self.first.replace(day=1) - timedelta(days=1):%Y-%m}"

    @property
    def month_after(self) -> str:
        return f"{Period.month_of(self.last).last + timedelta(days=1):%Y-%m}"


def read_period(query: Mapping[str, str], today: date) -> Period:
    """Reads `since` and `until` as the API does. Without them the period is `month`, or else the current month."""
    since, until, month = (query.get(name, "").strip() for name in ("since", "until", "month"))
    if not since and not until:
        return Period.month_of(read_day("month", f"{month}-01", "a month, such as 2027-01") if month else today)
    last = read_day("until", until) if until else today
    first = read_day("since", since) if since else last.replace(day=1)
    if first > last:
        raise Invalid.field("since", f"must not be after the last day, which is {last}")
    if (last - first).days >= _MAX_DAYS:
        raise Invalid.field("since", f"must be within {_MAX_DAYS} days of the last day, which is {last}")
    return Period(first, last)
