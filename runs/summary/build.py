"""Builds a run's summary, with less and less detail until it fits the size limit."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from django.db.models import Count, Q, QuerySet, Sum, TextField
from django.db.models.functions import Cast

from handrail.wire import to_json
from handrail_server.agents.config.cache import current_config, definition_at
from handrail_server.runs.models import Run
from handrail_server.runs.queries.status import RunStatus
from handrail_server.runs.summary.schema import (
    ChildrenRollUp,
    Counters,
    Drill,
    Summary,
    SummaryAgent,
    TimelineEntry,
    ToolUse,
)
from handrail_server.runs.summary.signals import signals_of
from handrail_server.runs.summary.tally import OTHERS, Entry, Tally, ToolCounts
from handrail_server.runs.summary.tally_cache import EXCERPT_CHARS, Excerpts, read_tally
from handrail_server.tenants.base.clock import now_ms, to_datetime
from handrail_server.tenants.base.money import cost_usd
from handrail_server.tenants.base.text import counted

MAX_BYTES = 9_900
"""Leaves room for REST's envelope within 10,000 bytes."""
MODEL_CALL = "(model call)"
_DETAIL_LEVELS = ((EXCERPT_CHARS, 30), (EXCERPT_CHARS, 10), (60, 10), (30, 5), (10, 3))
"""For each attempt, the length of an excerpt and the number of tools listed. The last level fits any run."""
_MAX_FAILED_RUN_IDS = 5
_SUMMED_COLUMNS = ("input_tokens", "output_tokens", "cost", "requests", "unpriced_calls")
_BLANKS = re.compile(r"[\s\x00-\x1f]+")


def summarise(run: Run, status: RunStatus) -> Summary:
    (tally, excerpts), now = read_tally(run), to_datetime(now_ms())
    counters = _counters(run, tally, (run.ended_at or now) - run.inserted_at)
    signals, children, agent = signals_of(run, status, tally, now), _roll_up_descendants(run), _agent(run)
    reason = run.error or status.blocked_on or (status.waiting_for and status.waiting_for.question)
    for chars, tools in _DETAIL_LEVELS:
        summary = Summary(
            run_id=run.id,
            agent=agent,
            parent_run_id=run.parent_run_id,
            depth=run.depth,
            verdict=status.status,
            state=status.state,
            reason=_excerpt(reason, chars * 4) if reason else None,
            headline=" ".join([_headline(run, status, counters), *(signal.detail for signal in signals[:1])]),
            counters=counters,
            cost_usd=cost_usd(run.cost, run.requests, run.unpriced_calls),
            unpriced_calls=run.unpriced_calls,
            children=children,
            tools_used=_tools_used(tally, tools),
            timeline=_timeline(tally, excerpts, chars),
            signals=signals,
            drill=Drill(first_failure=tally.first_failure, terminal=tally.terminal),
        )
        if len(to_json(summary.model_dump()).encode()) <= MAX_BYTES:
            break
    return summary


def _agent(run: Run) -> SummaryAgent:
    agent = current_config(run.tenant_id).agents[run.agent_id]
    max_steps = definition_at(agent, run.agent_version).max_steps
    return SummaryAgent(id=agent.id, name=agent.name, model=run.model, max_steps=max_steps)


def _counters(run: Run, tally: Tally, duration: timedelta) -> Counters:
    events = tally.events
    return Counters(
        steps=run.step,
        llm_calls=run.requests,
        tool_calls=events["tool_call"],
        tool_errors=sum(use.errors for use in tally.tools.values()),
        duplicates_skipped=events["tool_duplicate"],
        subagents=events["subagent_launched"],
        retries=events["retry"],
        input_tokens=run.input_tokens,
        output_tokens=run.output_tokens,
        duration_ms=max(duration // timedelta(milliseconds=1), 0),
    )


def _headline(run: Run, status: RunStatus, counters: Counters) -> str:
    state = status.state.replace("_", " ").capitalize()
    when = f"after {counted(run.step, 'step')}" if run.ended_at else f"at step {run.step:,}"
    calls = counted(counters.tool_calls, "tool call") if counters.tool_calls else "no tool calls"
    errors = f", of which {counters.tool_errors:,} failed" if counters.tool_errors else ""
    if run.is_direct:
        return f"{state}, with a tool call from an MCP client{', which failed' if errors else ''}."
    return f"{state} {when}, with {calls}{errors}." if run.step else f"{state} before its first step."


def _tools_used(tally: Tally, max_tools: int) -> dict[str, ToolUse]:
    def order(name: str) -> tuple[bool, int]:
        return name == OTHERS, -tally.tools[name].calls

    names = sorted(tally.tools, key=order)
    used = {name: _total([tally.tools[name]]) for name in names[:max_tools]}
    return used | {OTHERS: _total(tally.tools[name] for name in names[max_tools:])} if names[max_tools:] else used


def _total(uses: Iterable[ToolCounts]) -> ToolUse:
    calls, errors, pending = map(sum, zip(*((use.calls, use.errors, use.pending) for use in uses), strict=True))
    return ToolUse(calls=calls, errors=errors, pending=pending)


def _timeline(tally: Tally, excerpts: Excerpts, chars: int) -> list[TimelineEntry]:
    def show(entry: Entry) -> TimelineEntry:
        fields = {"step": entry.step, "count": entry.count, "seq": (entry.first, entry.last)}
        if entry is tally.elided:
            return TimelineEntry.model_validate({**fields, "class": "elided", "call": None, "result": None})
        call = _excerpt(f"{entry.tool} {excerpts.get(entry.arguments, '')}", chars) if entry.arguments else MODEL_CALL
        result = _excerpt(excerpts.get(entry.result, ""), chars) if entry.result else None
        return TimelineEntry.model_validate({**fields, "class": entry.outcome, "call": call, "result": result})

    return [show(entry) for entry in (*tally.head, tally.elided, *tally.tail) if entry]


def _excerpt(text: str, chars: int) -> str:
    return _BLANKS.sub(" ", text if len(text) <= chars else f"{text[: chars - 1]}…").strip()


def _roll_up_descendants(run: Run) -> ChildrenRollUp:
    descendants = _descendants(run)
    counts: dict[str, int] = {}
    totals: Counter[str] = Counter()
    by_state = descendants.values_list("state").annotate(Count("id"), *(Sum(name) for name in _SUMMED_COLUMNS))
    for state, runs, *sums in by_state:
        counts[state] = runs
        totals.update(dict(zip(_SUMMED_COLUMNS, map(int, sums), strict=True)))
    failed = descendants.filter(state="failed").order_by("id").values_list("id", flat=True)
    return ChildrenRollUp(
        runs=sum(counts.values()),
        states=dict(sorted(counts.items())),
        failed_run_ids=list(failed[:_MAX_FAILED_RUN_IDS]) if "failed" in counts else [],
        input_tokens=totals["input_tokens"],
        output_tokens=totals["output_tokens"],
        cost_usd=cost_usd(totals["cost"], totals["requests"], totals["unpriced_calls"]),
        unpriced_calls=totals["unpriced_calls"],
    )


def _descendants(run: Run) -> QuerySet[Run]:
    """A descendant's `lineage` begins with the lineage of the run's children, so its JSON text is matched by prefix."""
    of_children = to_json([*run.lineage, run.id])
    tree = Run.objects.filter(root_run_id=run.root_run_id).alias(path=Cast("lineage", TextField()))
    return tree.filter(Q(path=of_children) | Q(path__startswith=f"{of_children[:-1]},"))
