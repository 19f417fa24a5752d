"""The part of a grid's rows or columns that one page shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from handrail_server.dashboard.views.visit import Visit

T = TypeVar("T")


@dataclass(frozen=True)
class Window(Generic[T]):
    shown: list[T]
    first: int
    last: int
    total: int
    back_url: str
    on_url: str


def window(visit: Visit, named: Mapping[str, T], parameter: str, size: int) -> Window[T]:
    """The query's `parameter` filters by name, and `PARAMETER_page` turns the pages."""
    text, turning = visit.query.get(parameter, "").strip().casefold(), f"{parameter}_page"
    found = [item for name, item in named.items() if text in name.casefold()]
    page = max(1, min(visit.number(turning), -(-len(found) // size)))
    start, end = (page - 1) * size, min(page * size, len(found))
    back_url = visit.here(**{turning: page - 1}) if page > 1 else ""
    on_url = visit.here(**{turning: page + 1}) if end < len(found) else ""
    return Window(found[start:end], start + 1, end, len(found), back_url, on_url)
