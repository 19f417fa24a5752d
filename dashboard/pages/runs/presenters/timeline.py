"""A page of a tree against time: a bar for each run, and under it one for each of its calls."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.badges import badge_for
from handrail_server.dashboard.pages.runs.presenters.spans import Span, read_spans
from handrail_server.dashboard.pages.runs.presenters.time_scale import TimeScale
from handrail_server.dashboard.pages.runs.presenters.tree import Tree, TreeRow
from handrail_server.dashboard.templatetags.pages import lasted
from handrail_server.runs.models import Run
from handrail_server.tenants.base.clock import now_ms, to_datetime

_EVENTS_DRAWN = 200
_DEEPEST_INDENT = 6
_THINNEST_BAR = 0.4
_TICK_WIDTH, _LAST_TICK = 12, 90
_STEPS = (
    *(timedelta(milliseconds=count) for count in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(timedelta(seconds=count * unit) for unit in (1, 60) for count in (1, 2, 5, 10, 15, 30)),
    *(timedelta(hours=count) for count in (1, 2, 3, 6, 12)),
)
_LABEL_WIDTH = 20
KINDS = {"model": "Model", "tool": "Tool", "person": "Waiting for a person", "wait": "Other wait", "failure": "Failed"}
_LEGEND = {"running": "Running", **KINDS}


class Mark(NamedTuple):
    """A bar, a shrunk wait or a tick. Its place is text, which a template leaves as it is in any locale."""

    x: str
    width: str
    label: str
    kind: str = ""


@dataclass(frozen=True)
class Lane:
    id: str
    label: str
    url: str
    indent: int
    icon: str
    colour: str
    took: str
    bars: list[Mark]
    told: str
    """What the bars show, in words."""
    is_run: bool = False
    is_current: bool = False


@dataclass(frozen=True)
class Timeline:
    lanes: list[Lane]
    ticks: list[Mark]
    shrunk: list[Mark]
    shrunk_labels: list[Mark]
    window: range
    """The events of the run that are drawn."""
    folded: int
    """The runs that are drawn without their calls."""
    earlier: int | None
    later: int | None
    """The `through` of the windows before and after this one."""
    legend = tuple(_LEGEND.items())


def read_timeline(visit: Visit, run: Run, tree: Tree) -> Timeline:
    now, branches = to_datetime(now_ms()), tree.branches
    last = min(visit.number("through") or run.last_sequence, run.last_sequence)
    window = range(max(last - _EVENTS_DRAWN, 0) + 1, last + 1)
    windows = _windows(run, window, branches)
    spans = read_spans(windows, now)
    phases = [phase for each in spans.values() for span in each for phase in span.phases]
    # A part of a long run gets the whole axis, and the bars that reach beyond it are cut.
    beyond = {run.id, *run.lineage} if len(window) < run.last_sequence and phases else set()
    moments = [moment for phase in phases for moment in (phase.start, phase.end)]
    for each in (branch.run for branch in branches if branch.run.id not in beyond):
        moments += [each.inserted_at, each.ended_at or now]
    scale = TimeScale(moments, [(phase.start, phase.end) for phase in phases if phase.kind in ("model", "tool")])
    lanes = _Lanes(visit.url("runs"), run, scale, spans, now)
    shrunk = [Mark(_percent(gap.x), _percent(gap.width), lasted(gap.start, gap.end)) for gap in scale.shrunk]
    folded = len({branch.run.id for branch in branches} - spans.keys())
    ticks = _ticks(scale)
    earlier, later = window[0] - 1 or None, last + _EVENTS_DRAWN if last < run.last_sequence else None
    return Timeline(list(lanes.of_page(branches)), ticks, shrunk, _shrunk_labels(scale), window, folded, earlier, later)


def _windows(run: Run, window: range, branches: Sequence[TreeRow]) -> dict[Run, range]:
    """The run's own calls are drawn, then those of other runs while there is room, beginning with those below it."""
    windows, room = {run: window}, _EVENTS_DRAWN - len(window)
    for other in sorted((branch.run for branch in branches), key=lambda other: run.id not in other.lineage):
        if other.id != run.id and other.last_sequence <= room:
            windows[other], room = range(1, other.last_sequence + 1), room - other.last_sequence
    return windows


@dataclass
class _Lanes:
    runs_url: str
    run: Run
    scale: TimeScale
    spans: dict[int, list[Span]]
    now: datetime

    def of_page(self, branches: Sequence[TreeRow]) -> Iterator[Lane]:
        ids = {branch.run.id for branch in branches}
        children: dict[int | None, list[TreeRow]] = defaultdict(list)
        for branch in branches:
            children[branch.run.parent_run_id if branch.run.parent_run_id in ids else None].append(branch)
        for top in children[None]:
            yield from self._of_run(top, children)

    def _of_run(self, branch: TreeRow, children: dict[int | None, list[TreeRow]]) -> Iterator[Lane]:
        """A child's bar stands in for the call that launched it."""
        run, below = branch.run, children[branch.run.id]
        yield self._run_lane(branch)
        launched = {child.run.id for child in below}
        calls = [span for span in self.spans.get(run.id, ()) if span.child_run_id not in launched]
        items: list[Span | TreeRow] = [*calls, *below]
        for item in sorted(items, key=lambda item: item.start if isinstance(item, Span) else item.run.inserted_at):
            if isinstance(item, Span):
                yield self._span_lane(run, item)
            else:
                yield from self._of_run(item, children)

    def _run_lane(self, branch: TreeRow) -> Lane:
        run, look = branch.run, badge_for(branch.state)
        end = run.ended_at or self.now
        return Lane(
            id=f"lane-{run.id}",
            label=run.name,
            url=f"{self.runs_url}/{run.id}?tab=timeline",
            indent=min(run.depth, _DEEPEST_INDENT),
            icon=look.icon,
            colour=look.colour,
            took=lasted(run.inserted_at, end),
            bars=[self._bar(look.colour, look.word, run.inserted_at, end)],
            told=look.word,
            is_run=True,
            is_current=run.id == self.run.id,
        )

    def _span_lane(self, run: Run, span: Span) -> Lane:
        lasting = [phase for phase in span.phases if phase.end > phase.start or phase.kind == "failure"]
        bars = [self._bar(kind, KINDS[kind], start, end) for kind, start, end in lasting or span.phases[:1]]
        if span.is_open and bars[-1].kind == span.phases[-1].kind == span.work != "wait":
            bars[-1] = bars[-1]._replace(kind="running", label=f"{bars[-1].label} so far")
        failed = span.phases[-1].kind == "failure"
        return Lane(
            id=f"lane-{run.id}-{span.sequence}",
            label=span.label,
            url=f"{self.runs_url}/{run.id}?tab=events&at={span.sequence}#event-{span.sequence}",
            indent=min(run.depth, _DEEPEST_INDENT) + 1,
            icon="failed" if failed else {"model": "model", "tool": "tool"}.get(span.work, "clock"),
            colour="red" if failed else "",
            took=lasted(span.start, span.phases[-1].end),
            bars=bars,
            told=", ".join(bar.label for bar in bars),
        )

    def _bar(self, kind: str, word: str, start: datetime, end: datetime) -> Mark:
        left = min(self.scale.x(start), 100 - _THINNEST_BAR)
        width = max(self.scale.x(end) - left, _THINNEST_BAR)
        return Mark(_percent(left), _percent(width), f"{word}: {lasted(start, end)}", kind)


def _ticks(scale: TimeScale) -> list[Mark]:
    """Each counts from the end of the shrunk wait before it. After hours, seconds would not show in a total."""
    least = scale.per_hundredth * _TICK_WIDTH
    step = next((step for step in _STEPS if step >= least), timedelta(days=least.days + 1))
    ticks = [Mark(_percent(0), "", "0")]
    starts, ends = [scale.start, *(gap.end for gap in scale.shrunk)], [*(gap.start for gap in scale.shrunk), scale.end]
    for start, end in zip(starts, ends, strict=True):
        for moment in (start + step * count for count in range(1, (end - start) // step + 1)):
            label = re.sub(r"\.0| 0\w", "", lasted(start, moment))
            if (x := scale.x(moment)) <= _LAST_TICK:
                ticks.append(Mark(_percent(x), "", label if start == scale.start else f"+{label}"))
    return ticks


def _shrunk_labels(scale: TimeScale) -> list[Mark]:
    """Where two would overlap, the longer wait gets the label."""
    placed: dict[float, str] = {}
    for gap in sorted(scale.shrunk, key=lambda gap: gap.start - gap.end):
        middle = gap.x + gap.width / 2
        if all(abs(middle - other) >= _LABEL_WIDTH for other in placed):
            placed[middle] = lasted(gap.start, gap.end)
    return [Mark(_percent(x), "", label) for x, label in sorted(placed.items())]


def _percent(x: float) -> str:
    return f"{x:.2f}%"
