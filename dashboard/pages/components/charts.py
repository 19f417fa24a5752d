"""The geometry of charts. Positions are percentages, so that a chart fills any width and its text keeps its size."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

_MOST_LABELS = 6
_BAR_SHARE = 0.68
_WIDEST_BAR = 6.0
_LEAST_HEIGHT = 1.5
"""So that a little is never taken for nothing."""


class Column(NamedTuple):
    label: str
    title: str
    amount: int
    part: int = 0
    """How much of the amount is drawn in a colour of its own."""
    url: str = ""
    is_marked: bool = False


class Bar(NamedTuple):
    column: Column
    left: float
    centre: float
    x: float
    y: float
    part_y: float
    is_labelled: bool

    @property
    def height(self) -> float:
        return round(100 - self.y, 2)

    @property
    def part_height(self) -> float:
        return round(100 - self.part_y, 2)


class Chart(NamedTuple):
    bars: list[Bar]
    slot: float
    width: float
    scale: list[str]
    """The labels of the top, the middle and the bottom."""
    limit_y: float | None


def bar_chart(columns: Sequence[Column], shown: Callable[[int], str], least: int, limit: int | None = None) -> Chart:
    """The scale reaches at least `least`, and takes in `limit`, which is drawn as a line."""
    top = _round_top(max(least, limit or 0, *(column.amount for column in columns)))
    slot = 100 / len(columns)
    width = min(slot * _BAR_SHARE, _WIDEST_BAR)
    every = -(-len(columns) // _MOST_LABELS)

    def y(amount: int) -> float:
        return round(100 - max(100 * amount / top, _LEAST_HEIGHT), 2) if amount else 100

    def bar(place: int, column: Column) -> Bar:
        left, centre = round(place * slot, 2), round((place + 0.5) * slot, 2)
        is_labelled = place % every == every // 2
        return Bar(column, left, centre, round(centre - width / 2, 2), y(column.amount), y(column.part), is_labelled)

    bars = [bar(place, column) for place, column in enumerate(columns)]
    scale = [shown(top), shown(top // 2), shown(0)]
    return Chart(bars, round(slot, 2), round(width, 2), scale, None if limit is None else y(limit))


def _round_top(most: int) -> int:
    """A round number whose half is round too."""
    return next(top for power in count() for lead in (2, 4, 6, 8, 10) if (top := lead * int(10**power)) >= most)
