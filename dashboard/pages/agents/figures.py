"""The figures of a version as a page shows them, each with the number of runs behind it."""

from typing import NamedTuple

from handrail_server.dashboard.pages.components.formatting import format_duration
from handrail_server.runs.queries.agent_stats import percentage
from handrail_server.runs.queries.version_stats import FEW_RUNS, MAX_RUNS, VersionStats
from handrail_server.tenants.base.money import format_dollars
from handrail_server.tenants.base.text import counted

_NONE = "\N{EN DASH}"


class Figure(NamedTuple):
    label: str
    value: str
    basis: str
    is_uncertain: bool
    """Whether so few runs are behind it that a difference from another version may be chance."""


def figures_of(stats: VersionStats) -> list[Figure]:
    """Empty if there is nothing to show."""
    if not (stats.runs or stats.rated):
        return []

    def rate(label: str, count: int) -> Figure:
        value = percentage(count, stats.finished) if stats.finished else _NONE
        return Figure(label, value, f"{count} of {_runs(stats.finished)}", stats.finished < FEW_RUNS)

    no_cost = "Unpriced" if stats.finished else _NONE
    cost = no_cost if stats.mean_cost is None else format_dollars(stats.mean_cost)
    time = _NONE if stats.median_seconds is None else format_duration(stats.median_seconds)
    thumbs = f"{stats.thumbs_up:,} up, {stats.thumbs_down:,} down" if stats.rated else _NONE
    return [
        rate("Failed", stats.failed),
        rate("Denied", stats.denied),
        Figure("Mean cost", cost, _runs(stats.priced), stats.priced < FEW_RUNS),
        Figure("Median time", time, _runs(stats.completed), stats.completed < FEW_RUNS),
        Figure("Feedback", thumbs, _runs(stats.rated), stats.rated < FEW_RUNS),
    ]


def notes_on(stats: VersionStats) -> list[str]:
    """What the figures leave out."""
    unpriced, wait = stats.finished - stats.priced, format_duration(stats.median_wait_seconds or 0)
    notes = {
        f"Only the latest runs are counted, {MAX_RUNS} at most.": stats.is_sample,
        f"Left out: {_runs(stats.live, 'live ')}.": stats.live,
        f"Left out: {_runs(stats.cancelled, 'cancelled ')}.": stats.cancelled,
        f"The cost leaves out {_runs(unpriced)} that called a model without prices.": unpriced,
        f"The time leaves out waits for people: a median of {wait}, in {_runs(stats.waited)}.": stats.waited,
        f"A rule denied a call in {_runs(stats.denied_by_rule)}. The policy has no versions.": stats.denied_by_rule,
        f"{_runs(stats.spanned_change)} went on with this version after the next was saved.": stats.spanned_change,
        "The search index is catching up, so the latest denials may be missing.": stats.index_behind,
    }
    return [note for note, applies in notes.items() if applies]


def _runs(count: int, kind: str = "") -> str:
    return counted(count, f"{kind}run")
