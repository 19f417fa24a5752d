"""The Members tab: roles, invitations, password reset links, and removing people."""

from dataclasses import replace
from typing import NamedTuple

from django.db.models import Exists, OuterRef
from django.urls import reverse
from django.utils import timezone

from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.presenters import (
    ROLES,
    kept_grants,
    link_secret,
    outcome_notice,
    reset_secret,
    settings_page,
)
from handrail_server.tenants.accounts import grants, invitations, members, passwords
from handrail_server.tenants.accounts.grants import Grant
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.models import Member, PasswordReset, Role
from handrail_server.tenants.roles import Permission


class MemberRow(NamedTuple):
    member: Member
    why_no_reset: str
    grants: list[Grant]
    """The working keys, hooks and notifications that the member created. Removing the member switches them off."""
    choices: list[tuple[str, str, list[Grant]]]
    """Each role, its description, and the grants that changing to it would switch off."""


def first_tab(visit: Visit) -> Redirect:
    """Where Settings opens: on Members for those who may see them, and otherwise on Account."""
    return Redirect(visit.url("members" if visit.actor.may(Permission.INSPECT) else "account"))


def member_list(visit: Visit) -> Page:
    everyone = members.list_members(visit.actor)
    listed = everyone.order_by("user__email").annotate(
        is_elsewhere=Exists(Member.objects.filter(user=OuterRef("user")).exclude(id=OuterRef("id"))),
        has_reset=Exists(PasswordReset.objects.filter(member=OuterRef("id"), expires_at__gt=timezone.now())),
    )
    shown = visit.paginate(listed)
    made = grants.made_by([member.user.email for member in shown], visit.tenant)
    draft = visit.draft.of("invite")
    context = {
        "members": shown,
        "rows": [_row(each, passwords.why_no_reset(each, each.is_elsewhere), made) for each in shown],
        "has_one_admin": everyone.filter(role=Role.ADMIN).count() == 1,
        "invitations": visit.paginate(invitations.list_invitations(visit.actor), parameter="invitations"),
        "role_options": [(role, role.capitalize()) for role in ROLES],
        "invite_draft": replace(draft, values={"role": "operator", **draft.values}),
    }
    fragments = ("settings/member_list.html", "settings/invitation_list.html")
    return settings_page(visit, "settings/members.html", "members", "Members", context, *fragments)


def change_role(visit: Visit, form: Form, id: int) -> Redirect:
    try:
        member = members.change_role(visit.actor, id, form["role"], keep=kept_grants(form))
    except (Conflict, Invalid) as error:
        return Redirect(_list_url(visit), error.message, failed=True)
    url = visit.url("settings") if member.user_id == visit.actor.user_id else _list_url(visit)
    return Redirect(url, f"{member.user.email} now has the {member.role} role.")


def remove(visit: Visit, form: Form, id: int) -> Redirect:
    try:
        user, outcome = members.remove_member(visit.actor, id, keep=kept_grants(form))
    except (Conflict, Invalid) as error:
        return Redirect(_list_url(visit), error.message, failed=True)
    if user.email == visit.actor.name:
        return Redirect(reverse("home"))
    return Redirect(_list_url(visit), outcome_notice(f"Removed {user.email}.", outcome))


def invite(visit: Visit, form: Form) -> Redisplay:
    try:
        invitation, token = invitations.invite(visit.actor, form["email"], form["role"])
    except Invalid as error:
        return Redisplay(
            visit.url("members"), draft_with_errors("invite", form, error, {"email": "email", "role": "role"})
        )
    advice = f"The link can be used once, within {invitations.LIFETIME.days} days."
    secret = link_secret(f"Send this invitation to {invitation.email}", advice, reverse("join", args=[token]))
    return Redisplay(_list_url(visit), Draft("secret", result=secret))


def revoke_invitation(visit: Visit, form: Form, id: int) -> Redirect:
    invitation = invitations.revoke_invitation(visit.actor, id)
    return Redirect(visit.url("members"), f"The invitation for {invitation.email} no longer works.")


def issue_reset(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    try:
        member, token = passwords.issue_reset(visit.actor, id)
    except Conflict as error:
        return Redisplay(_list_url(visit), draft_with_errors("reset", {}, error, {}))
    return Redisplay(_list_url(visit), Draft("secret", result=reset_secret(member.user.email, token)))


def revoke_reset(visit: Visit, form: Form, id: int) -> Redirect:
    member = passwords.revoke_reset(visit.actor, id)
    return Redirect(_list_url(visit), f"The reset link for {member.user.email} no longer works.")


def _row(member: Member, why_no_reset: str, made: list[Grant]) -> MemberRow:
    choices = [(role, meaning, members.grants_lost_with_role(member, made, role)) for role, meaning in ROLES.items()]
    return MemberRow(member, why_no_reset, members.grants_lost_with_role(member, made, None), choices)


def _list_url(visit: Visit) -> str:
    return visit.url("members", page=visit.number("page"))
