"""Signals: what went wrong in a run, or is likely to. Each kind appears at most once, and describes its worst case."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from handrail_server.agents.tools.web_tools import WEB_TOOLS
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.model_requests import stored_prompt
from handrail_server.runs.models import Run
from handrail_server.runs.queries.status import RunStatus
from handrail_server.runs.summary.schema import Signal
from handrail_server.runs.summary.tally import OTHERS, Tally, ToolCounts
from handrail_server.tenants.base.text import counted

_FAILURES_IN_A_ROW = 3
_OVERDUE_MINUTES = 5
_SEVERITIES = ("error", "warning", "info")


def signals_of(run: Run, status: RunStatus, tally: Tally, now: datetime) -> list[Signal]:
    """The most severe first."""
    found = [
        *_about_steps(run, tally),
        *_about_tools(run, tally),
        *_about_results(run, tally, now),
        *_about_people(run, status, tally),
    ]
    return sorted(found, key=lambda signal: _SEVERITIES.index(signal.severity))


def _about_steps(run: Run, tally: Tally) -> Iterator[Signal]:
    if loop := tally.loop:
        detail = f"It called {loop.tool} with the same arguments at least {loop.times} times."
        yield Signal(kind="loop", severity="error", detail=detail, seq=loop.sequence)
    if run.failure_reason == "max_steps":
        steps = counted(run.step - (run.forked_from_step or 0), "step")
        detail = f"It had not finished after {steps}, which is all that its agent allows."
        yield Signal(kind="max_steps", severity="error", detail=detail, seq=tally.terminal or tally.sequence)
    if storm := tally.storm:
        detail = f"One model call was retried {storm.times:,} times."
        yield Signal(kind="retry_storm", severity="warning", detail=detail, seq=storm.sequence)


def _about_tools(run: Run, tally: Tally) -> Iterator[Signal]:
    if unknown := tally.unknown:
        detail = f"It called {unknown.tool}, which it was not offered.{_and_others(unknown.times, 'call')}"
        yield Signal(kind="unknown_tool", severity="error", detail=detail, seq=unknown.sequence)
    if failing := {name: counts for name, counts in tally.tools.items() if name != OTHERS and _is_failing(counts)}:
        name, counts = max(failing.items(), key=lambda item: item[1].failures)
        others = _and_others(len(failing), "tool")
        detail = f"{name} failed in {counts.failures:,} of {counted(counts.calls, 'call')}.{others}"
        yield Signal(kind="tool_failing", severity="warning", detail=detail, seq=counts.first_failure)
    # A fork gets no signal for unused tools, because it may have used them in the steps that it inherited.
    if run.state in ("completed", "idle") and tally.tools.keys() <= {"finish"} and not run.forked_from_step:
        offered = stored_prompt(run.tenant_id, tally.prompt).tools_by_name if tally.prompt else {}
        if own := [name for name in offered if name not in BUILTINS and name not in WEB_TOOLS]:
            which = own[0] if len(own) == 1 else f"{own[0]} and {counted(len(own) - 1, 'other tool')}"
            detail = f"It was offered {which}, and answered without a call."
            yield Signal(kind="no_tool_use", severity="info", detail=detail, seq=tally.reply)


def _is_failing(counts: ToolCounts) -> bool:
    return counts.longest_streak >= _FAILURES_IN_A_ROW or counts.failures * 2 > counts.calls


def _about_results(run: Run, tally: Tally, now: datetime) -> Iterator[Signal]:
    if lost := tally.unreturned:
        detail = f"A call to {lost.tool} never returned, and may have run.{_and_others(lost.times, 'call')}"
        yield Signal(kind="unreturned_call", severity="warning", detail=detail, seq=lost.sequence)
    elif (owed := tally.owed) and now - run.updated_at >= timedelta(minutes=_OVERDUE_MINUTES):
        detail = f"A call to {owed.tool} has had no result for over {_OVERDUE_MINUTES} minutes."
        yield Signal(kind="unreturned_call", severity="warning", detail=detail, seq=owed.sequence)


def _about_people(run: Run, status: RunStatus, tally: Tally) -> Iterator[Signal]:
    if ask := status.waiting_for:
        whose = "It waits" if ask.run_id == run.id else f"Run #{ask.run_id}, below it, waits"
        detail = f"{whose} for a person to {'answer' if ask.kind == 'question' else 'decide'} ask #{ask.id}."
        yield Signal(kind="parked_unanswered", severity="warning", detail=detail, seq=tally.asked_at or tally.sequence)
    elif expired := tally.expired:
        detail = f"{counted(expired.times, 'ask')} expired before anyone answered."
        yield Signal(kind="parked_unanswered", severity="warning", detail=detail, seq=expired.sequence)


def _and_others(total: int, noun: str) -> str:
    return f" The same goes for {counted(total - 1, f'other {noun}')}." if total > 1 else ""
