"""Prepares an ask for its templates: in full with its form, or as one line for a list."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.db.models import QuerySet, TextField
from django.db.models.functions import Coalesce, Left
from django.http import QueryDict

from handrail.sentences import Part, render_parts
from handrail.text import read_json
from handrail.wire import to_json
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.invisible_characters import escape_invisible
from handrail_server.dashboard.pages.components.payloads import Prose, prose
from handrail_server.dashboard.pages.files.presenters import ShownFile, find_named, ids_in
from handrail_server.dashboard.pages.inbox.approval_form import ApprovalForm
from handrail_server.dashboard.pages.inbox.forms import (
    COST_LIMIT,
    LIMIT_UNITS,
    AnswerForm,
    AskForm,
    ChoiceForm,
    LimitForm,
    LostCallForm,
)
from handrail_server.dashboard.pages.inbox.presenters.approvals import Rights, ShownProgress, rights_of, show_progress
from handrail_server.dashboard.pages.inbox.presenters.arguments import Arguments, Change, show_arguments, show_changes
from handrail_server.dashboard.pages.inbox.presenters.asking_rule import AskingRule, find_asking_rule
from handrail_server.dashboard.pages.inbox.presenters.sources import ShownSource, show_sources
from handrail_server.runs.completions.actions import TRIGGER as OPENAI_TRIGGER
from handrail_server.runs.models import Ask
from handrail_server.runs.queries import access
from handrail_server.runs.queries.ask_origin import is_callers_call
from handrail_server.runs.queries.ask_progress import AskProgress, earlier_edit, progress_of
from handrail_server.tenants.base.money import format_usd
from handrail_server.tenants.base.text import truncate
from handrail_server.tenants.roles import Permission

_GIST_CHARS = 200
_GIST_ARGUMENT_CHARS = 4000
_GIST_VALUE_CHARS = 60


@dataclass(frozen=True)
class ShownLimit:
    """An ask to raise a usage limit."""

    reached: str
    """The engine's description of the limit, who set it, and how much is used."""
    new: str
    """The proposed limit or, after approval, the raised one."""


@dataclass(frozen=True)
class ShownAsk:
    row: Ask
    question: Prose
    sentence: list[Part]
    """What the call does, after any edit. Empty if neither a rule nor the tool has a `describe`."""
    arguments: Arguments | None
    """The arguments of the call, after any edit."""
    files: list[ShownFile]
    """The files that those arguments name."""
    edits: list[Change]
    """What the approver changed in the arguments."""
    earlier_editors: str
    earlier_edits: list[Change]
    """What approvers had changed before this ask opened."""
    answer: Prose | None
    progress: ShownProgress
    rights: Rights
    asking_rule: AskingRule | None
    waits_for_program: bool
    """Whether approving only lets a program over OpenAI's API fetch the call."""
    sources: list[ShownSource]
    limit: ShownLimit | None
    form: AskForm | None
    """None once the ask is closed."""
    too_late: AskForm | None
    """The form that was just posted, if the ask had closed by then."""
    disabled_reason: str
    """Why this member can't decide the ask."""


def show_ask(visit: Visit, ask: Ask) -> ShownAsk:
    def url(part: str) -> str:
        return visit.url("ask-text", ask.id, part=part)

    progress = progress_of([ask])[ask.id]
    edited = ask.edited_arguments if ask.tool else None
    arguments, part = (ask.arguments, "arguments") if edited is None else (edited, "edit")
    earlier = earlier_edit(ask)
    posted = visit.submitted_as(AskForm)
    posted = posted if posted and posted.ask.id == ask.id else None
    form = (posted or form_for(ask)) if ask.status == "open" else None
    rights = rights_of(visit.actor, progress)
    disabled_reason = _why_cannot_decide(visit, ask, progress, rights) if form else ""
    for field in form.fields.values() if form and disabled_reason else ():
        field.widget.attrs["disabled"] = True
    return ShownAsk(
        row=ask,
        question=prose(ask.question, url("question"), is_markdown=True),
        sentence=render_parts(ask.describe, arguments) if ask.describe else [],
        arguments=show_arguments(arguments, url(part)) if ask.tool else None,
        files=find_named(ask.run, ids_in(arguments)) if ask.tool else [],
        edits=[] if edited is None else show_changes(ask.arguments, edited),
        earlier_editors=earlier.by if earlier else "",
        earlier_edits=show_changes(earlier.original, ask.arguments) if earlier else [],
        answer=prose(ask.answer, url("answer"), is_markdown=False) if ask.answer else None,
        progress=show_progress(visit.actor, ask, progress),
        rights=rights,
        asking_rule=find_asking_rule(visit, ask) if ask.kind == "approval" else None,
        waits_for_program=bool(form) and ask.run.trigger_type == OPENAI_TRIGGER and is_callers_call(ask),
        sources=show_sources(visit, ask),
        limit=_show_limit(ask) if ask.kind == "limit" else None,
        form=form,
        too_late=None if form else posted,
        disabled_reason=disabled_reason,
    )


def form_for(ask: Ask, posted: QueryDict | None = None) -> AskForm:
    kinds: dict[str, type[AskForm]] = {
        "question": ChoiceForm if ask.choices else AnswerForm,
        "approval": ApprovalForm,
        "lost_call": LostCallForm,
        "limit": LimitForm,
    }
    return kinds[ask.kind](ask, posted)


def with_gists(asks: QuerySet[Ask]) -> list[Ask]:
    """The asks, each with a one-line description in `gist`, and any sentence in `sentence_parts`.

    The query must load `kind`, `tool`, `describe`, `inserted_at` and `decided_at`.
    """
    start = Left(Coalesce("edited_arguments", "arguments"), _GIST_ARGUMENT_CHARS, output_field=TextField())
    rows: list[Any] = list(asks.annotate(gist=Left("question", _GIST_CHARS), arguments_start=start))
    for row in rows:
        if row.kind == "question":
            continue
        if (arguments := _read_start(row.arguments_start)) is None and row.describe:
            row.gist, row.sentence_parts = _describe_long_call(row.id, row.describe, (row.inserted_at, row.decided_at))
        else:
            row.gist, row.sentence_parts = _describe_call(row, arguments or {})
    return list(rows)


def _describe_call(ask: Ask, arguments: dict[str, Any]) -> tuple[str, list[Part]]:
    return _gist(ask, arguments), render_parts(ask.describe, arguments) if ask.describe else []


@lru_cache(maxsize=1024)
def _describe_long_call(ask_id: int, describe: str, version: object) -> tuple[str, list[Part]]:
    """A sentence may need any argument. Long arguments are read once, and not for each update of a live list.

    Only `describe` and `version` tell the cache of a change: an edit is stored when its ask closes.
    """
    ask = Ask.objects.only("kind", "tool", "describe", "arguments", "edited_arguments").filter(id=ask_id).first()
    return _describe_call(ask, ask.current_arguments) if ask else ("", [])


def _show_limit(ask: Ask) -> ShownLimit:
    reached = (ask.reason or "").removeprefix("usage limit exceeded: ")
    return ShownLimit(reached, _describe_limits(ask.edited_arguments or ask.arguments))


def _describe_limits(limits: dict[str, Any]) -> str:
    return " and ".join(_describe_limit(name, value) for name, value in limits.items())


def _describe_limit(name: str, value: int | str) -> str:
    return format_usd(value) if name == COST_LIMIT else f"{value:,} {LIMIT_UNITS[name]}"


def _why_cannot_decide(visit: Visit, ask: Ask, progress: AskProgress, rights: Rights) -> str:
    actor = visit.actor
    if ask.kind == "limit" and not actor.may(Permission.ADMINISTER):
        return f"The {actor.role.value} role can't decide on a usage limit. The run waits for an admin."
    needed = Permission.ANSWER if ask.kind == "question" else Permission.OPERATE
    if not actor.may(needed):
        return actor.why_not(needed)
    if not rights.may_deny:
        return f"You can't decide this call. The policy allows only {progress.quorum} to decide it."
    if name := _removed_agent(visit, ask):
        return f"The agent '{name}' was removed, so this can't be decided. The run can only be cancelled."
    return ""


def _removed_agent(visit: Visit, ask: Ask) -> str:
    """The name of the run's agent, or of an ancestor's, if that agent was removed."""
    if not (removed := visit.removed_agents):
        return ""
    above = access.list_runs(visit.tenant).filter(id__in=ask.run.lineage).values_list("agent_id", flat=True)
    return next((removed[id] for id in (ask.run.agent_id, *above) if id in removed), "")


def _read_start(arguments_start: str | None) -> dict[str, Any] | None:
    """None if the arguments were cut off, and so aren't valid JSON."""
    try:
        return dict(read_json(arguments_start or "{}"))
    except ValueError:
        return None


def _gist(ask: Ask, arguments: dict[str, Any]) -> str:
    if ask.kind == "limit":
        return f"Raise the limit to {_describe_limits(arguments)}?"
    call = f"Call {ask.tool}" if ask.kind == "approval" else f"Lost a call to {ask.tool}"
    given = ", ".join(f"{name}: {_describe_value(value)}" for name, value in arguments.items())
    return escape_invisible(truncate(f"{call} with {given}" if given else call, _GIST_CHARS))


def _describe_value(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{len(value)} {'item' if isinstance(value, list) else 'field'}{'s' * (len(value) != 1)}"
    return f"“{truncate(value, _GIST_VALUE_CHARS)}”" if isinstance(value, str) else to_json(value)
