"""The timeline's axis. It compresses long waits, so that seconds of work are still visible beside days of waiting."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from typing import NamedTuple

_LONG_WAIT = timedelta(seconds=5)
_LONG_WORK = timedelta(minutes=5)
"""A gap in which a model or a tool is busy is compressed only if it is at least this long."""
_GAP_WIDTH = 7.0
"""The percentage of the axis that one compressed gap takes."""
_MAX_TOTAL_GAP_WIDTH = 42.0

Interval = tuple[datetime, datetime]


class CompressedGap(NamedTuple):
    x: float
    width: float
    start: datetime
    end: datetime


class TimeScale:
    """Maps a moment to a position, which is a percentage of the axis."""

    def __init__(self, moments: Iterable[datetime], work: Sequence[Interval]) -> None:
        """`moments` are all the times at which something began or ended. `work` is when a model or a tool was busy."""
        self._moments = sorted(set(moments))
        if len(self._moments) == 1:
            self._moments.append(self._moments[0] + timedelta(milliseconds=1))
        gaps = list(pairwise(self._moments))
        long = _long_gaps(gaps, work)
        gap_width = min(_GAP_WIDTH, _MAX_TOTAL_GAP_WIDTH / max(len(long), 1))
        kept = sum((end - start for start, end in gaps if (start, end) not in long), timedelta())
        room = 100 - gap_width * len(long)
        widths = [gap_width if (start, end) in long else (end - start) / kept * room for start, end in gaps]
        self.time_per_percent = kept / room
        self._positions = [0.0, *accumulate(widths)]
        self.start, self.end = self._moments[0], self._moments[-1]
        self.compressed = [CompressedGap(self.x(start), gap_width, start, end) for start, end in sorted(long)]

    def x(self, moment: datetime) -> float:
        moment = min(max(moment, self.start), self.end)
        index = min(bisect_right(self._moments, moment), len(self._moments) - 1)
        (start, end), (left, right) = self._moments[index - 1 : index + 1], self._positions[index - 1 : index + 1]
        return left + (right - left) * ((moment - start) / (end - start))


def _long_gaps(gaps: Sequence[Interval], work: Sequence[Interval]) -> set[Interval]:
    """The gaps to compress: long ones in which nothing happens, if they would otherwise fill most of the axis."""

    def is_long(start: datetime, end: datetime) -> bool:
        if end - start < _LONG_WAIT:
            return False
        return end - start >= _LONG_WORK or not any(began <= start and end <= ended for began, ended in work)

    long = {gap for gap in gaps if is_long(*gap)}
    waited = sum((end - start for start, end in long), timedelta())
    if not timedelta() < (rest := gaps[-1][1] - gaps[0][0] - waited) < waited:
        return set()
    return {(start, end) for start, end in long if (end - start) / rest * 100 > _GAP_WIDTH}
