"""An ask, ready for its form."""

from dataclasses import dataclass

from handrail_server.dashboard.views.drafts import Draft
from handrail_server.dashboard.views.shown.approvals import ApprovalForm, approval_form
from handrail_server.dashboard.views.shown.arguments import Arguments, Change, show_arguments, show_changes
from handrail_server.dashboard.views.shown.grounds import ShownGround, show_ground
from handrail_server.dashboard.views.shown.limits import ShownLimit, show_limit
from handrail_server.dashboard.views.shown.payloads import Prose, prose
from handrail_server.dashboard.views.visit import Visit
from handrail_server.policies.calls import is_approver
from handrail_server.runs.explaining import refresh_approvers
from handrail_server.runs.models import Ask
from handrail_server.tenants.roles import Actor, Permission


@dataclass(frozen=True)
class ShownAsk:
    row: Ask
    question: Prose
    arguments: Arguments | None
    edits: list[Change]
    """What its approver changed."""
    answer: Prose | None
    approvers: str
    ground: ShownGround | None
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
        show_ground(visit, ask) if ask.kind == "approval" else None,
        approval_form(ask, draft) if ask.kind == "approval" and ask.status == "open" else None,
        show_limit(ask, draft) if ask.kind == "limit" else None,
        draft,
        _why_barred(visit.actor, ask),
    )


def is_among(approvers: list[list[str]], actor: Actor) -> bool:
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
    if not is_among(ask.approvers, actor):
        return f"You can't decide this call. Policy leaves it to {_approvers(ask)}."
    return ""
