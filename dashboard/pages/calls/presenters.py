"""A call's row, and the counts above the rows."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from handrail.wire import to_json
from handrail_server.dashboard.pages.components.badges import Badge
from handrail_server.runs.queries.calls import CallCount, ListedCall
from handrail_server.tenants.base.text import counted, truncate

OUTCOME_BADGES = {
    "succeeded": Badge("green", "done", "Ran"),
    "failed": Badge("red", "failed", "Failed"),
    "unknown": Badge("amber", "warning", "May have run"),
    "running": Badge("blue", "running", "Running"),
    "waiting": Badge("grey", "queued", "Waiting"),
    "denied": Badge("red", "shield", "Denied"),
    "not_run": Badge("grey", "stopped", "Never sent"),
}
VERDICT_LABELS = {"allow": "Allowed by policy", "ask": "Needed approval", "deny": "Denied by policy"}

_MAX_ARGUMENTS = 6
_MAX_CHARS = 80


class ShownArgument(NamedTuple):
    name: str
    value: str | None
    """None if an approver removed the argument."""
    original: str | None
    """The model's value, if an approver changed or removed it."""


@dataclass(frozen=True)
class CallRow:
    call: ListedCall
    badge: Badge
    decision: str
    arguments: list[ShownArgument]
    more_arguments: int


def call_row(call: ListedCall, filtered_argument: str) -> CallRow:
    """The argument that the filter names comes first, and then those that were edited."""
    original = call.arguments if call.original_arguments is None else call.original_arguments
    edited = {name for name, value in original.items() if call.arguments.get(name, ...) != value}
    first = filtered_argument.partition("=")[0].partition(".")[0].strip()
    names = sorted(call.arguments | original, key=lambda name: (name != first, name not in edited))
    shown = [
        ShownArgument(
            _short(name),
            _short(call.arguments[name]) if name in call.arguments else None,
            _short(original[name]) if name in edited else None,
        )
        for name in islice(names, _MAX_ARGUMENTS)
    ]
    return CallRow(call, OUTCOME_BADGES[call.outcome], _decision(call), shown, len(names) - len(shown))


def outcome_counts(count: CallCount) -> list[tuple[str, Badge, str]]:
    """Each outcome that some call has, with its badge and its number of calls."""
    return [
        (name, badge, f"{count.outcomes[name]:,}") for name, badge in OUTCOME_BADGES.items() if count.outcomes[name]
    ]


def count_sentence(count: CallCount) -> str:
    """For example "12 calls · 3 users affected, of 5 · 2 calls without a user"."""
    parts = [counted(count.calls, "call")]
    if count.users:
        of_all = f", of {count.users:,}" if count.users > count.users_affected else ""
        parts.append(f"{counted(count.users_affected, 'user')} affected{of_all}")
    if count.calls_without_user:
        anonymous = f"{counted(count.calls_without_user, 'call')} without a user"
        parts.append(anonymous if count.users else "no end user is named")
    return " · ".join(parts)


def _decision(call: ListedCall) -> str:
    approved = f"Approved by {', '.join(call.approvers)}" if call.approvers else ""
    denied = f"Denied by {call.denied_by}" if call.denied_by else ""
    return ". ".join(filter(None, (approved, denied))) or VERDICT_LABELS.get(call.verdict or "", "No verdict")


def _short(value: Any) -> str:
    return truncate(value if isinstance(value, str) and value.strip() else to_json(value), _MAX_CHARS)
