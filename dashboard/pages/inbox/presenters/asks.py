"""What the form of an open approval shows: the call as it is, an edit of it, or that edit's differences.

JOINED: An ask to raise a usage limit: its new limits as fields, and those fields as the decision's arguments.

JOINED: An ask, ready for its form.

JOINED: An ask in one line of words, for lists.
"""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet, TextField
from django.db.models.functions import Left

from handrail.text import read_json
from handrail.wire import to_json
from handrail_server.dashboard.pages.base.forms.drafts import Draft
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.invisible_characters import escape_invisible
from handrail_server.dashboard.pages.components.payloads import Prose, pretty_json, prose
from handrail_server.dashboard.pages.inbox.forms import COST_LIMIT, LIMIT_UNITS, read_edited_arguments
from handrail_server.dashboard.pages.inbox.presenters.arguments import Arguments, Change, show_arguments, show_changes
from handrail_server.dashboard.pages.inbox.presenters.asking_rule import AskingRule, find_asking_rule
from handrail_server.policies.evaluation import is_approver
from handrail_server.runs.models import Ask
from handrail_server.runs.policy_preview.explain import refresh_approvers
from handrail_server.tenants.base.money import format_dollars, to_nanos
from handrail_server.tenants.roles import Actor, Permission

_EDITABLE_CHARS = 200_000


@dataclass(frozen=True)
class ApprovalForm:
    draft: Draft
    """Its `arguments` are the call's own until someone types."""
    is_typed: bool
    opened: str
    """`edit`, `deny`, or neither."""
    changes: list[Change]
    """Of an edit that is up for review."""
    why_not_editable: str


def approval_form(ask: Ask, draft: Draft) -> ApprovalForm:
    own, verdict = pretty_json(ask.arguments), draft.values.get("verdict")
    is_typed, is_refused = "arguments" in draft.values, draft.status != 200
    changes = []
    if verdict == "review" and not is_refused:
        changes = show_changes(ask.arguments, read_edited_arguments(draft.values["arguments"]))
    return ApprovalForm(
        replace(draft, values={"arguments": own, **draft.values}),
        is_typed,
        "deny" if verdict == "deny" else "edit" if is_typed and is_refused else "",
        changes,
        "These arguments are too large to edit here. The API can." if len(own) > _EDITABLE_CHARS else "",
    )


@dataclass(frozen=True)
class ShownLimit:
    reached: str
    """The limit, who set it and what is used, in the engine's words."""
    new: str
    """As proposed or, once approved, as raised."""
    fields: list[tuple[str, str]]
    draft: Draft


def show_limit(ask: Ask, draft: Draft) -> ShownLimit:
    limits = ask.edited_arguments or ask.arguments
    return ShownLimit(
        (ask.reason or "").removeprefix("usage limit exceeded: "),
        limits_in_words(limits),
        [(name, f"New limit in {LIMIT_UNITS[name]}") for name in limits],
        replace(draft, values={**{name: str(value) for name, value in limits.items()}, **draft.values}),
    )


def limits_in_words(limits: dict[str, Any]) -> str:
    return " and ".join(_amount(name, value) for name, value in limits.items())


def _amount(name: str, value: int | str) -> str:
    return format_dollars(to_nanos(Decimal(value))) if name == COST_LIMIT else f"{value:,} {LIMIT_UNITS[name]}"


@dataclass(frozen=True)
class ShownAsk:
    row: Ask
    question: Prose
    arguments: Arguments | None
    edits: list[Change]
    """What its approver changed."""
    answer: Prose | None
    approvers: str
    ground: AskingRule | None
    approval: ApprovalForm | None
    limit: ShownLimit | None
    draft: Draft
    barred: str
    """Why this member can't decide it."""


def show_ask(visit: Visit, ask: Ask) -> ShownAsk:
    def url(part: str) -> str:
        return visit.url("ask-text", ask.id, part=part)

    refresh_approvers([ask])
    draft = visit.draft.of(f"ask-{ask.id}")
    return ShownAsk(
        ask,
        prose(ask.question, url("question"), is_markdown=True),
        show_arguments(ask.arguments, url("arguments")) if ask.tool else None,
        [] if ask.edited_arguments is None or not ask.tool else show_changes(ask.arguments, ask.edited_arguments),
        prose(ask.answer, url("answer"), is_markdown=False) if ask.answer else None,
        _approvers(ask),
        find_asking_rule(visit, ask) if ask.kind == "approval" else None,
        approval_form(ask, draft) if ask.kind == "approval" and ask.status == "open" else None,
        show_limit(ask, draft) if ask.kind == "limit" else None,
        draft,
        _why_barred(visit.actor, ask),
    )


def is_listed_approver(approvers: list[list[str]], actor: Actor) -> bool:
    """The role is tried first, since a live page that asks for a name must be drawn for each viewer."""
    return is_approver(approvers, "", actor.role.value) or is_approver(approvers, actor.name, actor.role.value)


def _approvers(ask: Ask) -> str:
    return ", and also ".join(" or ".join(names) for names in ask.approvers)


def _why_barred(actor: Actor, ask: Ask) -> str:
    if ask.kind == "limit" and not actor.may(Permission.ADMINISTER):
        return f"The {actor.role.value} role can't raise a limit or refuse to. The run waits for an admin."
    needed = Permission.ANSWER if ask.kind == "question" else Permission.OPERATE
    if not actor.may(needed):
        return actor.why_not(needed)
    if not is_listed_approver(ask.approvers, actor):
        return f"You can't decide this call. Policy leaves it to {_approvers(ask)}."
    return ""


_CHARS = 200
_ARGUMENTS_READ = 4000
_VALUE_CHARS = 60


def with_gists(asks: QuerySet[Ask]) -> list[Ask]:
    """Each gains a `gist`. They must come with their `kind` and `tool`."""
    start = Left("arguments", _ARGUMENTS_READ, output_field=TextField())
    rows = list(asks.annotate(gist=Left("question", _CHARS), arguments_start=start))
    for row in rows:
        if row.kind != "question":
            row.gist = _gist(row, row.arguments_start)
    return list(rows)


def _gist(ask: Ask, arguments_start: str | None) -> str:
    try:
        arguments = read_json(arguments_start or "{}")
    except ValueError:  # Too long to have been read whole.
        arguments = {}
    if ask.kind == "limit":
        return f"Raise the limit to {limits_in_words(arguments)}?"
    call = f"Call {ask.tool}" if ask.kind == "approval" else f"Lost a call to {ask.tool}"
    given = ", ".join(f"{name}: {_value(value)}" for name, value in arguments.items())
    return escape_invisible(_cut(f"{call} with {given}" if given else call, _CHARS))


def _value(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{len(value)} {'item' if isinstance(value, list) else 'field'}{'s' * (len(value) != 1)}"
    return f"“{_cut(value, _VALUE_CHARS)}”" if isinstance(value, str) else to_json(value)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
