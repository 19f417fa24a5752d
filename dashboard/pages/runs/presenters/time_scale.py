"""An axis of time on which long waits take little room, so that seconds of work still show beside days of waiting."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from typing import NamedTuple

_LONG_WAIT = timedelta(seconds=5)
_LONG_WORK = timedelta(minutes=5)
_SHRUNK_WIDTH, _ALL_SHRUNK_WIDTH = 7.0, 42.0
"""Like every position here, in hundredths of the axis."""

Stretch = tuple[datetime, datetime]


class Shrunk(NamedTuple):
    x: float
    width: float
    start: datetime
    end: datetime


class TimeScale:
    def __init__(self, moments: Iterable[datetime], work: Sequence[Stretch]) -> None:
        """`moments` are those at which anything began or ended, and `work` is when a model or a tool was busy."""
        self._moments = sorted(set(moments))
        if len(self._moments) == 1:
            self._moments.append(self._moments[0] + timedelta(milliseconds=1))
        gaps = list(pairwise(self._moments))
        long = _long_gaps(gaps, work)
        shrunk_width = min(_SHRUNK_WIDTH, _ALL_SHRUNK_WIDTH / max(len(long), 1))
        kept = sum((end - start for start, end in gaps if (start, end) not in long), timedelta())
        room = 100 - shrunk_width * len(long)
        widths = [shrunk_width if (start, end) in long else (end - start) / kept * room for start, end in gaps]
        self.per_hundredth = kept / room
        self._positions = [0.0, *accumulate(widths)]
        self.start, self.end = self._moments[0], self._moments[-1]
        self.shrunk = [Shrunk(self.x(start), shrunk_width, start, end) for start, end in sorted(long)]

    def x(self, moment: datetime) -> float:
        moment = min(max(moment, self.start), self.end)
        at = min(bisect_right(self._moments, moment), len(self._moments) - 1)
        (start, end), (left, right) = self._moments[at - 1 : at + 1], self._positions[at - 1 : at + 1]
        return left + (right - left) * ((moment - start) / (end - start))


def _long_gaps(gaps: Sequence[Stretch], work: Sequence[Stretch]) -> set[Stretch]:
    """Those in which nothing happens for long, if they would otherwise take up most of the axis."""

    def is_long(start: datetime, end: datetime) -> bool:
        if end - start < _LONG_WAIT:
            return False
        return end - start >= _LONG_WORK or not any(began <= start and end <= ended for began, ended in work)

    long = {gap for gap in gaps if is_long(*gap)}
    waited = sum((end - start for start, end in long), timedelta())
    if not timedelta() < (rest := gaps[-1][1] - gaps[0][0] - waited) < waited:
        return set()
    return {(start, end) for start, end in long if (end - start) / rest * 100 > _SHRUNK_WIDTH}
