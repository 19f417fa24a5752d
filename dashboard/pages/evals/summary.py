"""Puts an eval's totals, and the rows of its cases, into words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Q
from django.db.models.functions import Left

from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.badges import Badge
from handrail_server.dashboard.pages.components.formatting import format_duration, short_number
from handrail_server.dashboard.pages.components.payloads import one_line
from handrail_server.runs.evals import queries
from handrail_server.runs.evals.schema import CaseReport, EvalFigures, EvalTotals, SideEffectChange
from handrail_server.runs.models import Run
from handrail_server.tenants.base.money import format_dollars, format_usd
from handrail_server.tenants.base.text import counted

CASE_FILTERS = {
    "changed": Q(outcome="changed"),
    "same": Q(outcome="same"),
    "error": Q(outcome="error"),
    "all": Q(),
    # A report is stored as JSON text. Each of these keys occurs only in the items of one of its lists.
    "effects": Q(report__contains='"gained":'),
    "corrected": Q(report__contains='"correction":'),
    "stopped": Q(report__contains='"made_by":'),
    "failing": Q(report__regex=r'"result": ?"(failed|unjudged)"') | Q(report=None, outcome="error"),
}
NARROW_FILTERS = {
    "effects": "Other side effects",
    "corrected": "Corrected",
    "stopped": "Stopped by policy",
    "failing": "Checks not passed",
}
"""The labels of the filters that have a tab only while they are in use."""
CORRECTION_TAGS = {
    "repeated": Badge("red", "failed", "Repeats the mistake"),
    "matches_edit": Badge("green", "done", "Matches the edit"),
    "avoided": Badge("green", "done", "Avoids the call"),
    "different": Badge("amber", "warning", "Calls it another way"),
}
STOP_TAGS = {"ask": Badge("amber", "shield", "Policy would ask"), "deny": Badge("red", "shield", "Policy would deny")}
CHECK_TAGS = {
    "passed": Badge("green", "done", "Check passed"),
    "failed": Badge("red", "failed", "Check failed"),
    "unjudged": Badge("amber", "warning", "Check not judged"),
}
DIFFERENCES = {
    "calls": "Other calls",
    "arguments": "Other arguments",
    "invalid_output": "Breaks the output schema",
    "wording": "Other meaning, says the judge model",
}
_MAX_TAGS = 3
_TASK_CHARS = 400


class Comparison(NamedTuple):
    """One figure of the draft, against the recording and the control."""

    label: str
    icon: str
    draft: str
    against: list[tuple[str, str, str]]
    """The change in percent, the other side's name, and its figure."""


@dataclass(frozen=True)
class CaseRow:
    case: queries.EvalCase
    state: str
    has_run: bool
    task: str
    difference: str
    tags: list[Badge]


def comparisons(totals: EvalTotals) -> list[Comparison]:
    others = {"recorded": totals.recorded} | ({"control": totals.control.figures} if totals.control else {})

    def compare(
        label: str, icon: str, read: Callable[[EvalFigures], int | None], write: Callable[[int], str]
    ) -> Comparison:
        def text(amount: int | None) -> str:
            return "Unpriced" if amount is None else write(amount)

        own = read(totals.draft)
        against = [(_percent_change(own, read(each)), name, text(read(each))) for name, each in others.items()]
        return Comparison(label, icon, text(own), against)

    return [
        compare("Cost", "chart", lambda each: None if each.unpriced_calls else each.cost, format_dollars),
        compare("Tokens", "model", lambda each: each.input_tokens + each.output_tokens, short_number),
        compare("Model time", "clock", lambda each: each.model_ms, lambda ms: format_duration(ms / 1000)),
    ]


def headline(totals: EvalTotals) -> str:
    """Cases with an error were not compared, so they count on neither side."""
    if not (compared := totals.same + totals.changed):
        return "No case could be compared" if totals.error else "No case is done"
    cases = counted(compared, "case")
    if totals.changed:
        return f"{totals.changed:,} of {cases} changed"
    # A model can reply as it did, and the run still go another way.
    if stopped := totals.stopped_calls.ask + totals.stopped_calls.deny:
        return f"No change in {cases}, but policy would stop {counted(stopped, 'call')}"
    return f"No change in {cases}"


def side_effect_sums(totals: EvalTotals) -> SideEffectChange:
    sums = {kind: sum(getattr(each, kind) for each in totals.side_effects) for kind in ("gained", "lost", "altered")}
    return SideEffectChange(tool="", **sums)


def dollars(usd: str | None) -> str:
    return "Unpriced" if usd is None else format_usd(usd)


def state_of(eval: queries.Eval) -> str:
    return "blocked" if eval.blocked_on else eval.status


def case_rows(visit: Visit, cases: Sequence[queries.EvalCase], is_running: bool) -> list[CaseRow]:
    runs = Run.objects.filter(id__in=[case.run_id for case in cases])
    # A listed id may be another tenant's. A filter on the tenant could make the database read all of its runs.
    messages = runs.values_list("id", "tenant_id", Left("user_message", _TASK_CHARS))
    tasks = {id: one_line(text) for id, tenant_id, text in messages if tenant_id == visit.tenant.id}
    return [
        CaseRow(
            case,
            case_state(case, is_running),
            case.run_id in tasks,
            tasks.get(case.run_id, ""),
            _first_difference(case.report),
            _tags(case.report)[:_MAX_TAGS] if case.report else [],
        )
        for case in cases
    ]


def case_state(case: queries.EvalCase, is_running: bool) -> str:
    return case.outcome or ("queued" if is_running else "skipped")


def _first_difference(report: CaseReport | None) -> str:
    if not (report and report.differences):
        return ""
    first = report.differences[0]
    return f"{DIFFERENCES[first.kind]} at step {first.step}"


def _tags(report: CaseReport) -> list[Badge]:
    tags = [CHECK_TAGS[check.result] for check in report.checks if check.result != "passed"]
    tags += [STOP_TAGS[call.verdict] for call in report.stopped_calls]
    tags += [CORRECTION_TAGS[each.result] for each in report.corrections]
    for change in report.side_effects:
        kinds = (kind for kind in ("gained", "lost", "altered") if getattr(change, kind))
        tags += [Badge("grey", "tool", f"{change.tool} {kind}") for kind in kinds]
    return list(dict.fromkeys(tags))


def _percent_change(own: int | None, other: int | None) -> str:
    if own is None or not other:
        return ""
    percent = round((own - other) * 100 / other)
    return f"{percent:+,}%".replace("-", "\N{MINUS SIGN}") if percent else "±0%"
