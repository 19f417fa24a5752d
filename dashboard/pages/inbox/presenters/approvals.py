"""Prepares an ask's approvals for its templates: who has approved, who still can, and what this member may do.

Members of one role share the rendering of a live page only if it never reads their name, so the role is tried first.
"""

from datetime import datetime
from typing import NamedTuple

from handrail_server.agents.config.cache import current_config
from handrail_server.policies.quorum import Approver, Requirement
from handrail_server.policies.schema import USER
from handrail_server.runs.engine.core.state import Approval
from handrail_server.runs.models import Ask
from handrail_server.runs.queries.ask_progress import AskProgress, Need
from handrail_server.tenants.base.clock import to_datetime
from handrail_server.tenants.models import Role
from handrail_server.tenants.roles import Actor, Permission

_MAX_NAMES = 8


class ShownNeed(NamedTuple):
    text: str
    can_approve: str
    """Empty for a member who may not decide calls, and so may not see who the members are."""


class ShownApproval(NamedTuple):
    by: str
    counts_as: str
    """The member behind a key, whose own name can be anything. Empty for someone who may not see the members."""
    at: datetime


class ShownProgress(NamedTuple):
    who: str
    """Who may approve, as the rules put it."""
    given: list[ShownApproval]
    needs: list[ShownNeed]
    """This and `given` are empty if one approval settles the ask, since there is then no progress to show."""
    is_stuck: bool
    changed_totals: tuple[str, ...]


class Rights(NamedTuple):
    """What the rules let a member do with an ask. Their role must also allow it."""

    may_deny: bool = True
    may_edit: bool = True
    why_not_approve: str = ""
    is_awaited: bool = True
    """Whether the ask waits for this member: for their approval or, if it is stuck, for an admin's denial."""


def show_progress(actor: Actor, ask: Ask, progress: AskProgress) -> ShownProgress:
    quorum = progress.quorum
    who = str(quorum) if quorum else ", and also ".join(" or ".join(names) for names in ask.approvers)
    who = who or str(Requirement())
    who = who[0].upper() + who[1:] if who.startswith(("any ", "the end user")) else who
    who += ", but not whoever asked for the run" if quorum and quorum.excluded else ""
    is_single = len(progress.approvals) + sum(need.missing for need in progress.needs) <= 1 and ask.approvals is None
    if is_single and not progress.is_stuck:
        return ShownProgress(who, [], [], False, progress.changed_totals)
    given = [_show_approval(actor, each) for each in progress.approvals]
    needs = [ShownNeed(str(need), _names(need) if actor.may(Permission.OPERATE) else "") for need in progress.needs]
    return ShownProgress(who, given, needs, progress.is_stuck, progress.changed_totals)


def rights_of(actor: Actor, progress: AskProgress) -> Rights:
    if (quorum := progress.quorum) is None or not actor.may(Permission.OPERATE):
        return Rights()
    role = actor.role.value
    if not quorum.excluded and not quorum.given and quorum.names(Approver("", role, "")):
        return Rights()
    me, ends_it = Approver(actor.name, role, actor.person), progress.is_stuck and actor.role == Role.ADMIN
    if not quorum.names(me):
        may_deny = ends_it or (actor.role == Role.ADMIN and any(set(n.can_approve) == {USER} for n in progress.needs))
        return Rights(may_deny, False, "You are not among the approvers. As an admin, you can deny the call.", ends_it)
    if me.person in quorum.excluded:
        why = "You started, forked, retried or steered this run or one above it, so someone else must approve."
        return Rights(True, False, why, ends_it)
    why = "You have approved this call. It waits for others." if quorum.is_repeat(me) else ""
    return Rights(True, True, why, ends_it or quorum.needs(me))


def is_listed_approver(approvers: list[list[str]], actor: Actor) -> bool:
    """Whether the member is on any of an ask's stored lists of approvers."""
    lists, role = [Requirement(tuple(names)) for names in approvers or [[]]], actor.role.value
    if any(each.names(Approver("", role, ""), {}) for each in lists):
        return True
    groups = current_config(actor.tenant.id).groups
    return any(each.names(Approver(actor.name, role, actor.person), groups) for each in lists)


def _show_approval(actor: Actor, approval: Approval) -> ShownApproval:
    person = approval.person or ""
    is_members_key = "@" in person and person != approval.by
    counts_as = person if is_members_key and actor.may(Permission.OPERATE) else ""
    return ShownApproval(approval.by, counts_as, to_datetime(approval.at))


def _names(need: Need) -> str:
    more = len(need.can_approve) - _MAX_NAMES
    return ", ".join(need.can_approve[:_MAX_NAMES]) + (f" and {more} more" if more > 0 else "")
