"""The Timeline tab of a run: a waterfall chart with a lane for each run of the tree, and one for each of its calls."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.badges import badge_for
from handrail_server.dashboard.pages.components.formatting import duration_between
from handrail_server.dashboard.pages.runs.presenters.spans import Span, read_spans
from handrail_server.dashboard.pages.runs.presenters.time_scale import TimeScale
from handrail_server.dashboard.pages.runs.presenters.tree import Tree, TreeRow
from handrail_server.runs.models import Run
from handrail_server.tenants.base.clock import now_ms, to_datetime

_EVENTS_DRAWN = 200
_MAX_INDENT = 6
_MIN_BAR_WIDTH = 0.4
_TICK_WIDTH, _LAST_TICK = 12, 90
_TICK_INTERVALS = (
    *(timedelta(milliseconds=count) for count in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(timedelta(seconds=count * unit) for unit in (1, 60) for count in (1, 2, 5, 10, 15, 30)),
    *(timedelta(hours=count) for count in (1, 2, 3, 6, 12)),
)
_LABEL_WIDTH = 20
_PHASE_LABELS = {
    "model": "Model",
    "tool": "Tool",
    "person": "Waiting for a person",
    "unsent": "Waiting for a worker",
    "wait": "Other wait",
    "failure": "Failed",
}
_LEGEND = {"running": "Running", **_PHASE_LABELS}


class Mark(NamedTuple):
    """A bar, a compressed wait or a tick. Its position is a string, so that a template doesn't localise it."""

    x: str
    width: str
    label: str
    kind: str = ""


@dataclass(frozen=True)
class Lane:
    """One row of the chart."""

    id: str
    label: str
    url: str
    indent: int
    icon: str
    colour: str
    took: str
    bars: list[Mark]
    description: str
    """What the bars show, for the tooltip and for screen readers."""
    is_run: bool = False
    is_current: bool = False


@dataclass(frozen=True)
class Timeline:
    lanes: list[Lane]
    ticks: list[Mark]
    compressed: list[Mark]
    compressed_labels: list[Mark]
    window: range
    """The sequence numbers of the run's events that are drawn."""
    runs_without_calls: int
    """How many runs are drawn without their calls, to keep the page small."""
    earlier: int | None
    """The value of the query parameter `through` that leads to the previous window. `later` leads to the next."""
    later: int | None
    legend = tuple(_LEGEND.items())


def read_timeline(visit: Visit, run: Run, tree: Tree) -> Timeline:
    now, rows = to_datetime(now_ms()), tree.rows
    last = min(visit.number("through") or run.last_sequence, run.last_sequence)
    window = range(max(last - _EVENTS_DRAWN, 0) + 1, last + 1)
    windows = _windows(run, window, rows)
    spans = read_spans(windows, now)
    phases = [phase for each in spans.values() for span in each for phase in span.phases]
    # If only part of a long run is drawn, that part gets the whole axis, and bars that reach beyond it are cut.
    cut_run_ids = {run.id, *run.lineage} if len(window) < run.last_sequence and phases else set()
    moments = [moment for phase in phases for moment in (phase.start, phase.end)]
    for each in (row.run for row in rows if row.run.id not in cut_run_ids):
        moments += [each.inserted_at, each.ended_at or now]
    scale = TimeScale(moments, [(phase.start, phase.end) for phase in phases if phase.kind in ("model", "tool")])
    lanes = _LaneBuilder(visit.url("runs"), run, scale, spans, now)
    compressed = [
        Mark(_percent(gap.x), _percent(gap.width), duration_between(gap.start, gap.end)) for gap in scale.compressed
    ]
    runs_without_calls = len({row.run.id for row in rows} - spans.keys())
    ticks = _ticks(scale)
    earlier, later = window[0] - 1 or None, last + _EVENTS_DRAWN if last < run.last_sequence else None
    return Timeline(
        list(lanes.of_page(rows)), ticks, compressed, _gap_labels(scale), window, runs_without_calls, earlier, later
    )


def _windows(run: Run, window: range, rows: Sequence[TreeRow]) -> dict[Run, range]:
    """Which events to draw: the run's own, and then whole runs while there is room, starting with its descendants."""
    windows, room = {run: window}, _EVENTS_DRAWN - len(window)
    for other in sorted((row.run for row in rows), key=lambda other: run.id not in other.lineage):
        if other.id != run.id and other.last_sequence <= room:
            windows[other], room = range(1, other.last_sequence + 1), room - other.last_sequence
    return windows


@dataclass
class _LaneBuilder:
    runs_url: str
    run: Run
    scale: TimeScale
    spans: dict[int, list[Span]]
    now: datetime

    def of_page(self, rows: Sequence[TreeRow]) -> Iterator[Lane]:
        ids = {row.run.id for row in rows}
        children: dict[int | None, list[TreeRow]] = defaultdict(list)
        for row in rows:
            children[row.run.parent_run_id if row.run.parent_run_id in ids else None].append(row)
        for top in children[None]:
            yield from self._of_run(top, children)

    def _of_run(self, row: TreeRow, children: dict[int | None, list[TreeRow]]) -> Iterator[Lane]:
        """The run's lane, and those of its calls and children. A child's lane replaces the call that launched it."""
        run, below = row.run, children[row.run.id]
        yield self._run_lane(row)
        launched = {child.run.id for child in below}
        calls = [span for span in self.spans.get(run.id, ()) if span.child_run_id not in launched]
        items: list[Span | TreeRow] = [*calls, *below]
        for item in sorted(items, key=lambda item: item.start if isinstance(item, Span) else item.run.inserted_at):
            if isinstance(item, Span):
                yield self._span_lane(run, item)
            else:
                yield from self._of_run(item, children)

    def _run_lane(self, row: TreeRow) -> Lane:
        run, badge = row.run, badge_for(row.state)
        end = run.ended_at or self.now
        return Lane(
            id=f"lane-{run.id}",
            label=run.name,
            url=f"{self.runs_url}/{run.id}?tab=timeline",
            indent=min(run.depth, _MAX_INDENT),
            icon=badge.icon,
            colour=badge.colour,
            took=duration_between(run.inserted_at, end),
            bars=[self._bar(badge.colour, badge.word, run.inserted_at, end)],
            description=badge.word,
            is_run=True,
            is_current=run.id == self.run.id,
        )

    def _span_lane(self, run: Run, span: Span) -> Lane:
        visible = [phase for phase in span.phases if phase.end > phase.start or phase.kind == "failure"]
        bars = [self._bar(kind, _PHASE_LABELS[kind], start, end) for kind, start, end in visible or span.phases[:1]]
        if span.is_open and bars[-1].kind == span.phases[-1].kind == span.work != "wait":
            bars[-1] = bars[-1]._replace(kind="running", label=f"{bars[-1].label} so far")
        failed = span.phases[-1].kind == "failure"
        return Lane(
            id=f"lane-{run.id}-{span.sequence}",
            label=span.label,
            url=f"{self.runs_url}/{run.id}?tab=events&at={span.sequence}#event-{span.sequence}",
            indent=min(run.depth, _MAX_INDENT) + 1,
            icon="failed" if failed else {"model": "model", "tool": "tool"}.get(span.work, "clock"),
            colour="red" if failed else "",
            took=duration_between(span.start, span.phases[-1].end),
            bars=bars,
            description=", ".join(bar.label for bar in bars),
        )

    def _bar(self, kind: str, word: str, start: datetime, end: datetime) -> Mark:
        left = min(self.scale.x(start), 100 - _MIN_BAR_WIDTH)
        width = max(self.scale.x(end) - left, _MIN_BAR_WIDTH)
        return Mark(_percent(left), _percent(width), f"{word}: {duration_between(start, end)}", kind)


def _ticks(scale: TimeScale) -> list[Mark]:
    """Each tick counts from the end of the compressed wait before it. In a total of hours, seconds would not show."""
    min_interval = scale.time_per_percent * _TICK_WIDTH
    interval = next(
        (interval for interval in _TICK_INTERVALS if interval >= min_interval), timedelta(days=min_interval.days + 1)
    )
    ticks = [Mark(_percent(0), "", "0")]
    starts, ends = (
        [scale.start, *(gap.end for gap in scale.compressed)],
        [*(gap.start for gap in scale.compressed), scale.end],
    )
    for start, end in zip(starts, ends, strict=True):
        for moment in (start + interval * count for count in range(1, (end - start) // interval + 1)):
            label = re.sub(r"\.0| 0\w", "", duration_between(start, moment))
            if (x := scale.x(moment)) <= _LAST_TICK:
                ticks.append(Mark(_percent(x), "", label if start == scale.start else f"+{label}"))
    return ticks


def _gap_labels(scale: TimeScale) -> list[Mark]:
    """Where two labels would overlap, only the longer wait gets one."""
    placed: dict[float, str] = {}
    for gap in sorted(scale.compressed, key=lambda gap: gap.start - gap.end):
        middle = gap.x + gap.width / 2
        if all(abs(middle - other) >= _LABEL_WIDTH for other in placed):
            placed[middle] = duration_between(gap.start, gap.end)
    return [Mark(_percent(x), "", label) for x, label in sorted(placed.items())]


def _percent(x: float) -> str:
    return f"{x:.2f}%"
