"""The geometry of bar charts. Positions are percentages, so a chart fills any width and its text keeps its size."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

_MAX_LABELS = 6
_BAR_SHARE = 0.68
"""How much of its slot a bar fills."""
_MAX_BAR_WIDTH = 6.0
_MIN_BAR_HEIGHT = 1.5
"""Keeps a small amount from looking like zero."""


class Column(NamedTuple):
    """The data of one bar."""

    label: str
    title: str
    """The tooltip."""
    amount: int
    part: int = 0
    """How much of the amount is drawn in a second colour."""
    url: str = ""
    is_marked: bool = False
    """Whether a dot is drawn above the bar. The chart's legend says what that means."""


class Bar(NamedTuple):
    """A column and its position. `left` and `centre` are those of its slot, and `x` is the bar's own left edge."""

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
    """The width that each column has. `width` is that of the bar in it."""
    width: float
    scale: list[str]
    """The labels at the top, in the middle and at the bottom of the axis."""
    limit_y: float | None


def bar_chart(
    columns: Sequence[Column], format_amount: Callable[[int], str], min_top: int, limit: int | None = None
) -> Chart:
    """Lays out the bars. The axis reaches at least `min_top` and `limit`, and `limit` is drawn as a line."""
    top = _round_top(max(min_top, limit or 0, *(column.amount for column in columns)))
    slot = 100 / len(columns)
    width = min(slot * _BAR_SHARE, _MAX_BAR_WIDTH)
    label_every = -(-len(columns) // _MAX_LABELS)

    def y(amount: int) -> float:
        return round(100 - max(100 * amount / top, _MIN_BAR_HEIGHT), 2) if amount else 100

    def bar(index: int, column: Column) -> Bar:
        left, centre = round(index * slot, 2), round((index + 0.5) * slot, 2)
        is_labelled = index % label_every == label_every // 2
        return Bar(column, left, centre, round(centre - width / 2, 2), y(column.amount), y(column.part), is_labelled)

    bars = [bar(index, column) for index, column in enumerate(columns)]
    scale = [format_amount(top), format_amount(top // 2), format_amount(0)]
    return Chart(bars, round(slot, 2), round(width, 2), scale, None if limit is None else y(limit))


def _round_top(amount: int) -> int:
    """The smallest round number that is at least `amount`, and whose half is round too."""
    return next(top for power in count() for lead in (2, 4, 6, 8, 10) if (top := lead * int(10**power)) >= amount)
